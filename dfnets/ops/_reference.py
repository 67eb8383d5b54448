"""The recursion in plain torch, as the paper writes it. It mirrors csrc/common/schedule.h."""

import torch
from torch import Tensor

from dfnets.ops._plan import Plan


def multiply(rows: Tensor, columns: Tensor, values: Tensor, dense: Tensor, count: int) -> Tensor:
    """The `count`-row sparse matrix with these entries, times `[..., N, F]`."""
    messages = dense.index_select(-2, columns) * values[:, None]
    result = messages.new_zeros(*dense.shape[:-2], count, dense.shape[-1])
    return result.index_add(-2, rows, messages)


def reference_recursion(
    x: Tensor, state: Tensor | None, feedback: Tensor, feedforward: Tensor, plan: Plan
) -> Tensor:
    matrix, nodes, scale = plan.matrix, plan.order.long(), plan.chebyshev_scale
    rows, columns = nodes[matrix.rows()], nodes[matrix.columns]

    def polynomial(coefficients: Tensor, signal: Tensor) -> Tensor:
        earlier, term, total = signal, signal, coefficients[0] * signal
        for degree in range(1, len(coefficients)):
            product = multiply(rows, columns, matrix.values, term, len(nodes))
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
