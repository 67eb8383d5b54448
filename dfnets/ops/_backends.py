"""Decides between a kernel and the reference, and among instruction sets."""

import os
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal

import torch

from dfnets._checks import one_of
from dfnets._native import modules, why_missing
from dfnets.graph import under_transform

Backend = Literal["auto", "native", "reference", "bfloat16"]
"""This names the code that runs a call; see `feedback_filter`."""
BACKENDS = ("auto", "native", "reference", "bfloat16")

_warned: set[str] = set()
# ROCm builds of torch call their GPUs "cuda" too.
_native_devices = frozenset(modules) - ({"cuda"} if torch.version.hip else set())
_instruction_sets: list[str] = modules["cpu"].instruction_sets() if "cpu" in modules else []
_forced_instruction_set = os.environ.get("DFNETS_INSTRUCTION_SET") or None


class _PlainMode(threading.local):
    is_on = False


_plain = _PlainMode()


@contextmanager
def plain_torch() -> Iterator[None]:
    """Within it, this thread's calls use torch's own ops alone, whatever their `backend`.

    A model that is exported or traced there runs where dfnets is not installed.
    """
    previous, _plain.is_on = _plain.is_on, True
    try:
        yield
    finally:
        _plain.is_on = previous


def wants_plain(backend: str) -> bool:
    return backend == "reference" or _plain.is_on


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


def launches_cooperatively() -> bool:
    """Whether the CUDA kernel should run all hops in one launch, where the GPU can."""
    chosen = os.environ.get("DFNETS_CUDA_LAUNCH") or "single"
    return one_of("DFNETS_CUDA_LAUNCH", chosen, ("single", "per_hop")) == "single"


def runs_natively(backend: str, device: torch.device, values_need_gradients: bool = False) -> bool:
    """Whether a call goes to a kernel. Raises if `backend` demands one that cannot run."""
    one_of("backend", backend, BACKENDS)
    if wants_plain(backend):
        return False
    kind = device.type
    if kind not in _native_devices:
        obstacle = why_missing(kind)
        if backend != "native" and not torch.compiler.is_compiling() and kind not in _warned:
            _warned.add(kind)
            warnings.warn(f"Using the slower reference, since {obstacle}.", stacklevel=3)
    elif values_need_gradients:
        obstacle = "the kernel gives no gradient for a sparse matrix's values"
    elif not torch.compiler.is_compiling() and under_transform():
        obstacle = "the kernel supports neither torch.func transforms nor forward-mode gradients"
    else:
        return True
    if backend == "native":
        raise RuntimeError(f"backend='native' cannot run: {obstacle}. Or use backend='auto'.")
    return False
