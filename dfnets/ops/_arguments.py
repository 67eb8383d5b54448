"""Checks the arguments of the filter, and puts its coefficients on the signal's device."""

import math
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dfnets._dispatch import can_read_values, is_capturing, is_recorded, route, under_transform
from dfnets.graph import GraphOperator
from dfnets.ops._kernel import DTYPE_CODES

Coefficients = Tensor | np.ndarray | Sequence[float] | Sequence[Sequence[float]]
"""Coefficients are `[order]` for all channels, or `[order, F]` for each its own."""

# Copying numbers to a GPU makes it wait, and cannot be captured, so each list is copied once.
# None is ever freed, since a CUDA graph or another stream may still read it.
_uploaded: dict[Hashable, Tensor] = {}
_MOST_TABLES = 4096
_MOST_VALUES = 4096
_MOST_IN_FLOAT32 = 1e25  # of a coefficient, which leaves room for the signal


def check_operator(operator: Any) -> None:
    if not isinstance(operator, GraphOperator):
        raise TypeError(
            f"operator must be a GraphOperator, but it is a {type(operator).__name__}; build one "
            "with dfnets.laplacian(graph)."
        )


def check_signals(x: Any, state: Any, operator: GraphOperator) -> None:
    check_signal("x", x, operator)
    if state is not None:
        check_signal("state", state, operator)
        if state.shape != x.shape:
            raise ValueError(
                f"state has shape {list(state.shape)} but x has {list(x.shape)}; they must agree."
            )


def check_signal(name: str, signal: Any, operator: GraphOperator) -> None:
    check_operator(operator)
    if not isinstance(signal, Tensor) or signal.layout != torch.strided:
        raise TypeError(
            f"{name} must be a dense tensor, but it is a "
            f"{signal.layout if isinstance(signal, Tensor) else type(signal).__name__}; convert it "
            "with torch.as_tensor or Tensor.to_dense."
        )
    if signal.dtype not in DTYPE_CODES:
        raise TypeError(
            f"{name} must be float32, float64, float16 or bfloat16, but its dtype is "
            f"{signal.dtype}; pass {name}.float()."
        )
    if not 1 <= signal.ndim <= 3:
        raise ValueError(f"{name} must be [N], [N, F] or [B, N, F], but is {list(signal.shape)}.")
    rows = signal.shape[1 if signal.ndim == 3 else 0]
    if rows != operator.num_nodes:
        raise ValueError(
            f"{name} has {rows} rows but the graph has {operator.num_nodes} nodes; pass one row "
            "per node, or num_nodes if the last nodes have no edges."
        )
    if signal.device != operator.device:
        raise ValueError(
            f"{name} is on {signal.device} but the operator is on {operator.device}; use "
            f"operator.to({name}.device)."
        )


def check_nodes(nodes: Any) -> None:
    if (
        not isinstance(nodes, Tensor)
        or nodes.dtype not in (torch.int64, torch.int32)
        or nodes.ndim > 1
    ):
        raise TypeError(
            "nodes must be a one-dimensional tensor of int64 or int32 indices; for a mask, pass "
            "mask.nonzero()[:, 0]."
        )


def coefficient_tables(feedback: Any, feedforward: Any, x: Tensor, unit: float) -> list[Tensor]:
    """Returns both polynomials in the precision to filter `x` in, for the powers of L / `unit`."""
    dtype = torch.float64 if x.dtype == torch.float64 else torch.float32
    read_as = dtype if unit == 1 else torch.float64
    psi = coefficient_table("feedback", feedback, x, read_as)
    phi = coefficient_table("feedforward", feedforward, x, read_as)
    if phi.shape[0] == 0:
        raise ValueError("feedforward is empty, but it needs at least phi_0; pass [0.0] for none.")
    if unit == 1:
        return [psi, phi]
    degrees = torch.arange(max(len(psi) + 1, len(phi)), dtype=read_as, device=x.device)
    powers = (degrees * round(math.log2(unit))).clamp(max=1023).exp2()
    tables = [(t.t() * powers[first:][: len(t)]).t() for t, first in ((psi, 1), (phi, 0))]
    if x.is_cpu and can_read_values() and any((t.abs() > _MOST_IN_FLOAT32).any() for t in tables):
        return tables
    return [table.to(dtype) for table in tables]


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
    if x.is_cpu or route(x, on_gpu=True) == "registered" or is_recorded() or under_transform():
        return torch.from_numpy(array)
    key = array.tobytes(), array.shape, dtype, x.device
    if key in _uploaded:
        return _uploaded[key]
    if is_capturing():
        raise RuntimeError(
            f"{name} is a list that is not yet on the GPU, and a CUDA graph cannot copy it there; "
            "make this call once before the capture, or pass a tensor."
        )
    with torch.inference_mode(False):
        table = torch.from_numpy(array).to(x.device)
    is_kept = len(_uploaded) < _MOST_TABLES and array.size <= _MOST_VALUES
    return _uploaded.setdefault(key, table) if is_kept else table
