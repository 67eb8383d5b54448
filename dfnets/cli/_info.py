"""`info`: what is built, and whether each kernel that can run here agrees with the reference."""

import contextlib
from collections.abc import Iterator
from platform import python_version

import torch

import dfnets
from dfnets._native import modules, why_missing
from dfnets.ops import (
    TOLERANCES,
    available_instruction_sets,
    fault_of,
    instruction_set,
    kernel_error,
    use_instruction_set,
)


def run(command: str, arguments: list[str]) -> None:
    from jsonargparse import ArgumentParser  # here, so that `show` needs little more than torch

    parser = ArgumentParser(prog=f"dfnets {command}")
    parser.add_argument("--check", action="store_true", help="compare each with the reference")
    show(check=parser.parse_args(arguments).check)


def show(*, check: bool) -> None:
    print(f"dfnets {dfnets.__version__}, torch {torch.__version__}, Python {python_version()}")
    no_gpu = "torch finds no GPU that it can use" if "cuda" in modules else why_missing("cuda")
    gpu_faults = [fault_of(gpu) for gpu in _gpus()] or [no_gpu]
    for kind, fault in (
        ("cpu", None if "cpu" in modules else why_missing("cpu")),
        ("cuda", next(filter(None, gpu_faults), None)),
    ):
        print(f"{kind} backend: {f'reference, since {fault}' if fault else 'native'}")
    if "cpu" in modules:
        print(
            f"instruction set: {instruction_set()} (of {', '.join(available_instruction_sets())})"
        )
        print(f"threads: {modules['cpu'].team_size(torch.get_num_threads())}")
    if "cuda" in modules:
        print(f"CUDA architectures: {modules['cuda'].architectures}")
    names = [torch.cuda.get_device_name(gpu) for gpu in _gpus()]
    print(f"GPUs: {', '.join(names) or 'none that torch can use'}")
    if check:
        _check()


def _check() -> None:
    outcomes = []
    for backend, dtype, error, passed in _errors():
        print(f"{backend:14}{dtype!s:16}relative error {error:.1e}  {'ok' if passed else 'WRONG'}")
        outcomes.append(passed)
    if not outcomes:
        raise RuntimeError("no kernel is built, so there is nothing to check; reinstall dfnets.")
    if not all(outcomes):
        raise RuntimeError("a kernel disagrees with the reference; use backend='reference'.")


def _errors() -> Iterator[tuple[str, torch.dtype, float, bool]]:
    """Yields each backend and dtype, its largest relative error, and whether that is acceptable."""
    targets = [(torch.device("cpu"), name) for name in available_instruction_sets()]
    targets += [(gpu, "") for gpu in _gpus() if "cuda" in modules]
    for device, name in targets:
        with use_instruction_set(name) if name else contextlib.nullcontext():
            for dtype, tolerance in TOLERANCES.items():
                error = kernel_error(device, dtype)
                yield f"{device} {name}".strip(), dtype, error, error <= tolerance


def _gpus() -> list[torch.device]:
    count = torch.cuda.device_count() if torch.cuda.is_available() else 0
    return [torch.device("cuda", index) for index in range(count)]
