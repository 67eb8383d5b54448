"""The limit of the recursion, Eq. 7, to a tolerance."""

import math
from collections.abc import Callable
from functools import cache, partial
from typing import Any, Literal, NamedTuple

import numpy as np
import torch
from torch import Tensor

from dfnets._checks import one_of, positive, whole_number
from dfnets._dispatch import as_array, current_backend, full_precision, under_transform, use_backend
from dfnets.filters._correctors import System, by_chebyshev, by_conjugate_gradients, by_recursion
from dfnets.filters._inputs import as_tensor, like
from dfnets.filters._polynomials import bound_on, series
from dfnets.filters._rounding import MOST_SHARE, rounding_error, unit_of, warn_of_rounding
from dfnets.graph import GraphOperator
from dfnets.ops import BASES, Backend, Basis, Coefficients, check_signals, coefficient_table

Method = Literal["auto", "recursion", "cg", "chebyshev"]
"""This names a way to find the limit; see `solve_filter`."""
_CORRECTORS = {"recursion": by_recursion, "cg": by_conjugate_gradients, "chebyshev": by_chebyshev}


class Solution(NamedTuple):
    """A solver returns this: the filtered signal, and what it took.

    Attributes:
        signal: y, of the shape and dtype of x. It is an array if x is one.
        steps: Steps of the recursion, iterations of conjugate gradients, or Chebyshev degrees.
        products: All sparse products, those that check the result included.
        error: A bound on |y - limit| / |y|, from the residual and with rounding allowed for.
        method: The one that ran.
    """

    signal: Any
    steps: int
    products: int
    error: float
    method: str


class ConvergenceError(RuntimeError):
    """The tolerance was not reached."""


def solve_filter(
    operator: GraphOperator,
    x: Tensor | np.ndarray,
    feedback: Coefficients,
    feedforward: Coefficients,
    *,
    tolerance: float = 1e-4,
    state: Tensor | np.ndarray | None = None,
    method: Method = "auto",
    max_steps: int = 10_000,
    basis: Basis = "monomial",
    backend: Backend = "auto",
) -> Solution:
    """Returns the limit y = (I - P)^-1 Q x of `feedback_filter`, whose arguments it shares.

    Gradients are implicit: backward solves the transposed system, and stores nothing per step.

    Args:
        x: `[N]` or `[..., N, F]`, as a tensor or a numpy array. float32 is solved in float64 where
            the tolerance needs that.
        tolerance: For |y - limit| / |y|, with both norms over the whole signal.
        state: A first guess, such as the answer to a similar problem.
        method: `"recursion"` works wherever P is proven to contract. `"cg"`, conjugate gradients,
            needs a symmetric operator. `"chebyshev"` needs real frequencies, and is the fastest,
            being a single fused call. `"auto"` takes the last of these that applies.
        max_steps: Gives up after this many.

    Raises:
        ValueError: If P cannot be shown to contract on this operator.
        ConvergenceError: If the steps run out, or rounding keeps the error above `tolerance`.

    Examples:
        >>> from dfnets import laplacian
        >>> solve_filter(laplacian([[0], [1]]), torch.tensor([1.0, 0.0]), [0.5], [0.5]).signal
        tensor([0.7500, 0.2500])
    """
    signal = as_tensor("x", x, operator)
    start = None if state is None else as_tensor("state", state, operator)
    check_signals(signal, start, operator)
    psi = coefficient_table("feedback", feedback, signal, torch.float64)
    phi = coefficient_table("feedforward", feedforward, signal, torch.float64)
    system = _system(operator, psi, basis)
    backend = current_backend() if backend == "auto" else backend  # for backward too
    refine = partial(
        _refine,
        method=_choose(method, operator),
        tolerance=positive("tolerance", tolerance),
        max_steps=whole_number("max_steps", max_steps, 1),
    )

    def solve(*arguments: Any) -> Solution:
        with use_backend(backend), full_precision():  # which the proof of the error needs
            return refine(*arguments)

    def as_rows(given: Tensor) -> Tensor:
        rows = given[:, None] if given.ndim == 1 else given
        return rows.to(torch.promote_types(signal.dtype, torch.float32))

    with torch.no_grad():
        found = solve(
            system, as_rows(signal), phi, None if start is None else as_rows(start).clone()
        )
    y = found.signal.detach()
    learns = torch.is_grad_enabled() and any(t.requires_grad for t in (signal, psi, phi, operator))
    if learns or under_transform():

        def invert(change: Tensor, *, transposed: bool) -> Tensor:
            own = system._replace(operator=operator.transposed()) if transposed else system
            return solve(own, change, phi.new_ones(1), None).signal

        with use_backend(backend), full_precision():
            one_step = system.step(as_rows(signal), phi, y)
        y = _Implicit.apply(one_step, y, invert)
    error = found.error + (unit_of(signal.dtype) if signal.dtype != y.dtype else 0)
    if error > tolerance:
        warn_of_rounding(signal.dtype, error, tolerance)
    return found._replace(signal=like(y.to(signal.dtype), x), error=error)  # type: ignore[type-var]


class _Implicit(torch.autograd.Function):
    """At the fixed point of y = P y + Q x, dy = (I - P)^-1 d(one step from a constant y)."""

    @staticmethod
    def forward(one_step: Tensor, limit: Tensor, invert: Callable[..., Tensor]) -> Tensor:
        return limit.clone()

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        _, _, ctx.invert = inputs

    @staticmethod
    def jvp(ctx: Any, *tangents: Tensor) -> Tensor:
        return ctx.invert(tangents[0], transposed=False)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, *upstream: Tensor) -> tuple[Tensor | None, ...]:
        return ctx.invert(upstream[0], transposed=True), None, None


def _system(operator: GraphOperator, psi: Tensor, basis: Basis) -> System:
    one_of("basis", basis, BASES)
    if not psi.isfinite().all():
        raise ValueError("feedback must be finite.")
    loops = [-series([0.0, *column], basis, operator.lambda_max or 2) for column in _columns(psi)]
    rate = max(bound_on(loop, operator.spectrum) for loop in loops)
    if rate >= 1:
        raise ValueError(
            f"the filter would diverge or cannot be shown to converge: |P| may reach {rate:.4g} on "
            "this operator, and must be below 1; use design_filter and an undirected Laplacian."
        )
    return System(operator, psi, basis, loops, rate)


def _columns(table: Tensor) -> list[list[float]]:
    """The coefficients of each channel, or of all."""
    values = as_array(table)
    return values.T.tolist() if values.ndim == 2 and values.shape[1] else [values.ravel().tolist()]


def _choose(method: str, operator: GraphOperator) -> str:
    spectrum, half = operator.spectrum, (operator.lambda_max or 2) / 2
    # The series is fitted on the whole interval, where P is bounded only if the two agree.
    applies = {
        "recursion": True,
        "cg": operator.symmetric,
        "chebyshev": spectrum.real and abs(spectrum.radius - half) < 1e-9 * half,
    }
    usable = [name for name in applies if applies[name]]
    if method == "auto":
        return usable[-1]
    return one_of("method, for this operator,", method, ["auto", *usable])


def _refine(
    system: System,
    x: Tensor,
    phi: Tensor,
    y: Tensor | None,
    *,
    method: str,
    tolerance: float,
    max_steps: int,
) -> Solution:
    """Corrects y until its residual, computed anew each time, proves that it is close enough."""
    operator = system.operator
    reach = operator.spectrum.distortion / (1 - system.rate)  # from a residual to an error
    forcings = [series(c or [0.0], system.basis, operator.lambda_max or 2) for c in _columns(phi)]
    norm_of_x = _norm(x)

    @cache
    def errors_in(dtype: torch.dtype) -> tuple[float, float]:
        """Returns what rounding adds to the error through x, and through y for each unit of it."""
        of_x = max(rounding_error(q, operator, dtype) for q in forcings) * norm_of_x
        of_y = unit_of(dtype) + max(rounding_error(p, operator, dtype) for p in system.loops)
        return reach * of_x, reach * of_y

    is_too_coarse = errors_in(x.dtype)[1] > MOST_SHARE * tolerance
    forcing = system.step(x.double() if is_too_coarse else x, phi, None)
    if (size := _norm(forcing)) == 0:
        return Solution(torch.zeros_like(x), 0, len(phi) - 1, 0.0, method)
    least_size = size / (operator.spectrum.distortion * (1 + system.rate))  # of the limit
    steps, products, previous = 0, len(phi) - 1, math.inf
    while True:
        y = None if y is None else y.to(forcing.dtype)
        residual = forcing if y is None else system.step(forcing, [1.0], y).sub_(y)
        products += 0 if y is None else len(system.feedback)
        length = 0.0 if y is None else _norm(y)
        # The residual is itself rounded, and so is the result.
        of_x, of_y = errors_in(forcing.dtype)
        rounding = of_x + (of_y + unit_of(x.dtype)) * length
        distance = reach * (size if y is None else _norm(residual)) + rounding
        if not math.isfinite(distance):
            raise ConvergenceError("x, state or a gradient holds a NaN or an infinity; remove it.")
        if y is not None and distance <= tolerance * length:
            return Solution(y.to(x.dtype), steps, products, distance / length, method)
        is_stuck = distance > 0.7 * previous
        is_too_coarse = rounding > MOST_SHARE * tolerance * (length + distance - rounding)
        if forcing.dtype != torch.float64 and (is_stuck or is_too_coarse):
            forcing, previous = system.step(x.double(), phi, None), math.inf
            products += len(phi) - 1
            continue
        if steps >= max_steps or is_stuck:
            wider = "use basis='chebyshev'" if x.dtype == torch.float64 else "use float64"
            wider = "build the operator in float64" if operator.is_rounded else wider
            remedy = "raise max_steps" if steps >= max_steps else f"rounding prevents more; {wider}"
            raise ConvergenceError(
                f"after {steps} steps the error bound is {distance / (length or least_size):.2g}, "
                f"above tolerance={tolerance:g}; {remedy}, or raise tolerance."
            )
        # The first round guesses that the limit is as large as the forcing, which it mostly is.
        allowed = tolerance * (
            size / (1 + system.rate) if y is None else max(least_size, length - distance)
        )
        factor = max(0.7 * (allowed - rounding), 0.2 * allowed) / distance
        factor = min(max(factor, unit_of(forcing.dtype)), 0.5 / operator.spectrum.distortion)
        correction = _CORRECTORS[method](system, residual, factor, max_steps - steps)
        y = correction.change if y is None else y.add_(correction.change)
        steps, products = steps + correction.steps, products + correction.products
        previous = distance


def _norm(signal: Tensor) -> float:
    value = torch.linalg.vector_norm(signal).item()
    if 1e-12 < value < 1e12 or signal.numel() == 0:
        return value
    largest = signal.abs().max().item()  # the squares may have left the dtype's range
    return largest and largest * torch.linalg.vector_norm(signal / largest).item()
