"""Coefficients as the kernels take them: checked, and in a tensor on the signal's device."""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dfnets.graph import has_plain_tensors
from dfnets.ops._launch import can_skip_dispatcher

Coefficients = Tensor | np.ndarray | Sequence[float] | Sequence[Sequence[float]]
"""Coefficients are `[order]` for all channels, or `[order, F]` for each its own."""

# Copying numbers to a GPU makes it wait, and cannot be captured, so each list is copied once.
# None is ever freed, since a CUDA graph or another stream may still read it.
_uploaded: dict[Hashable, Tensor] = {}
_MOST_TABLES = 4096
_MOST_VALUES = 4096


def coefficient_table(name: str, given: Any, x: Tensor, dtype: torch.dtype) -> Tensor:
    table = given if isinstance(given, Tensor) else _from_numbers(name, given, dtype, x)
    if table.dtype != dtype or table.device != x.device:
        if table.is_complex():
            raise TypeError(f"{name} must be real, but its dtype is {table.dtype}.")
        table = table.to(x.device, dtype)
    channels = 1 if x.ndim == 1 else x.shape[-1]
    if table.ndim != 1 and table.shape[1:] != (channels,):
        raise ValueError(
            f"{name} has shape {list(table.shape)}, but must be [count], or [count, {channels}] "
            f"to give each of the {channels} channels its own filter."
        )
    return table


def _from_numbers(name: str, numbers: Any, dtype: torch.dtype, x: Tensor) -> Tensor:
    if torch.compiler.is_compiling():
        return torch.as_tensor(numbers, dtype=dtype)
    try:
        array = np.array(numbers)
    except (ValueError, RuntimeError):  # ragged, or tensors that would lose their gradients
        array = np.array(None)
    if array.dtype.kind not in "fiu":
        raise TypeError(
            f"{name} must be a tensor, an array or a list of real numbers, but it is {numbers!r}; "
            "join separate tensors with torch.stack."
        )
    if not np.isfinite(array).all():
        raise ValueError(f"{name} must be finite, but it is {numbers!r}.")
    array = array.astype(np.float64 if dtype == torch.float64 else np.float32)
    if x.is_cpu or not (has_plain_tensors() and can_skip_dispatcher(x)):
        return torch.from_numpy(array)
    key = array.tobytes(), array.shape, dtype, x.device
    if key in _uploaded:
        return _uploaded[key]
    with torch.inference_mode(False):
        table = torch.from_numpy(array).to(x.device)
    is_kept = len(_uploaded) < _MOST_TABLES and array.size <= _MOST_VALUES
    return _uploaded.setdefault(key, table) if is_kept else table
