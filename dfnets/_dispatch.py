"""Decides whether a call runs on a kernel or in plain torch. Nothing else makes that choice."""

import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Literal

import numpy as np
import torch
from torch import Tensor
from torch._subclasses.fake_tensor import FakeTensor
from torch._subclasses.functional_tensor import FunctionalTensor
from torch.autograd import forward_ad
from torch.utils._python_dispatch import TorchDispatchMode, _get_current_dispatch_mode_stack

from dfnets._checks import one_of
from dfnets._native import modules, why_missing

Backend = Literal["auto", "native", "reference", "bfloat16"]
"""This names the code that runs a call; see `feedback_filter`."""
BACKENDS = ("auto", "native", "reference", "bfloat16")

# A kernel is called "direct" on tensors that are just memory. A tracer must see the call, so there
# it goes through the "registered" op, which on a small graph costs a third as much as the kernel.
Route = Literal["reference", "direct", "registered"]

_PLAIN_TYPES: tuple[type, ...] = Tensor, torch.nn.Parameter
_PRE_DISPATCH = torch._C.DispatchKey.PreDispatch
# ROCm builds of torch call their GPUs "cuda" too.
_native_devices = frozenset(modules) - ({"cuda"} if torch.version.hip else set())
_warned: set[str] = set()
_self_check: Callable[[torch.device], str | None]  # which `ops` sets as it is imported
_faults: dict[torch.device, str | None] = {}  # of each device that has been checked


class _Choice(threading.local):
    backend: Backend = "auto"
    is_plain = False


_choice = _Choice()


class _Choosing:
    """It is a class because torch.compile can trace one."""

    def __init__(self, backend: Backend) -> None:
        self.backend = backend

    def __enter__(self) -> None:
        self.previous, _choice.backend = _choice.backend, self.backend

    def __exit__(self, *_: object) -> None:
        _choice.backend = self.previous


class AllocationWatcher(TorchDispatchMode):
    """A mode that needs to see only allocations, so that kernels run as they do without it."""


def use_backend(backend: Backend) -> AbstractContextManager[None]:
    """Within it, this thread's ops run on `backend`. "auto" keeps the enclosing choice."""
    if backend == "auto":
        return nullcontext()
    one_of("backend", backend, BACKENDS)
    return _Choosing(backend)


def full_precision() -> AbstractContextManager[None]:
    """Within it, no signal is stored as bfloat16."""
    return _Choosing("auto") if _choice.backend == "bfloat16" else nullcontext()


@contextmanager
def plain_torch() -> Iterator[None]:
    """Within it, this thread's calls use torch's own ops alone, whatever their `backend`.

    A model that is exported or traced there runs where dfnets is not installed.
    """
    previous, _choice.is_plain = _choice.is_plain, True
    try:
        yield
    finally:
        _choice.is_plain = previous


def current_backend() -> Backend:
    return "reference" if _choice.is_plain else _choice.backend


def route(*tensors: Tensor | None, on_gpu: bool = False) -> Route:
    """Says how a call on these tensors runs. The first is not None, and gives the device.

    Args:
        on_gpu: The op has a CUDA kernel too. Only such ops stay in an exported program, which may
            move to a GPU, and only they warn or raise where their kernel cannot run.
    """
    backend, first = _choice.backend, tensors[0]
    assert first is not None
    if backend == "reference" or _choice.is_plain:
        return "reference"
    if not on_gpu:
        if not (first.is_cpu and "cpu" in _native_devices):
            return "reference"
        found = _route_of(tensors)
        return "reference" if found == "registered" and is_recorded() else found
    kind = "cpu" if first.is_cpu else first.device.type
    if kind in _native_devices:
        found = _route_of(tensors)
        obstacle = "no kernel takes tensor subclasses, torch.func or forward-mode gradients"
        needs_proof = kind != "cpu" and backend != "native" and found != "reference"
        if needs_proof and not _is_proven(first.device):
            return "reference"
    else:
        found, obstacle = "reference", why_missing(kind)
        if backend != "native" and not torch.compiler.is_compiling():
            _warn_once(obstacle)
    if found == "reference" and backend == "native":
        raise RuntimeError(f"backend='native' cannot run: {obstacle}. Or use backend='auto'.")
    return found


def require_self_check(find_fault: Callable[[torch.device], str | None]) -> None:
    """Makes "auto" use a GPU's kernels only where this function finds no fault in them."""
    global _self_check
    _self_check = find_fault


def fault_of(device: torch.device) -> str | None:
    """Says why "auto" runs no kernel on this GPU, if there is a reason. Checks it if need be."""
    if device.type not in _native_devices:
        return why_missing(device.type)
    if device not in _faults:
        _faults[device] = _self_check(device)
    return _faults[device]


def _is_proven(device: torch.device) -> bool:
    if device not in _faults and is_capturing():  # the check would spoil the capture
        return False
    if fault := fault_of(device):
        _warn_once(fault)
    return fault is None


# torch.compile calls it while tracing. This is assume_constant_result, which would import dynamo.
vars(_is_proven)["_dynamo_marked_constant"] = True


def _warn_once(obstacle: str) -> None:
    if obstacle not in _warned:
        _warned.add(obstacle)
        warnings.warn(f"Using the slower reference, since {obstacle}.", stacklevel=4)


def _route_of(tensors: tuple[Tensor | None, ...]) -> Route:
    if under_transform():  # which torch.compile can tell too, as it traces the transform
        return "reference"
    if torch.compiler.is_compiling():
        return "registered"
    needs_dispatcher = torch._C._is_tracing() or is_watched()
    for tensor in tensors:
        if tensor is None:
            continue
        if type(tensor) not in _PLAIN_TYPES:
            if not isinstance(tensor, (FakeTensor, FunctionalTensor)):
                return "reference"
            needs_dispatcher = True
        elif not torch._C._has_storage(tensor):
            return "reference"
        elif tensor.is_neg() or tensor._is_zerotensor():  # its values are not those in memory
            needs_dispatcher = True
    return "registered" if needs_dispatcher else "direct"


def is_watched() -> bool:
    """Says whether a mode such as that of `make_fx` must see each of torch's operations."""
    if torch._C._dispatch_tls_is_dispatch_key_included(_PRE_DISPATCH):
        return True
    if not torch._C._len_torch_dispatch_stack():
        return False
    return not all(isinstance(m, AllocationWatcher) for m in _get_current_dispatch_mode_stack())


def runs_natively(backend: Backend, device: torch.device) -> bool:
    """Says whether the filter would run on a kernel there. Raises if "native" cannot."""
    with use_backend(backend):
        return route(torch.empty(0, device=device), on_gpu=True) != "reference"


def is_ordinary(tensor: object) -> bool:
    """Says whether it is a tensor, and of no subclass that could give its ops another meaning."""
    return type(tensor) in _PLAIN_TYPES


def is_in_compiler() -> bool:
    """Says whether torch.compile traces this code, or calls it to inspect a tensor."""
    # In torch 2.11, `is_compiling` covers only the first.
    return torch.compiler.is_compiling() or torch._guards.CompileContext.try_get() is not None


def is_exporting() -> bool:
    # In torch 2.11, `torch.compiler.is_exporting()` is true under `torch.compile` too.
    return torch.compiler._is_exporting_flag


def is_recorded() -> bool:
    """Says whether a tracer is making a program that must hold for other graphs too."""
    return is_exporting() or torch.jit.is_tracing()


def under_transform() -> bool:
    """Says whether `torch.func` or forward mode is at work. torch has no public query."""
    return torch._C._are_functorch_transforms_active() or forward_ad._current_level >= 0


def in_forward_mode() -> bool:
    """Says whether tensors may carry tangents, which a kernel would drop."""
    return forward_ad._current_level >= 0


def is_transformed(*values: object) -> bool:
    """Says whether any is a tensor that `torch.func` has wrapped."""
    is_wrapped = torch._C._functorch.is_functorch_wrapped_tensor
    return any(isinstance(value, Tensor) and is_wrapped(value) for value in values)


def outside_transforms() -> AbstractContextManager[None]:
    """Within it, ops on constants give ordinary tensors, which `torch.func` would have wrapped."""
    is_active = torch._C._are_functorch_transforms_active()
    return torch._C._DisableFuncTorch() if is_active else nullcontext()


def as_array(tensor: Tensor) -> np.ndarray:
    """Returns a tensor's values on the host, also within `torch.func.grad` or `jvp`."""
    if not torch._C._are_functorch_transforms_active():
        return tensor.numpy(force=True)
    with outside_transforms():
        return torch.func.debug_unwrap(tensor).numpy(force=True)


def is_capturing() -> bool:
    """Says whether a CUDA graph is being captured, so that no tensor is filled until its replay."""
    return torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing()


def can_read_values() -> bool:
    """Says whether code may branch on what a tensor holds, which no tracer or transform allows."""
    is_traced = torch.compiler.is_compiling() or torch.jit.is_tracing()
    return not (is_traced or under_transform() or is_capturing())
