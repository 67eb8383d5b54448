"""P and Q as numpy polynomials in the centred frequency, and their exact bounds."""

import math
from collections.abc import Callable, Sequence

import numpy as np
import scipy.fft
from numpy.polynomial import Chebyshev, Polynomial

from dfnets.graph import Spectrum

Series = Chebyshev | Polynomial
Sampler = Callable[[np.ndarray], np.ndarray]
_BISECTIONS = 40
_FARTHEST = 1e6


def series(coefficients: Sequence[float] | np.ndarray, basis: str, lambda_max: float) -> Series:
    if basis == "monomial":
        return Polynomial(coefficients)
    return Chebyshev(coefficients, domain=[-lambda_max / 2, lambda_max / 2])


def interpolate(sample: Sampler, count: int) -> tuple[np.ndarray, float]:
    """The Chebyshev coefficients through `count` points, and the largest value at those."""
    values = sample(np.cos(np.pi * (np.arange(count) + 0.5) / count))
    terms = scipy.fft.dct(values, axis=0) / count
    terms[0] /= 2
    return terms, abs(values).max()


def tails_of(terms: np.ndarray, largest: float) -> np.ndarray:
    """For each degree, the most that the terms from there on add up to in any column.

    Terms that are only the rounding of a function whose values reach `largest` do not count.
    """
    noise = 4 * np.finfo(float).eps * largest
    return (abs(terms) * (abs(terms) > noise))[::-1].cumsum(0)[::-1].max(1)


def chebyshev_series(
    sample: Sampler, error: float, most: int, count: int = 64
) -> tuple[np.ndarray, float]:
    """Expands functions on [-1, 1] until the terms that are left out add up to at most `error`.

    `sample` gives a column for each function, at first on `count` points. Returns
    `[degree + 1, functions]` coefficients, for a degree from 1 to `most`, and that sum.
    """
    while True:
        terms, largest = interpolate(sample, count)
        tails = tails_of(terms, largest)
        if tails[count // 2] <= error or count > 2 * most:
            degree = min(max(1, int((tails > error).sum()) - 1), most)
            return terms[: degree + 1], float(tails[degree + 1])
        count *= 2


def largest_magnitude(polynomial: Series, radius: float) -> float:
    """The maximum of |polynomial| on [-radius, radius]: at an end or a stationary point."""
    if len(polynomial.coef) <= 2:  # the commonest case, and finding roots is slow
        return float(abs(polynomial(np.array([-radius, radius]))).max())
    if isinstance(polynomial, Polynomial) and 0 < radius < math.inf:  # so that terms are comparable
        with np.errstate(over="ignore", invalid="ignore"):
            powers = radius ** np.arange(len(polynomial.coef))
            terms = np.nan_to_num(polynomial.coef.astype(float) * powers)
        polynomial, radius = Polynomial(terms.clip(-1e300, 1e300)), 1.0
    slope = polynomial.deriv()
    stationary = slope.trim(1e-15 * np.abs(slope.coef).max()).roots().real
    candidates = np.clip([-radius, radius, *stationary], -radius, radius)
    return float(abs(polynomial(candidates)).max())


def bound_on(polynomial: Series, spectrum: Spectrum) -> float:
    """A bound on the norm of polynomial(L), in the norm in which L has no distortion."""
    if spectrum.real:
        return largest_magnitude(polynomial, spectrum.radius)
    monomials = polynomial.convert(kind=Polynomial, domain=[-1, 1])
    return float(Polynomial(np.abs(monomials.coef))(spectrum.radius))


def stable_radius(loop: Series, real: bool, start: float) -> float:
    """Returns a spectral radius up to which the loop contracts, or -1. It searches from `start`."""

    def contracts(radius: float) -> bool:
        return bound_on(loop, Spectrum(radius, real, 1.0)) < 1

    if not contracts(0.0):
        return -1.0
    if not loop.coef.any():
        return math.inf
    low, high = 0.0, start
    while contracts(high):
        if high > _FARTHEST * start:
            return high
        low, high = high, 2 * high
    for _ in range(_BISECTIONS):
        middle = (low + high) / 2
        low, high = (middle, high) if contracts(middle) else (low, middle)
    return low
