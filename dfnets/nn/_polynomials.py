"""The polynomials of the graph that well-known layers apply, for all who compute them."""

import torch
from torch import Tensor

from dfnets.graph import GraphOperator
from dfnets.ops import feedback_filter


def monomial(factor: float, like: Tensor, degree: int = 0) -> Tensor:
    """Makes coefficients on the device, so that even a first call can be traced or captured."""
    value = like.new_full((1,), factor, dtype=torch.promote_types(like.dtype, torch.float32))
    return torch.nn.functional.pad(value, (degree, 0)) if degree else value


def appnp(operator: GraphOperator, x: Tensor, steps: int, alpha: float) -> Tensor:
    """Takes steps of y <- (1 - alpha) L y + alpha x, for `[..., N, F]`."""
    return _filter(operator, x, monomial(alpha - 1, x), monomial(alpha, x), steps)


def power(operator: GraphOperator, x: Tensor, hops: int) -> Tensor:
    """Returns L^hops x."""
    return _filter(operator, x, monomial(-1.0, x), monomial(0.0, x), hops)


def mean_of_powers(operator: GraphOperator, x: Tensor, hops: int, alpha: float) -> Tensor:
    """Returns alpha x, plus 1 - alpha times the mean of L x, ..., L^hops x."""
    weights = torch.cat([monomial(alpha, x), monomial((1 - alpha) / hops, x).expand(hops)])
    return _filter(operator, x, weights[:0], weights, 1)


def _filter(
    operator: GraphOperator, x: Tensor, feedback: Tensor, feedforward: Tensor, steps: int
) -> Tensor:
    if x.ndim <= 3:
        return feedback_filter(operator, x, feedback, feedforward, steps=steps)
    return _filter(operator, x.flatten(0, -3), feedback, feedforward, steps).view(x.shape)


def sum_over_hops(
    operator: GraphOperator,
    terms: list[Tensor],
    *,
    factor: float = 1.0,
    chebyshev: bool = False,
) -> Tensor:
    """Returns the sum of M^k terms[k], or of T_k(M) terms[k], for M = factor * L."""
    total, before = terms[-1], None
    for degree in range(len(terms) - 2, -1, -1):
        added = terms[degree] if before is None else terms[degree] - before
        scale = 2 * factor if chebyshev and degree else factor
        before = total if chebyshev else None
        total = feedback_filter(
            operator,
            added,
            monomial(-scale, total),
            monomial(1.0, total),
            steps=1,
            state=total,
        )
    return total
