"""The recursion in plain torch, as the paper writes it. It mirrors csrc/common/schedule.h."""

import torch
from torch import Tensor

from dfnets.graph._csr import Csr


def multiply(rows: Tensor, columns: Tensor, values: Tensor, dense: Tensor, count: int) -> Tensor:
    """The `count`-row sparse matrix with these entries, times `[..., N, F]`."""
    messages = dense.index_select(-2, columns) * values[:, None]
    result = messages.new_zeros(*dense.shape[:-2], count, dense.shape[-1])
    return result.index_add(-2, rows, messages)


def reference_recursion(
    x: Tensor,
    state: Tensor | None,
    feedback: Tensor,
    feedforward: Tensor,
    steps: int,
    order: Tensor,
    matrix: Csr,
) -> Tensor:
    nodes = order.long()
    rows, columns = nodes[matrix.rows()], nodes[matrix.columns]

    def polynomial(coefficients: Tensor, signal: Tensor) -> Tensor:
        power, total = signal, coefficients[0] * signal
        for coefficient in coefficients[1:]:
            power = multiply(rows, columns, matrix.values, power, len(nodes))
            total = total + coefficient * power
        return total

    loop = torch.cat([feedback.new_zeros(1, *feedback.shape[1:]), -feedback])
    forcing = polynomial(feedforward, x.to(feedforward.dtype))
    y = (x if state is None else state).to(feedforward.dtype)
    for _ in range(steps):
        y = polynomial(loop, y) + forcing
    return y.to(x.dtype)
