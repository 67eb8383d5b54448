"""What memory safety rests on, for the registered ops, which anyone can call with any tensors."""

import torch
from torch import Tensor

from dfnets.graph import Csr
from dfnets.ops._plan import Plan


def guard_filter(
    plan: Plan, tables: tuple[Tensor, Tensor], signals: tuple[Tensor | None, ...]
) -> None:
    matrix, order = plan.matrix, plan.order
    x, dtype = signals[0], matrix.values.dtype
    assert x is not None
    nodes = _guard_matrix(matrix, x.device)
    _require(x.ndim in (2, 3) and x.shape[-2] == nodes, "x", "one row per node")
    _require(_is_flat(order, torch.int32, x.device) and len(order) == nodes, "order", "N int32s")
    for table in tables:
        _require(
            (table.ndim == 1 or table.shape[1:] == x.shape[-1:])
            and (table.dtype, table.device) == (dtype, x.device),
            "a coefficient tensor",
            "shape [count] or [count, F], and the dtype and device of the matrix",
        )
    is_half = x.is_cuda and x.dtype in (torch.float16, torch.bfloat16)
    dtype = x.dtype if is_half and dtype == torch.float32 else dtype
    for signal in signals:
        _require(
            signal is None
            or (signal.shape, signal.dtype, signal.device) == (x.shape, dtype, x.device),
            "a signal",
            "the shape of x, and the dtype and device of the matrix",
        )


def guard_product(matrix: Csr, dense: Tensor, key: Tensor | None) -> None:
    _guard_matrix(matrix, dense.device)
    _require(dense.ndim == 2 and dense.dtype == matrix.values.dtype, "dense", "the values' dtype")
    if key is not None:
        _require(_is_flat(key, torch.int64, dense.device) and len(key) == 3, "key", "three int64s")


def _guard_matrix(matrix: Csr, device: torch.device) -> int:
    offsets, columns, values = matrix
    _require(
        _is_flat(offsets, torch.int64, device)
        and _is_flat(columns, torch.int32, device)
        and _is_flat(values, torch.float64 if values.itemsize == 8 else torch.float32, device)
        and len(offsets) >= 1
        and columns.shape == values.shape,
        "the sparse matrix",
        "contiguous int64 offsets, int32 columns and as many float values, on the signal's device",
    )
    return len(offsets) - 1


def _is_flat(tensor: Tensor, dtype: torch.dtype, device: torch.device) -> bool:
    return (tensor.dtype, tensor.device, tensor.ndim) == (
        dtype,
        device,
        1,
    ) and tensor.is_contiguous()


def _require(holds: bool, name: str, expected: str) -> None:
    if not holds:
        raise ValueError(f"{name} does not fit this call of the kernel, which needs {expected}.")
