"""Lets the filters take numpy arrays and any leading dimensions, and give the same back."""

import warnings
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor

from dfnets.graph import GraphOperator
from dfnets.ops import check_operator, check_signal

Signal = TypeVar("Signal", Tensor, np.ndarray)


def as_tensor(name: str, signal: Any, operator: GraphOperator, *, gaps: bool = False) -> Tensor:
    """The signal as the op takes it: `[N]`, `[N, F]` or `[B, N, F]`. `gaps` allows NaN."""
    check_operator(operator)
    if isinstance(signal, np.ndarray):
        signal = _from_array(name, signal, gaps).to(operator.device)
    if isinstance(signal, Tensor) and signal.ndim > 3:
        signal = signal.flatten(0, -3)
    check_signal(name, signal, operator)
    return signal


def like(result: Tensor, given: Signal, shape: tuple[int, ...] | None = None) -> Signal:
    """The result as the kind of thing that was given, and of its shape unless another is named."""
    result = result.reshape(given.shape if shape is None else shape)
    return result.detach().cpu().numpy() if isinstance(given, np.ndarray) else result


def _from_array(name: str, array: np.ndarray, gaps: bool) -> Tensor:
    if array.dtype.kind not in "biuf":
        raise TypeError(f"{name} must hold real numbers, but its dtype is {array.dtype}.")
    size = array.dtype.itemsize if array.dtype.kind == "f" else 8
    values = np.ma.filled(array.astype(f"=f{min(size, 8)}", copy=False), np.nan)
    values = values.copy() if any(s < 0 or s % values.itemsize for s in values.strides) else values
    with warnings.catch_warnings():  # it is never written to
        warnings.filterwarnings("ignore", "The given NumPy array is not writable")
        tensor = torch.from_numpy(np.asarray(values))
    if not gaps and not tensor.sum().isfinite() and not tensor.isfinite().all():
        raise ValueError(
            f"{name} holds a NaN or an infinity; fill gaps with dfnets.filters.inpaint."
        )
    return tensor
