"""Dropout that stands in for torch's: it takes any shape, and saves no tensor for backward."""

import sys

import torch
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

from dfnets._dispatch import is_ordinary
from dfnets._native import modules
from dfnets.ops._kernel import Op, is_key, launch
from dfnets.ops._spmm import draw_key, kept_entries

_LINEAR = 0  # as in csrc/cpu/layers/table.h
_LEAST_REUSED, _MOST_REUSED = 2**23, 2**28  # bytes
_MOST_KEPT = 2**29  # bytes, for all inputs together
_last_storage = WeakIdKeyDictionary()  # by input


def dropout(x: Tensor, probability: float, inplace: bool = False) -> Tensor:
    """Drops each value with a probability below 1, and scales up the rest.

    The mask depends on torch's generator and on the shape, and on nothing else about `x`.
    """
    key = draw_key(x.device)
    if is_ordinary(x) and x.dtype == torch.float32 and x.is_contiguous() and not inplace:
        return _dropout(x, key, probability)
    factors = _dropout(torch.ones(x.shape, dtype=torch.float32, device=x.device), key, probability)
    if x.dtype != torch.float32:
        factors = (factors != 0).to(x.dtype).div_(1 - probability)
    return x.mul_(factors) if inplace else x * factors


def _reference(x: Tensor, key: Tensor, probability: float) -> Tensor:
    places = torch.arange(x.numel(), device=x.device) % 2**32
    kept = kept_entries(places.new_zeros(1), places, key, probability).view(x.shape)
    return x * kept / (1 - probability)


def _allocate_like(x: Tensor) -> Tensor:
    """Faulting in fresh pages takes longer than filling them, and on a virtual machine far longer.

    So for as long as a large, constant input lives, its results take turns in the same memory.
    """
    is_reused = not x.requires_grad and _LEAST_REUSED <= x.nbytes <= _MOST_REUSED
    storage = _take_free_storage(x) if is_reused else None
    if storage is not None:
        result = x.new_empty(0).set_(storage, 0, x.shape, x.stride())
    else:
        result = torch.empty_like(x)
        modules["cpu"].prefer_huge_pages(result.data_ptr(), result.nbytes)
    if is_reused and _kept_bytes() + x.nbytes <= _MOST_KEPT:
        _last_storage[x] = result.untyped_storage()
    return result


def _kept_bytes() -> int:
    storages = list(_last_storage.data.values())  # at once, since other threads may add some
    return sum(storage.nbytes() for storage in storages)


def _take_free_storage(x: Tensor) -> torch.UntypedStorage | None:
    """Returns the memory of the last result for this input, unless anyone still holds that."""
    storage, unheld = _last_storage.pop(x, None), object()
    if storage is None or storage.nbytes() != x.nbytes:
        return None
    if storage.is_shared() or not storage.resizable():  # numpy has seen it, for one
        return None
    is_held_in_python = sys.getrefcount(storage) > sys.getrefcount(unheld)
    is_held_by_tensors = torch._C._storage_Use_Count(storage._cdata) > 1  # one is `storage` itself
    return None if is_held_in_python or is_held_by_tensors else storage


def _run(x: Tensor, key: Tensor, probability: float) -> Tensor:
    result, size = _allocate_like(x), x.numel()
    launch("activate", size, 4 * size, x, None, 1, size, _LINEAR, key, probability, 0, result)
    return result


_dropout = Op(
    "dropout",
    _reference,
    lambda x, key, probability: (_run(x, key, probability),),
    lambda _, upstream, _x, key, probability: [_run(upstream, key, probability)],
    fits=lambda x, key, probability: is_key(key, x) and 0 <= probability < 1,
    unread=lambda _: ["x"],
)
