"""`info`."""

import argparse
from platform import python_version

import torch

import dfnets
from dfnets._native import modules, why_missing
from dfnets.cli._check import check_backends
from dfnets.ops import available_instruction_sets, instruction_set


def run(command: str, arguments: list[str]) -> None:
    parser = argparse.ArgumentParser(f"dfnets {command}")
    parser.add_argument("--check", action="store_true", help="compare each with the reference")
    options = parser.parse_args(arguments)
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
    if "cuda" in modules:
        print(f"CUDA architectures: {modules['cuda'].architectures}")
    names = [torch.cuda.get_device_name(i) for i in range(torch.cuda.device_count())]
    print(f"GPUs: {', '.join(names) or 'none that torch can use'}")
    if options.check:
        _check()


def _check() -> None:
    outcomes = []
    for backend, dtype, error, passed in check_backends():
        print(f"{backend:14}{dtype!s:16}relative error {error:.1e}  {'ok' if passed else 'WRONG'}")
        outcomes.append(passed)
    if not outcomes:
        raise RuntimeError("no kernel is built, so there is nothing to check; reinstall dfnets.")
    if not all(outcomes):
        raise RuntimeError("a kernel disagrees with the reference; use backend='reference'.")
