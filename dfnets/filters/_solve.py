"""The limit of the recursion, Eq. 7, to a tolerance."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor

from dfnets._checks import one_of, positive, whole_number
from dfnets.filters._correctors import System, by_chebyshev, by_conjugate_gradients, by_recursion
from dfnets.filters._polynomials import bound_on, series
from dfnets.graph import GraphOperator
from dfnets.ops import BASES, Backend, Basis, Coefficients, check_signals, coefficient_table

Method = Literal["auto", "recursion", "cg", "chebyshev"]
_CORRECTORS = {"recursion": by_recursion, "cg": by_conjugate_gradients, "chebyshev": by_chebyshev}


class Solution(NamedTuple):
    """A filtered signal, and what it took.

    Attributes:
        signal: y, of the shape and dtype of x.
        steps: Steps of the recursion, iterations of conjugate gradients, or Chebyshev degrees.
        products: All sparse products, those that check the result included.
        error: A bound on |y - limit| / |y|, from the residual.
        method: The one that ran.
    """

    signal: Tensor
    steps: int
    products: int
    error: float
    method: str


class ConvergenceError(RuntimeError):
    """The tolerance was not reached."""


def solve_filter(
    operator: GraphOperator,
    x: Tensor,
    feedback: Coefficients,
    feedforward: Coefficients,
    *,
    tolerance: float = 1e-4,
    state: Tensor | None = None,
    method: Method = "auto",
    max_steps: int = 10_000,
    basis: Basis = "monomial",
    backend: Backend = "auto",
) -> Solution:
    """y = (I - P)^-1 Q x, the limit of `feedback_filter`, which describes the shared arguments.

    Gradients are implicit: backward solves the transposed system, and stores nothing per step.

    Args:
        tolerance: For |y - limit| / |y|, with both norms over the whole signal.
        state: A first guess, such as the answer to a similar problem.
        method: `"recursion"` works wherever P is proven to contract. `"cg"`, conjugate gradients,
            needs a symmetric operator. `"chebyshev"` needs real frequencies, and is the fastest,
            being a single fused call. `"auto"` takes the last of these that applies.
        max_steps: Gives up after this many.

    Raises:
        ValueError: If P cannot be shown to contract on this operator.
        ConvergenceError: If the steps run out, or rounding keeps the error above `tolerance`.

    Example:
        >>> from dfnets import laplacian
        >>> solve_filter(laplacian([[0], [1]]), torch.tensor([1.0, 0.0]), [0.5], [0.5]).signal
        tensor([0.7500, 0.2500])
    """
    check_signals(x, state, operator)
    dtype = torch.promote_types(x.dtype, torch.float32)
    psi = coefficient_table("feedback", feedback, x, dtype)
    phi = coefficient_table("feedforward", feedforward, x, dtype)
    # The residual that proves the error needs full precision.
    system = _system(operator, psi, basis, "auto" if backend == "bfloat16" else backend)
    solve = partial(
        _refine,
        method=_choose(method, operator),
        tolerance=positive("tolerance", tolerance),
        max_steps=whole_number("max_steps", max_steps, 1),
    )

    def as_rows(signal: Tensor) -> Tensor:
        return (signal[:, None] if x.ndim == 1 else signal).to(dtype)

    with torch.no_grad():
        forcing = system.step(as_rows(x), phi, None)
        found = solve(system, forcing, None if state is None else as_rows(state).clone())
    y = found.signal
    if torch.is_grad_enabled() and any(t.requires_grad for t in (x, psi, phi, operator)):
        transposed = system._replace(operator=operator._transposed())
        one_step = system.step(as_rows(x), phi, y)
        y = _Implicit.apply(one_step, y, lambda upstream: solve(transposed, upstream, None).signal)
    return found._replace(signal=y.view_as(x).to(x.dtype), products=found.products + len(phi) - 1)


class _Implicit(torch.autograd.Function):
    """At the fixed point of y = P y + Q x, dy = (I - P)^-1 d(one step from a constant y)."""

    @staticmethod
    def forward(
        ctx: Any, one_step: Tensor, limit: Tensor, solve: Callable[[Tensor], Tensor]
    ) -> Tensor:
        ctx.solve = solve
        return limit.clone()

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, *upstream: Tensor) -> tuple[Tensor | None, ...]:
        return ctx.solve(upstream[0]), None, None


def _system(operator: GraphOperator, psi: Tensor, basis: Basis, backend: Backend) -> System:
    one_of("basis", basis, BASES)
    if not psi.isfinite().all():
        raise ValueError("feedback must be finite.")
    columns = psi.T.tolist() if psi.ndim == 2 and psi.shape[1] else [psi.flatten().tolist()]
    loops = [-series([0.0, *column], basis, operator.lambda_max or 2) for column in columns]
    rate = max(bound_on(loop, operator._spectrum) for loop in loops)
    if rate >= 1:
        raise ValueError(
            f"the filter would diverge or cannot be shown to converge: |P| may reach {rate:.4g} on "
            "this operator, and must be below 1; use design_filter and an undirected Laplacian."
        )
    return System(operator, psi, basis, backend, loops, rate)


def _choose(method: str, operator: GraphOperator) -> str:
    spectrum, half = operator._spectrum, (operator.lambda_max or 2) / 2
    # The series is fitted on the whole interval, where P is bounded only if the two agree.
    applies = {
        "recursion": True,
        "cg": operator.symmetric,
        "chebyshev": spectrum.real and abs(spectrum.radius - half) < 1e-9,
    }
    usable = [name for name in applies if applies[name]]
    if method == "auto":
        return usable[-1]
    return one_of("method, for this operator,", method, ["auto", *usable])


def _refine(
    system: System,
    forcing: Tensor,
    y: Tensor | None,
    *,
    method: str,
    tolerance: float,
    max_steps: int,
) -> Solution:
    """Corrects y until its residual, computed anew each time, proves that it is close enough."""
    size, distortion = _norm(forcing), system.operator._spectrum.distortion
    if size == 0:
        return Solution(torch.zeros_like(forcing), 0, 0, 0.0, method)
    least_size = size / (distortion * (1 + system.rate))  # of the limit
    steps, products, previous = 0, 0, math.inf
    precision = torch.finfo(forcing.dtype).eps / 2
    while True:
        residual = forcing if y is None else system.step(forcing, [1.0], y).sub_(y)
        products += 0 if y is None else len(system.feedback)
        length = 0.0 if y is None else _norm(y)
        # A residual that rounds to zero proves no more than the precision of y.
        unexplained = size if y is None else _norm(residual) + precision * length
        distance = distortion * unexplained / (1 - system.rate)
        if not math.isfinite(distance):
            raise ConvergenceError("x, state or a gradient holds a NaN or an infinity; remove it.")
        if y is not None and distance <= tolerance * length:
            return Solution(y, steps, products, distance / length, method)
        if steps >= max_steps or distance > 0.7 * previous:
            remedy = (
                "raise max_steps" if steps >= max_steps else "rounding prevents more; use float64"
            )
            raise ConvergenceError(
                f"after {steps} steps the error bound is {distance / (length or least_size):.2g}, "
                f"above tolerance={tolerance:g}; {remedy}, or raise tolerance."
            )
        factor = 0.7 * tolerance * max(least_size, length - distance) / distance
        factor = min(max(factor, precision), 0.5)
        correction = _CORRECTORS[method](system, residual, factor, max_steps - steps)
        y = correction.change if y is None else y.add_(correction.change)
        steps, products, previous = (
            steps + correction.steps,
            products + correction.products,
            distance,
        )


def _norm(signal: Tensor) -> float:
    value = torch.linalg.vector_norm(signal).item()
    if 1e-12 < value < 1e12 or signal.numel() == 0:
        return value
    largest = signal.abs().max().item()  # the squares may have left the dtype's range
    return largest and largest * torch.linalg.vector_norm(signal / largest).item()
