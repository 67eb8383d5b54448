"""The sparse product with a maximum in place of the sum, and nothing of size E x F."""

from typing import Any

import torch
from torch import Tensor

from dfnets.graph import Adjacency
from dfnets.ops._kernel import Gradients, Needed, Op, launch

# Backward takes so many channels at a time, so that what it notes of the rows can stay in cache.
_SLAB = 64


def spmm_max(
    matrix: Adjacency, x: Tensor, *, smallest: bool = False, shares_ties: bool = True
) -> Tensor:
    """Returns the largest of matrix.values[e] * x[j] over each row's entries, or 0 if it has none.

    Gradients reach `x` and the values.

    Args:
        matrix: Its values are `[E]`, or `[E, heads]` to multiply each head's part of the channels.
        x: `[..., N, F]`.
        smallest: Takes the minimum instead.
        shares_ties: Entries that tie get equal shares of the gradient, and a maximum of exactly 0
            loses one more share, as in torch's `scatter_reduce` onto zeros. Otherwise the row's
            first such entry gets it all, as in `torch.sparse.mm`.

    Examples:
        >>> matrix = Adjacency.from_edges(torch.tensor([0, 0]), torch.tensor([1, 2]), (1, 3))
        >>> spmm_max(matrix, torch.tensor([[8.0], [2.0], [4.0]]))
        tensor([[4.]])
    """
    if x.shape[-2] != matrix.shape[1]:
        raise ValueError(f"x has {x.shape[-2]} rows, but the matrix has {matrix.shape[1]} columns.")
    if matrix.values.ndim > 1 and x.shape[-1] % matrix.values.shape[1]:
        raise ValueError(f"{matrix.values.shape[1]} heads cannot share {x.shape[-1]} channels.")
    if x.ndim > 2:
        each = [
            spmm_max(matrix, one, smallest=smallest, shares_ties=shares_ties)
            for one in x.flatten(0, -3)
        ]
        return torch.stack(each).unflatten(0, x.shape[:-2])
    matrix = matrix.with_dtype(x.dtype)
    return _op(x, matrix.values, matrix, smallest, shares_ties)


def _reference(
    x: Tensor, values: Tensor, matrix: Adjacency, smallest: bool, shares_ties: bool
) -> Tensor:
    by_head, count = values if values.ndim > 1 else values[:, None], values.shape[0]
    parts = x.index_select(0, matrix.columns).unflatten(1, (by_head.shape[1], -1))
    messages = (parts * by_head[..., None]).flatten(1)
    rows = matrix.entry_rows()[:, None].expand_as(messages)

    def reduced(each: Tensor, how: str) -> Tensor:
        zeros = each.new_zeros(matrix.shape[0], x.shape[1])
        return zeros.scatter_reduce(0, rows, each, how, include_self=False)

    result = reduced(messages, "amin" if smallest else "amax")
    if shares_ties or not count:
        return result
    # The last NaN wins, or else the first that ties, but not the infinity that torch starts from.
    entries, start = torch.arange(count, device=x.device)[:, None], torch.inf * (2 * smallest - 1)
    ties = (messages == result.gather(0, rows)) & (messages != start)
    rank = reduced(
        torch.where(messages.isnan(), count + 1 + entries, ties * (count - entries)), "amax"
    )
    winners, has_winner = (
        torch.where(rank > count, rank - count - 1, (count - rank) % count),
        rank > 0,
    )
    weights = by_head.repeat_interleave(parts.shape[2], 1).gather(0, winners)
    chosen = x.gather(0, matrix.columns.long()[winners])
    product = weights.where(has_winner, 0) * chosen.where(has_winner, 0)
    return product.where(has_winner, result.detach())


def _fits(x: Tensor, values: Tensor, matrix: Adjacency, _: bool, shares_ties: bool) -> bool:
    if x.ndim != 2 or values.ndim not in (1, 2) or not matrix.columns.is_cpu:
        return False
    if matrix.places is None and not shares_ties:
        return False
    for own in (matrix.values, matrix.column_values):
        if own is not None and (own.shape, own.dtype) != (values.shape, x.dtype):
            return False
    sizes = x.shape[0], values.shape[0], x.shape[1] % values.shape[1:].numel()
    return values.dtype == x.dtype and sizes == (matrix.shape[1], matrix.columns.shape[0], 0)


def _operands(values: Tensor, x: Tensor) -> tuple[Any, ...]:
    heads = values.shape[1:].numel()
    return values.contiguous(), x, heads, x.shape[1] // heads


def _forward(
    x: Tensor, values: Tensor, matrix: Adjacency, smallest: bool, _: bool
) -> tuple[Tensor]:
    result, sign = x.new_empty(matrix.shape[0], x.shape[1]), -1.0 if smallest else 1.0
    work = len(values) * x.shape[1] + result.numel()
    launch("spmm_max", matrix, work, *_operands(values, x), sign, result)
    return (result,)


def _backward(
    needed: Needed,
    upstream: Tensor,
    x: Tensor,
    values: Tensor,
    matrix: Adjacency,
    smallest: bool,
    shares_ties: bool,
) -> Gradients:
    width, sign, transposed = x.shape[1], -1.0 if smallest else 1.0, matrix.transposed()
    if upstream.shape != (matrix.shape[0], width):
        raise ValueError("the gradient does not fit this call of the kernel spmm_max.")
    of_x = torch.empty_like(x) if needed.x else None
    of_values = torch.zeros_like(values) if needed.values else None
    records = x.new_empty(matrix.shape[0], 2, min(width, _SLAB))
    by_row, by_column = _operands(values, x), _operands(transposed.values, x)
    for first in range(0, width, _SLAB):
        count = min(_SLAB, width - first)
        work = 2 * len(values) * count + records.numel()
        operands = *by_row, first, count, sign, upstream, records, of_values
        launch("spmm_max_row_gradients", matrix, work, shares_ties, *operands)
        if of_x is not None:
            operands = *by_column, first, count, matrix.places, records, of_x
            launch("spmm_max_column_gradients", transposed, work, shares_ties, *operands)
    return of_x, of_values


_op = Op("spmm_max", _reference, _forward, _backward, fits=_fits)
