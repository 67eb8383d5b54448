"""A sparse matrix times a dense one (SpMM), and the sampled dense product (SDDMM).

Each gives the other's gradient, and neither forms anything with a value for each entry and channel.
"""

from collections.abc import Collection, Sequence
from typing import Any

import torch
from torch import Tensor

from dfnets._dispatch import can_read_values, is_recorded
from dfnets._native import csr_addresses
from dfnets.graph import Adjacency
from dfnets.ops._kernel import (
    DTYPE_CODES,
    Gradients,
    Needed,
    Op,
    address_of,
    is_key,
    launch,
    launch_on_device,
)

HEADS_SPARE = 6 * 16 * (2048 + 9)  # as in csrc/cpu/layers/table.h
_WORD = 2**32 - 1
_SAMPLED_AT_ONCE = 2**20  # values, where no kernel takes the sampled product


def spmm(matrix: Adjacency, x: Tensor, key: Tensor | None = None, dropout: float = 0.0) -> Tensor:
    """Returns the M x N matrix times `x`, with gradients for `x` and for the matrix's values.

    Args:
        matrix: Its values are `[E]`, or `[E, heads]` to multiply each head's part of the channels.
        x: `[..., N, F]`. Half precision is multiplied in float32.
        key: From `draw_key`. It fixes a dropout mask on values that are `[E]`.
        dropout: The share of them that this mask drops.

    Examples:
        >>> matrix = Adjacency.from_edges(torch.tensor([0, 0]), torch.tensor([1, 2]), (1, 3))
        >>> spmm(matrix, torch.tensor([[1.0], [2.0], [4.0]]))
        tensor([[6.]])
    """
    if x.shape[-2] != matrix.shape[1]:
        raise ValueError(f"x has {x.shape[-2]} rows, but the matrix has {matrix.shape[1]} columns.")
    if x.ndim > 2 and matrix.values.ndim > 1:
        each = [spmm(matrix, one) for one in x.flatten(0, -3)]
        return torch.stack(each).unflatten(0, x.shape[:-2])
    if x.ndim > 2:
        by_node = x.movedim(-2, 0)
        product = spmm(matrix, by_node.flatten(1), key, dropout)
        return product.view(product.shape[0], *by_node.shape[1:]).movedim(0, -2).contiguous()
    if x.dtype not in (torch.float32, torch.float64):
        return spmm(matrix, x.float(), key, dropout).to(x.dtype)
    matrix = matrix.with_dtype(x.dtype)
    if matrix.values.ndim > 1:
        return _spmm_heads(x, matrix.values, matrix)
    return _spmm(x, matrix.values, matrix, key, dropout)


def sddmm(matrix: Adjacency, by_row: Tensor, by_column: Tensor, heads: int = 1) -> Tensor:
    """Returns, for each entry (i, j) and head, the inner product of by_row[i] and by_column[j].

    The operands are `[M, F]` and `[N, F]`, and each head has an equal part of the channels. The
    result is `[E, heads]`, in the order of the matrix's entries.
    """
    return _sddmm(by_row, by_column, matrix, heads)


def draw_key(device: torch.device) -> Tensor:
    """Fixes one dropout mask, with torch's generator."""
    return torch.randint(2**31, (3,), device=device)


def kept_entries(rows: Tensor, columns: Tensor, key: Tensor, dropout: float) -> Tensor:
    """Returns the mask of csrc/common/dropout.h."""
    hashed = ((rows * (key[0] | 1) & _WORD) + (columns * (key[1] | 1) & _WORD) + key[2]) & _WORD
    for _ in range(2):
        hashed = (hashed ^ (hashed >> 16)) * 0x45D9F3B & _WORD
    return hashed >= int(dropout * 2**32)


def dropout_factors(
    rows: Tensor, columns: Tensor, key: Tensor, dropout: float, like: Tensor
) -> Any:
    """Returns what dropout multiplies each of these entries by."""
    return kept_entries(rows.long(), columns.long(), key, dropout).to(like.dtype) / (1 - dropout)


def launch_spmm(
    matrix: Sequence[Any],
    x: Tensor,
    key: Tensor | None = None,
    dropout: float = 0.0,
    *,
    transposed: bool = False,
    out: Tensor | None = None,
) -> Tensor:
    """Runs the kernel on offsets, columns and values, and a contiguous `x` of the same dtype.

    With `transposed`, the mask is that of the matrix that this one is the transpose of.
    """
    csr = csr_addresses(matrix)
    *_, rows, _ = csr
    result = x.new_empty(rows, x.shape[1]) if out is None else out
    if result.numel():
        mask = 0 if key is None else key.data_ptr(), dropout, transposed
        arguments = csr, DTYPE_CODES[x.dtype], address_of(x), *x.shape, result.data_ptr(), *mask
        launch_on_device("spmm", result, arguments)
    return result


def sum_by_row(messages: Tensor, rows: Tensor, count: int) -> Tensor:
    """Adds up `[E, F]` messages in each of `count` rows, in plain torch."""
    result = messages.new_zeros(count, messages.shape[1])
    if is_recorded():  # ONNX's index_add would drop repeated rows
        return result.scatter_add(0, rows[:, None].expand_as(messages), messages)
    return result.index_add(0, rows, messages)


def _spmm_reference(
    x: Tensor, values: Tensor, matrix: Adjacency, key: Tensor | None, dropout: float
) -> Tensor:
    rows = matrix.entry_rows()
    if key is not None:
        values = values * dropout_factors(rows, matrix.columns, key, dropout, values)
    return sum_by_row(x.index_select(0, matrix.columns) * values[:, None], rows, matrix.shape[0])


def _spmm_fits(
    x: Tensor, values: Tensor, matrix: Adjacency, key: Tensor | None, _dropout: float
) -> bool:
    is_alike = x.dtype == values.dtype == matrix.values.dtype and x.device == values.device
    return is_alike and x.ndim == 2 and values.shape == matrix.columns.shape and is_key(key, x)


def _spmm_forward(
    x: Tensor, values: Tensor, matrix: Adjacency, key: Tensor | None, dropout: float
) -> tuple[Tensor]:
    return (launch_spmm((matrix.offsets, matrix.columns, values), x, key, dropout),)


def _spmm_backward(
    needed: Needed,
    upstream: Tensor,
    x: Tensor,
    _values: Tensor,
    matrix: Adjacency,
    key: Tensor | None,
    dropout: float,
) -> Gradients:
    of_x = of_values = None
    if needed.x:
        of_x = launch_spmm(matrix.transposed(), upstream, key, dropout, transposed=True)
    if needed.values:
        of_values = sddmm(matrix, upstream, x)[:, 0]
        if key is not None:
            of_values *= dropout_factors(matrix.entry_rows(), matrix.columns, key, dropout, x)
    return of_x, of_values


def _heads_reference(x: Tensor, values: Tensor, matrix: Adjacency) -> Tensor:
    by_column, products = matrix.transposed().values, []
    for head, part in enumerate(x.chunk(values.shape[1], 1)):
        own = values[:, head].contiguous(), by_column[:, head].contiguous()
        products.append(spmm(Adjacency(*matrix[:2], own[0], *matrix[3:5], own[1]), part))
    return torch.cat(products, 1)


def _heads_fit(x: Tensor, values: Tensor, matrix: Adjacency) -> bool:
    if x.ndim != 2 or values.ndim != 2 or values.dtype != x.dtype or not matrix.columns.is_cpu:
        return False
    sizes = x.shape[0], values.shape[0], x.shape[1] % values.shape[1]
    return sizes == (matrix.shape[1], matrix.columns.shape[0], 0)


def _heads_forward(x: Tensor, values: Tensor, matrix: Adjacency) -> tuple[Tensor]:
    result, (entries, heads) = x.new_empty(matrix.shape[0], x.shape[1]), values.shape
    operands = values, x, heads, x.shape[1] // heads, result
    launch("spmm_heads", matrix, entries * x.shape[1], *operands, spare=HEADS_SPARE)
    return (result,)


def _heads_backward(
    needed: Needed, upstream: Tensor, x: Tensor, values: Tensor, matrix: Adjacency
) -> Gradients:
    of_x = None
    if needed.x:
        transposed = matrix.transposed()
        [of_x] = _heads_forward(upstream, transposed.values.contiguous(), transposed)
    return of_x, sddmm(matrix, upstream, x, values.shape[1]) if needed.values else None


def _sddmm_reference(by_row: Tensor, by_column: Tensor, matrix: Adjacency, heads: int) -> Tensor:
    def dots(rows: Tensor, columns: Tensor) -> Tensor:
        products = by_row.index_select(0, rows) * by_column.index_select(0, columns)
        return products.view(rows.shape[0], heads, by_row.shape[1] // heads).sum(2)

    ends = matrix.entry_rows(), matrix.columns
    if not can_read_values():
        return dots(*ends)
    size = max(1, _SAMPLED_AT_ONCE // max(by_row.shape[1], 1))
    return torch.cat(list(map(dots, ends[0].split(size), ends[1].split(size))))


def _sddmm_fits(by_row: Tensor, by_column: Tensor, matrix: Adjacency, heads: int) -> bool:
    width, (rows, columns) = by_row.shape[-1], matrix.shape
    is_alike = (by_row.shape, by_column.shape) == ((rows, width), (columns, width))
    is_alike = is_alike and by_column.dtype == by_row.dtype and matrix.columns.is_cpu
    return is_alike and heads > 0 and width % heads == 0


def _sddmm_forward(
    by_row: Tensor, by_column: Tensor, matrix: Adjacency, heads: int
) -> tuple[Tensor]:
    entries, width = matrix.columns.shape[0], by_row.shape[1]
    dots = by_row.new_empty(entries, heads)
    operands = by_row, by_column, heads, width // heads, dots
    launch("sddmm", matrix, entries * width, *operands, spare=HEADS_SPARE)
    return (dots,)


def _sddmm_backward(
    needed: Needed,
    upstream: Tensor,
    by_row: Tensor,
    by_column: Tensor,
    matrix: Adjacency,
    _heads: int,
) -> Gradients:
    weighted = matrix.with_values(upstream.squeeze(1))
    return (
        spmm(weighted, by_column) if needed.by_row else None,
        spmm(weighted.transposed(), by_row) if needed.by_column else None,
    )


def _x_unless_values_learn(needed: Needed) -> Collection[str]:
    return [] if needed.values else ["x"]


_spmm = Op(
    "spmm",
    _spmm_reference,
    _spmm_forward,
    _spmm_backward,
    fits=_spmm_fits,
    unread=_x_unless_values_learn,
    on_gpu=True,
)
_spmm_heads = Op(
    "spmm_heads",
    _heads_reference,
    _heads_forward,
    _heads_backward,
    fits=_heads_fit,
    allocate=lambda x, _, matrix: (x.new_empty(matrix.shape[0], x.shape[1]),),
    unread=_x_unless_values_learn,
)
_sddmm = Op("sddmm", _sddmm_reference, _sddmm_forward, _sddmm_backward, fits=_sddmm_fits)
