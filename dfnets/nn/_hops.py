"""Polynomials of L with a signal of its own for each degree."""

import torch
from torch import Tensor

from dfnets.graph import GraphOperator
from dfnets.ops import Backend, feedback_filter


def monomial(factor: float, like: Tensor, degree: int = 0) -> Tensor:
    """Coefficients made on the device, so that even a first call can be traced or captured."""
    value = like.new_full((1,), factor, dtype=torch.promote_types(like.dtype, torch.float32))
    return torch.nn.functional.pad(value, (degree, 0)) if degree else value


def sum_over_hops(
    operator: GraphOperator,
    terms: list[Tensor],
    *,
    factor: float = 1.0,
    chebyshev: bool = False,
    backend: Backend = "auto",
) -> Tensor:
    """The sum of M^k terms[k], or of T_k(M) terms[k], for M = factor * L. One call for each hop."""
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
            backend=backend,
        )
    return total
