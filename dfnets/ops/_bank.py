"""Several Chebyshev series of one operator, which share its hops.

With c = table, `analysis` gives y_k = sum_j c_jk T_j x, and `synthesis` gives the sum over j and
k of c_jk T_j y_k. Each is the other's transpose, and so its gradient.
"""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor

from dfnets._dispatch import route
from dfnets.graph import GraphOperator, inverse_order, once_for_each_operator
from dfnets.ops._feedback_filter import feedback_filter
from dfnets.ops._spmm import launch_spmm

_MOST_SIDE_BY_SIDE = 16  # channels that cost the fused op little more than one
_HOPS_AT_ONCE = 8
_COLUMNS_AT_ONCE = 32

_Spare = Callable[[torch.dtype, str, int], Tensor]  # gives so many blocks of columns, for a use


def analysis(operator: GraphOperator, x: Tensor, table: Tensor, precise_hops: int) -> Tensor:
    """Maps `[..., N, F]` to `[K, ..., N, F]`, working in the dtype of a `[degree + 1, K]` table.

    After `precise_hops` it may go on in float32.
    """
    count, width = table.shape[1], x.shape[-1]
    if _shares_hops(operator, x, count):
        return _Shared.apply(x, operator, table, precise_hops, False)
    side_by_side = _filter(operator, torch.cat([x] * count, -1) if count > 1 else x, table)
    return side_by_side.unflatten(-1, (count, width)).movedim(-2, 0)


def synthesis(operator: GraphOperator, parts: Tensor, table: Tensor) -> Tensor:
    """Maps `[K, ..., N, F]` to `[..., N, F]`."""
    count, width = table.shape[1], parts.shape[-1]
    if _shares_hops(operator, parts, count):
        return _Shared.apply(parts, operator, table, len(table), True)
    side_by_side = _filter(operator, parts.movedim(0, -2).flatten(-2), table)
    return side_by_side.unflatten(-1, (count, width)).sum(-2)


def _shares_hops(operator: GraphOperator, x: Tensor, count: int) -> bool:
    is_plain = operator.partition is None and not operator.requires_grad and x.numel() > 0
    is_wide = count > 2 and count * x.shape[-1] > _MOST_SIDE_BY_SIDE
    return is_wide and is_plain and route(x, on_gpu=True) == "direct"


def _filter(operator: GraphOperator, x: Tensor, table: Tensor) -> Tensor:
    """This is the reference, which gives each response channels of its own."""
    count = table.shape[1]
    per_channel = table.repeat_interleave(x.shape[-1] // count, 1) if count > 1 else table[:, 0]
    return feedback_filter(operator, x.to(table.dtype), [], per_channel, steps=1, basis="chebyshev")


class _Shared(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, x: Tensor, operator: GraphOperator, table: Tensor, precise_hops: int, sums: bool
    ) -> Tensor:
        ctx.transposed = operator.transposed(), table, precise_hops, not sums
        result = x.new_empty(x.shape[1:] if sums else (table.shape[1], *x.shape))
        order, places = operator.order.long(), inverse_order(operator.order)
        run = _synthesise if sums else partial(_analyse, precise_hops=precise_hops)
        given, made = (t.reshape(k, -1, *x.shape[-2:]) for t, k in _with_counts(x, result, sums))

        @cache  # fresh memory for each block of columns would cost more than its hops
        def room(width: int, dtype: torch.dtype, use: str, count: int) -> Tensor:
            return x.new_empty((count, len(order), width), dtype=dtype)

        for sources, targets in zip(given.unbind(1), made.unbind(1), strict=True):
            for first in range(0, x.shape[-1], _COLUMNS_AT_ONCE):
                columns = slice(first, first + _COLUMNS_AT_ONCE)
                spare = partial(room, sources[..., columns].shape[-1])
                rows = spare(table.dtype, "input", len(sources))
                for row, source in zip(rows, sources, strict=True):
                    row.copy_(source[:, columns].index_select(0, order))
                for target, part in zip(targets, run(operator, rows, table, spare), strict=True):
                    ordered = spare(part.dtype, "output", 1)[0]
                    target[:, columns] = torch.index_select(part, 0, places, out=ordered)
        return result

    @staticmethod
    def backward(ctx: Any, *upstream: Tensor) -> tuple[Tensor | None, ...]:
        return _Shared.apply(upstream[0], *ctx.transposed), None, None, None, None


def _with_counts(x: Tensor, result: Tensor, sums: bool) -> list[tuple[Tensor, int]]:
    return [(x, len(x)), (result, 1)] if sums else [(x, 1), (result, len(result))]


@once_for_each_operator
def _recurrence(operator: GraphOperator, dtype: torch.dtype) -> tuple[Tensor, Tensor, Tensor]:
    """The N x 2N matrix [-I, 2 L'], which makes T_(j+1) from T_(j-1) stacked on T_j."""
    (offsets, columns, values), count = operator.adjacency(dtype)[:3], operator.num_nodes
    rows = torch.arange(count + 1, device=offsets.device)
    is_own = torch.ones(len(columns) + count, dtype=torch.bool, device=offsets.device)
    is_own[(offsets + rows)[:-1]] = False
    all_columns = torch.empty_like(is_own, dtype=torch.int32).masked_scatter_(
        is_own, columns + count
    )
    all_values = values.new_full(is_own.shape, -1).masked_scatter_(
        is_own, values * (4 * operator.unit / (operator.lambda_max or 2))
    )
    return offsets + rows, all_columns.masked_scatter_(~is_own, rows.int()), all_values


def _advance(operator: GraphOperator, terms: Tensor, place: int) -> Tensor:
    matrix, last_two = _recurrence(operator, terms.dtype), terms[place - 2 : place].flatten(0, 1)
    return launch_spmm(matrix, last_two, out=terms[place])


def _analyse(
    operator: GraphOperator, x: Tensor, table: Tensor, spare: _Spare, precise_hops: int
) -> Tensor:
    result = torch.mul(x, table[0, :, None, None], out=spare(x.dtype, "result", table.shape[1]))
    last_two = torch.zeros_like(x[0, :1]), x[0]
    for first in range(1, len(table), _HOPS_AT_ONCE):
        dtype = torch.float32 if first > precise_hops else x.dtype
        if dtype != result.dtype:
            result = spare(dtype, "result", len(result)).copy_(result)
        weights = table[first : first + _HOPS_AT_ONCE].to(dtype)
        terms = spare(dtype, "terms", 2 + _HOPS_AT_ONCE)[: 2 + len(weights)]
        terms[0], terms[1] = last_two
        for place in range(2, len(terms)):
            term = _advance(operator, terms, place)
            if (first, place) == (1, 2):
                term /= 2  # T_1 is L', without the 2
        result.flatten(1).addmm_(weights.T, terms[2:].flatten(1))
        last_two = terms[-2], terms[-1]
    return result


def _synthesise(operator: GraphOperator, parts: Tensor, table: Tensor, spare: _Spare) -> Tensor:
    """Clenshaw's recurrence, b_j = 2 L' b_(j+1) - b_(j+2) + u_j, from the highest degree down."""
    sums = spare(parts.dtype, "sums", _HOPS_AT_ONCE)
    terms, descending = spare(parts.dtype, "terms", 2 + _HOPS_AT_ONCE), table.flip(0)
    terms[:2] = 0
    for first in range(0, len(table), _HOPS_AT_ONCE):
        weights = descending[first : first + _HOPS_AT_ONCE]
        torch.mm(weights, parts.flatten(1), out=sums[: len(weights)].flatten(1))
        for place in range(2, 2 + len(weights)):
            term = _advance(operator, terms, place)
            if first + place - 1 == len(table):  # the last step has L', without the 2
                return term.sub_(terms[place - 2]).div_(2).add_(sums[place - 2])[None]
            term += sums[place - 2]
        terms[0], terms[1] = terms[-2], terms[-1]
    raise AssertionError("the table has no rows")
