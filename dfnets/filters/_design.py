"""Makes filters, from a wanted response or from the settings of a config."""

import inspect
import warnings
from collections.abc import Callable, Mapping
from typing import Any, Literal

import numpy as np
from numpy.polynomial import Chebyshev, Polynomial
from numpy.polynomial.chebyshev import chebvander
from numpy.polynomial.polynomial import polyvander

from dfnets._checks import fraction, one_of, positive, whole_number
from dfnets.filters._filter import Filter
from dfnets.filters._inputs import interval_of
from dfnets.filters._polynomials import largest_magnitude
from dfnets.filters._responses import NAMED, sample
from dfnets.graph import GraphOperator
from dfnets.ops import BASES, Basis

_POINTS = 1000
_POOR_SHARE = 0.6  # of the error that a filter of zeros would have
_MOST_AMPLIFIED = 1e4  # float32 rounding times this is about 1e-3


class PoorFitWarning(UserWarning):
    """A designed filter is far from the response that was wanted."""


def design_filter(
    response: str | Callable[..., Any],
    *,
    feedback_order: int = 5,
    feedforward_order: int = 3,
    max_contraction: float = 0.9,
    lambda_max: float | GraphOperator = 2.0,
    method: Literal["refined", "linearized"] = "refined",
    weight: Callable[..., Any] | None = None,
    steps: int | None = None,
    basis: Basis = "monomial",
) -> Filter:
    """Designs a stable filter whose response is close to `response` on [0, lambda_max].

    Args:
        response: A function of the uncentred frequency, such as `low_pass(0.5)`, or the name
            of one: "low_pass", "high_pass", "band_pass", "band_stop", "heat".
        feedback_order: p. With 0 the filter is a polynomial.
        feedforward_order: q.
        max_contraction: gamma, the bound on |P| over the whole interval. Nearer to 1 gives a
            better fit that needs more steps.
        lambda_max: That of the operators to be filtered on, or such an operator.
        method: `"linearized"` solves the paper's convex Eq. 12, whose error is weighted by 1 - P
            and can hide a useless filter. `"refined"` goes on to minimise the true error, Eq. 10.
        weight: A function of the frequency that multiplies the squared error.
        steps: Fits the response after exactly this many steps, instead of the limit.
        basis: `"chebyshev"` for orders above about 10.

    Returns:
        A filter whose `error` is the true root-mean-square error, weighted as the fit was.

    Warns:
        PoorFitWarning: If that error is over 60% of that of a filter of zeros, or if float32 would
            spoil the filter.

    Examples:
        >>> design_filter("heat").error < 1e-3
        True
    """
    from dfnets.filters._fitting import Samples, fit_feedforward, refine, solve_linearised

    p = whole_number("feedback_order", feedback_order, 0)
    q = whole_number("feedforward_order", feedforward_order, 0)
    bound = fraction("max_contraction", max_contraction)
    lambda_max = interval_of(lambda_max)
    radius = lambda_max / 2
    if one_of("basis", basis, BASES) == "monomial" and abs(np.log10(radius)) * max(p, q) > 280:
        raise ValueError(
            f"powers of lambda_max={lambda_max:g} do not fit in float64; use basis='chebyshev'."
        )
    refined = one_of("method", method, ("refined", "linearized")) == "refined"
    if steps is not None and (whole_number("steps", steps, 1) and not refined):
        raise ValueError("method='linearized' fits only the limit; omit steps or method.")
    if isinstance(response, str):
        response = NAMED[one_of("response, if not a function,", response, NAMED)]()

    count = max(_POINTS, (p + q) ** 2)
    points = (2 * np.arange(count) + 1) / count - 1
    frequencies = radius * (points + 1)
    wanted = sample("response", response, frequencies)
    weights = _weights(response, weight, frequencies)
    # The fit is in Chebyshev polynomials whatever the basis; monomial filters have P(0) = 0.
    origin = chebvander(0.0, p)[:, 1:] * (basis == "monomial")
    guarded = np.cos(np.linspace(0, np.pi, 40 * p + 1))
    loop, bounded = (chebvander(at, p)[:, 1:] - origin for at in (points, guarded))
    samples = Samples(wanted, weights, loop, chebvander(points, q), bounded)

    def denominator(psi: np.ndarray) -> np.ndarray:
        return np.concatenate([-origin @ psi, psi])

    def within_bound(psi: np.ndarray) -> np.ndarray:
        """Between the guarded points |P| can be slightly higher."""
        reached = largest_magnitude(Chebyshev(denominator(psi)), 1.0) * (1 + 1e-9)
        return psi if reached <= bound else psi * bound / reached

    psi = np.zeros(p)
    if p and bound:
        size = abs(wanted).max() or 1.0
        psi = solve_linearised(samples._replace(wanted=wanted / size), bound)[0]
        found = [
            within_bound(v) for v in (refine(samples, psi, bound, steps) if refined else [psi])
        ]
        psi = min(found, key=lambda v: fit_feedforward(samples, v, steps).squared_error)
    phi = fit_feedforward(samples, psi, steps).phi
    if not refined:
        target = weights * wanted * (1 + loop @ psi)
        phi = np.linalg.lstsq(weights[:, None] * samples.forcing, target, rcond=None)[0]
    if basis == "monomial":
        psi, phi = _as_monomials(denominator(psi), radius)[1:], _as_monomials(phi, radius)

    settings: dict[str, Any] = {"lambda_max": lambda_max, "basis": basis, "steps": steps}
    achieved = Filter(psi, phi, **settings).response(frequencies, steps)
    result = Filter(
        psi, phi, error=float(np.linalg.norm(weights * (achieved - wanted))), **settings
    )
    _warn_if_poor(result, float(np.linalg.norm(weights * wanted)), float(abs(wanted).max()))
    return result


def first_order_filter(contraction: float = 0.9, *, lambda_max: float = 2.0) -> Filter:
    """Returns the low-pass that APPNP uses: P = contraction * S, Q = 1 - contraction.

    S = I - 2 (Laplacian) / lambda_max is the symmetrically normalised adjacency when `lambda_max`
    is 2. For the shares of a random walk, use `pagerank`.
    """
    slope = 2 * fraction("contraction", contraction) / positive("lambda_max", lambda_max)
    return Filter([slope], [1 - contraction], lambda_max=lambda_max)


def authors_filter(
    cutoff: float | None = 0.5,
    *,
    feedback_order: int = 5,
    feedforward_order: int = 3,
    max_contraction: float = 0.9,
    points: int = 200,
    constraint: Literal["code", "paper"] = "code",
    lambda_max: float = 2.0,
) -> Filter:
    """Returns the filter as the authors of DFNets fit it, for reproducing their model.

    It is fitted to a step up at `cutoff` on [0, 2], but applied on [-1, 1], where it acts as a
    sharp low-pass. It diverges there, so it can only take a single step.

    Args:
        cutoff: None fits the frequency itself, for the paper's ablation of the cut-off.
        feedback_order: p.
        feedforward_order: q.
        max_contraction: gamma, the bound in the constraint.
        points: The size of the grid on [0, 2].
        constraint: Their `"code"` bounds the powers 0..p-1; the `"paper"` has 1..p.
        lambda_max: That of the operator; the fit ignores it. A value near 0 leaves the Laplacian
            uncentred, for the paper's ablation of scaled normalisation.
    """
    from dfnets.filters._fitting import Samples, solve_linearised

    p = whole_number("feedback_order", feedback_order, 1)
    q = whole_number("feedforward_order", feedforward_order, 0)
    grid = np.linspace(0, 2, whole_number("points", points, 2))
    powers = polyvander(grid, p)
    step = grid if cutoff is None else 1.0 * (grid >= positive("cutoff", cutoff))
    as_code = one_of("constraint", constraint, ("code", "paper")) == "code"
    bounded = powers[:, :-1] if as_code else powers[:, 1:]
    weights = np.full(points, points**-0.5)
    samples = Samples(step, weights, powers[:, 1:], polyvander(grid, q), bounded)
    psi, phi = solve_linearised(samples, fraction("max_contraction", max_contraction))
    return Filter(psi, phi, lambda_max=lambda_max, steps=1)


_DIRECT: dict[str, Callable[..., Filter]] = {
    "first_order": first_order_filter,
    "authors": authors_filter,
    "coefficients": Filter,
}
KINDS = (*_DIRECT, *NAMED)


def filter_from_settings(settings: Mapping[str, Any]) -> Filter:
    """Makes the filter that `kind` names. Other keys are `gain`, or go to what makes it."""
    given = dict(settings)
    kind = one_of("the filter's kind", given.pop("kind", "first_order"), KINDS)
    gain = given.pop("gain", None)
    make = _DIRECT.get(kind) or NAMED[kind]
    own = inspect.signature(make).parameters
    designed = set(inspect.signature(design_filter).parameters) - {"response", "weight"}
    known = [*own, *(sorted(designed) if kind in NAMED else []), "gain"]
    for key in given:
        one_of(f"a setting of a {kind} filter", key, known)
    made = make(**{key: given.pop(key) for key in own if key in given})
    filter = made if isinstance(made, Filter) else design_filter(made, **given)
    return filter if gain is None else filter.with_gain(gain)


def _weights(response: Any, weight: Any, frequencies: np.ndarray) -> np.ndarray:
    shares = np.ones_like(frequencies) if weight is None else sample("weight", weight, frequencies)
    for low, high in getattr(response, "free_bands", ()):
        shares[(frequencies > low) & (frequencies < high)] = 0
    if shares.min() < 0 or shares.sum() == 0:
        raise ValueError("weight must be at least 0, and above 0 somewhere outside a transition.")
    return np.sqrt(shares / shares.sum())


def _as_monomials(chebyshev: np.ndarray, radius: float) -> np.ndarray:
    converted = Chebyshev(chebyshev, [-radius, radius]).convert(kind=Polynomial).coef
    return np.pad(converted, (0, len(chebyshev) - len(converted)))


def _warn_if_poor(result: Filter, error_of_zeros: float, peak: float) -> None:
    error, radius = result.error or 0.0, result.lambda_max / 2
    if error > _POOR_SHARE * error_of_zeros:
        message = (
            f"The filter's RMS error is {error:.3g}, and all zeros would have {error_of_zeros:.3g}"
            "; raise its orders or max_contraction, allow a transition, or use method='refined'."
        )
        warnings.warn(message, PoorFitWarning, stacklevel=3)
    sizes = Polynomial(abs(result.feedforward)) + peak * Polynomial([0, *abs(result.feedback)])
    if result.basis == "monomial" and sizes(radius) > _MOST_AMPLIFIED * peak:
        message = "The filter's coefficients are too large for float32; use basis='chebyshev'."
        warnings.warn(message, PoorFitWarning, stacklevel=3)
