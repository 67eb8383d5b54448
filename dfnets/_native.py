"""The compiled modules by device type, why any is missing, and the CPU's instruction sets."""

import ctypes
import importlib
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from types import ModuleType
from typing import Any

import torch

from dfnets._checks import one_of

modules: dict[str, ModuleType] = {}
_why_missing: dict[str, str] = {}


def why_missing(device_type: str) -> str:
    return _why_missing.get(device_type, f"dfnets has no kernel for {device_type} tensors")


def _load(device_type: str, remedy: str) -> None:
    try:
        modules[device_type] = importlib.import_module(f"dfnets._{device_type}")
    except ImportError as error:
        _why_missing[device_type] = f"dfnets._{device_type} did not load ({error}); {remedy}"


def _own_cores() -> int:
    """Counts the cores that waiting threads may keep busy, by the rules that OpenMP follows."""
    if os.environ.get("OMP_WAIT_POLICY", "").strip().lower() == "passive":
        return 0
    if sys.platform == "linux":
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def _lend_torchs_threads(module: ModuleType) -> None:
    """Has the CPU kernels run on torch's own threads, through torch's stable C interface."""
    # A kernel's threads wait for each other. In a torch without OpenMP they could wait for ever,
    # since its pool queues the work of several callers.
    if not torch.backends.openmp.is_available():
        return
    # Windows looks for a name in one library. Other systems also look in those that it loads.
    library = ctypes.CDLL("torch_cpu.dll" if sys.platform == "win32" else torch._C.__file__)
    parallel_for = ctypes.cast(library.torch_parallel_for, ctypes.c_void_p).value
    module.borrow_threads(parallel_for, _own_cores())


_load("cpu", "reinstall dfnets with a C++17 compiler")
_load("cuda", "reinstall dfnets with nvcc on the PATH and DFNETS_CUDA_ARCHS unset")
_instruction_sets: list[str] = []
if "cpu" in modules:
    _lend_torchs_threads(modules["cpu"])
    _instruction_sets = modules["cpu"].instruction_sets()
_forced_instruction_set = os.environ.get("DFNETS_INSTRUCTION_SET") or None


def available_instruction_sets() -> list[str]:
    """Lists those of "avx512", "avx2", "neon" and "portable" that can run here, best first."""
    return list(_instruction_sets)


def instruction_set() -> str | None:
    """Names the instruction set that the CPU kernel uses, or gives None if it is not built."""
    if not _instruction_sets:
        return None
    if _forced_instruction_set is None:
        return _instruction_sets[0]
    return one_of("DFNETS_INSTRUCTION_SET", _forced_instruction_set, _instruction_sets)


@contextmanager
def use_instruction_set(name: str) -> Iterator[None]:
    """Makes the CPU kernel use one of `available_instruction_sets()`, in every thread."""
    global _forced_instruction_set
    previous = _forced_instruction_set
    _forced_instruction_set = one_of("the instruction set", name, _instruction_sets)
    try:
        yield
    finally:
        _forced_instruction_set = previous


def csr_addresses(matrix: Sequence[Any]) -> tuple[int, ...]:
    """Describes a matrix that starts with offsets, columns and values, as the modules take one."""
    offsets, columns, values = matrix[:3]
    pointers = offsets.data_ptr(), columns.data_ptr(), values.data_ptr()
    return *pointers, offsets.numel() - 1, columns.numel()
