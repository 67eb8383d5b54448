"""`info`."""

import argparse
from platform import python_version

import torch

import dfnets
from dfnets._native import modules, why_missing
from dfnets.ops import available_instruction_sets, instruction_set


def run(command: str, arguments: list[str]) -> None:
    parser = argparse.ArgumentParser(f"python -m dfnets {command}")
    parser.parse_args(arguments)
    print(f"dfnets {dfnets.__version__}, torch {torch.__version__}, Python {python_version()}")
    for device in ("cpu", "cuda"):
        state = "native" if device in modules else f"reference, since {why_missing(device)}"
        print(f"{device} backend: {state}")
    if "cpu" in modules:
        print(
            f"instruction set: {instruction_set()} (of {', '.join(available_instruction_sets())})"
        )
        threads = torch.get_num_threads() if modules["cpu"].openmp else "1 (built without OpenMP)"
        print(f"threads: {threads}")
