"""Several Chebyshev series of one operator, which share its hops.

With c = table, `analysis` gives y_k = sum_j c_jk T_j x, and `synthesis` gives the sum over j and
k of c_jk T_j y_k. Each is the other's transpose, and so its gradient.
"""

from typing import Any

import torch
from torch import Tensor

from dfnets.graph import Csr, GraphOperator, once_for_each_operator
from dfnets.ops._backends import Backend, runs_natively
from dfnets.ops._filter import feedback_filter
from dfnets.ops._launch import can_skip_dispatcher, launch_product

_MOST_SIDE_BY_SIDE = 16  # channels that cost the fused op little more than one
_HOPS_AT_ONCE = 16
_ROW_BYTES = 128  # of the columns that are worked on together


def analysis(operator: GraphOperator, x: Tensor, table: Tensor, backend: Backend) -> Tensor:
    """From `[..., N, F]` to `[K, ..., N, F]`, for a `[degree + 1, K]` table of x's dtype."""
    count, width = table.shape[1], x.shape[-1]
    if _shares_by_hand(operator, x, count * width, backend):
        return _Shared.apply(x, operator, table, False)
    side_by_side = _filter(operator, torch.cat([x] * count, -1), table, backend)
    return side_by_side.unflatten(-1, (count, width)).movedim(-2, 0)


def synthesis(operator: GraphOperator, parts: Tensor, table: Tensor, backend: Backend) -> Tensor:
    """From `[K, ..., N, F]` to `[..., N, F]`."""
    count, width = table.shape[1], parts.shape[-1]
    if _shares_by_hand(operator, parts, count * width, backend):
        return _Shared.apply(parts, operator, table, True)
    side_by_side = _filter(operator, parts.movedim(0, -2).flatten(-2), table, backend)
    return side_by_side.unflatten(-1, (count, width)).sum(-2)


def _shares_by_hand(operator: GraphOperator, x: Tensor, channels: int, backend: Backend) -> bool:
    is_plain = type(operator) is GraphOperator and not operator.requires_grad and x.numel() > 0
    is_wide = channels > _MOST_SIDE_BY_SIDE
    return is_wide and is_plain and can_skip_dispatcher(x) and runs_natively(backend, x.device)


def _filter(operator: GraphOperator, x: Tensor, table: Tensor, backend: Backend) -> Tensor:
    """The reference: each response in channels of its own."""
    per_channel = table.repeat_interleave(x.shape[-1] // table.shape[1], 1)
    return feedback_filter(
        operator, x, [], per_channel, steps=1, basis="chebyshev", backend=backend
    )


class _Shared(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, operator: GraphOperator, table: Tensor, sums: bool) -> Tensor:
        ctx.transposed = operator if operator.symmetric else operator._transposed(), table, not sums
        shape = x.shape[1:] if sums else (table.shape[1], *x.shape)
        result, order = x.new_empty(shape), operator._order.long()
        matrix, run = _recurrence(operator, x.dtype), _synthesise if sums else _analyse
        given, made = (t.reshape(k, -1, *x.shape[-2:]) for t, k in _with_counts(x, result, sums))
        step = _ROW_BYTES // x.itemsize
        room = x.new_empty((_HOPS_AT_ONCE + 2 + 2 * table.shape[1]) * len(order) * step)
        for batch in range(given.shape[1]):
            for first in range(0, x.shape[-1], step):
                columns = given[:, batch, :, first : first + step]
                spare = room[: len(room) // step * columns.shape[-1]].view(-1, *columns.shape[1:])
                rows = torch.index_select(columns, 1, order, out=spare[: len(columns)])
                found = run(matrix, rows, table, spare[len(columns) :])
                made[:, batch, :, first : first + step].index_copy_(1, order, found)
        return result

    @staticmethod
    def backward(ctx: Any, *upstream: Tensor) -> tuple[Tensor | None, ...]:
        return _Shared.apply(upstream[0], *ctx.transposed), None, None, None


def _with_counts(x: Tensor, result: Tensor, sums: bool) -> list[tuple[Tensor, int]]:
    return [(x, len(x)), (result, 1)] if sums else [(x, 1), (result, len(result))]


@once_for_each_operator
def _recurrence(operator: GraphOperator, dtype: torch.dtype) -> Csr:
    """The N x 2N matrix [-I, 2 L'], which makes T_(j+1) from T_(j-1) stacked on T_j."""
    (offsets, columns, values), count = operator._matrices(dtype)[0], operator.num_nodes
    rows = torch.arange(count + 1, device=offsets.device)
    is_own = torch.ones(len(columns) + count, dtype=torch.bool, device=offsets.device)
    is_own[(offsets + rows)[:-1]] = False
    all_columns = torch.empty_like(is_own, dtype=torch.int32).masked_scatter_(
        is_own, columns + count
    )
    all_values = values.new_full(is_own.shape, -1).masked_scatter_(
        is_own, values * (4 / (operator.lambda_max or 2))
    )
    return Csr(offsets + rows, all_columns.masked_scatter_(~is_own, rows.int()), all_values)


def _advance(matrix: Csr, terms: Tensor, place: int) -> Tensor:
    return launch_product(
        matrix, terms[place - 2 : place].flatten(0, 1), None, 0.0, False, terms[place]
    )


def _analyse(matrix: Csr, x: Tensor, table: Tensor, spare: Tensor) -> Tensor:
    result, terms = spare[: table.shape[1]], spare[table.shape[1] :]
    torch.mul(x, table[0, :, None, None], out=result)
    terms[0], terms[1] = 0, x[0]
    for first in range(1, len(table), _HOPS_AT_ONCE):
        weights = table[first : first + _HOPS_AT_ONCE]
        for place in range(2, 2 + len(weights)):
            term = _advance(matrix, terms, place)
            if (first, place) == (1, 2):
                term /= 2  # T_1 is L', without the 2
        result.flatten(1).addmm_(weights.T, terms[2 : 2 + len(weights)].flatten(1))
        terms[0], terms[1] = terms[len(weights)], terms[len(weights) + 1]
    return result


def _synthesise(matrix: Csr, parts: Tensor, table: Tensor, spare: Tensor) -> Tensor:
    """Clenshaw's recurrence, b_j = 2 L' b_(j+1) - b_(j+2) + u_j, from the highest degree down."""
    half = _HOPS_AT_ONCE // 2
    sums, terms, descending = spare[:half], spare[half:], table.flip(0)
    terms[:2] = 0
    for first in range(0, len(table), half):
        weights = descending[first : first + half]
        torch.mm(weights, parts.flatten(1), out=sums[: len(weights)].flatten(1))
        for place in range(2, 2 + len(weights)):
            term = _advance(matrix, terms, place)
            if first + place - 1 == len(table):  # the last step has L', without the 2
                return term.sub_(terms[place - 2]).div_(2).add_(sums[place - 2])[None]
            term += sums[place - 2]
        terms[0], terms[1] = terms[half], terms[half + 1]
    raise AssertionError("the table has no rows")
