"""The recursion in plain torch, as the paper writes it. It mirrors csrc/common/schedule.h."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from dfnets.graph import is_recorded
from dfnets.ops._plan import Plan


def multiply(rows: Tensor, columns: Tensor, values: Tensor, dense: Tensor, count: int) -> Tensor:
    """The `count`-row sparse matrix with these entries, times `[..., N, F]`."""
    messages = dense.index_select(-2, columns) * values[:, None]
    result = messages.new_zeros(*dense.shape[:-2], count, dense.shape[-1])
    if is_recorded():  # ONNX's index_add would drop repeated rows
        return result.scatter_add(-2, rows.long()[:, None].expand_as(messages), messages)
    return result.index_add(-2, rows, messages)


def reference_recursion(
    x: Tensor, state: Tensor | None, feedback: Tensor, feedforward: Tensor, plan: Plan
) -> Tensor:
    rows, columns = entries_of(plan)
    hop = partial(multiply, rows, columns, plan.matrix.values, count=plan.order.shape[0])
    return recursion_by(hop, x, state, feedback, feedforward, plan)


def entries_of(plan: Plan) -> tuple[Tensor, Tensor]:
    """The row and the column of each entry, in the caller's numbering."""
    nodes = plan.order.long()
    return nodes[plan.matrix.rows()], nodes[plan.matrix.columns]


def recursion_by(
    hop: Callable[[Tensor], Tensor],
    x: Tensor,
    state: Tensor | None,
    feedback: Tensor,
    feedforward: Tensor,
    plan: Plan,
) -> Tensor:
    scale = plan.chebyshev_scale

    def polynomial(coefficients: Tensor, signal: Tensor) -> Tensor:
        earlier, term, total = signal, signal, coefficients[0] * signal
        for degree in range(1, coefficients.shape[0]):
            product = hop(term)
            if scale:
                product = scale * product if degree == 1 else 2 * scale * product - earlier
            earlier, term = term, product
            total = total + coefficients[degree] * term
        return total

    loop = torch.cat([feedback.new_zeros(1, *feedback.shape[1:]), -feedback])
    forcing = polynomial(feedforward, x.to(feedforward.dtype))
    y = (x if state is None else state).to(feedforward.dtype)
    for _ in range(plan.steps):
        y = polynomial(loop, y) + forcing
    return y.to(x.dtype)
