"""Three ways to solve (I - P) d = r until the residual has shrunk by a given factor."""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from dfnets.filters._polynomials import Series, chebyshev_series, interpolate
from dfnets.graph import GraphOperator
from dfnets.ops import Basis, feedback_filter


class System(NamedTuple):
    """This is the matrix I - P, on one operator."""

    operator: GraphOperator
    feedback: Tensor
    basis: Basis
    loops: list[Series]  # P, for all channels or for each
    rate: float  # bounds every |P|

    def step(
        self, x: Tensor, feedforward: Tensor | list[float], state: Tensor | None, steps: int = 1
    ) -> Tensor:
        """Takes steps of y <- P y + Q x from `state`. With no state, P is left out."""
        feedback = self.feedback[:0] if state is None else self.feedback
        return feedback_filter(
            self.operator, x, feedback, feedforward, steps=steps, state=state, basis=self.basis
        )


class Correction(NamedTuple):
    change: Tensor
    steps: int
    products: int


def by_recursion(system: System, residual: Tensor, factor: float, most: int) -> Correction:
    # From d = r, the residual after T steps is P^(T + 1) r.
    needed = math.log(factor) / math.log(system.rate) - 1 if system.rate else 1
    steps = min(max(1, math.ceil(needed)), most)
    return Correction(
        system.step(residual, [1.0], residual, steps), steps, steps * len(system.feedback)
    )


def by_chebyshev(system: System, residual: Tensor, factor: float, most: int) -> Correction:
    """One call, with a polynomial that is close enough to 1 / (1 - P)."""
    radius = (system.operator.lambda_max or 2) / 2  # the interval of the op's Chebyshev basis

    def inverses(points: np.ndarray) -> np.ndarray:
        return np.stack([1 / (1 - loop(radius * points)) for loop in system.loops], 1)

    if len(system.feedback) == 1 and system.rate:
        # Through n points the residual is T_n(P / rate) / T_n(1 / rate), the least there can be.
        count = math.ceil(math.acosh(1 / factor) / math.acosh(1 / system.rate))
        terms, _ = interpolate(inverses, min(max(2, count), most + 1))
    else:
        terms, _ = chebyshev_series(inverses, factor / (1 + system.rate), most)
    table, degree = torch.from_numpy(terms).squeeze(1), len(terms) - 1
    change = system._replace(basis="chebyshev").step(residual, table, None)
    return Correction(change, degree, degree)


def by_conjugate_gradients(
    system: System, residual: Tensor, factor: float, most: int
) -> Correction:
    """Each channel is a system of its own."""

    def dot(left: Tensor, right: Tensor) -> Tensor:
        return (left * right).sum(-2, keepdim=True)

    size, tiny = residual.abs().amax(-2, keepdim=True), torch.finfo(residual.dtype).tiny
    residual = residual / size.clamp_min(tiny)  # so that its squares stay in range
    change, direction, square = (
        torch.zeros_like(residual),
        residual.clone(),
        dot(residual, residual),
    )
    goal, steps = factor**2 * square, 0
    while steps < most and (square > goal).any():
        steps += 1
        negated = system.step(direction, [-1.0], direction)  # -(I - P) @ direction
        length = square / dot(direction, negated).neg().clamp_min(tiny)
        change.addcmul_(length, direction)
        residual.addcmul_(length, negated)
        previous, square = square, dot(residual, residual)
        direction = torch.addcmul(residual, square / previous.clamp_min(tiny), direction)
    return Correction(change.mul_(size), steps, steps * len(system.feedback))
