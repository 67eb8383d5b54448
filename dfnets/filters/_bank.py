"""Responses as Chebyshev series that meet a tolerance: one alone, or a bank of them."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from numpy.polynomial.chebyshev import chebval

from dfnets._checks import one_of, positive, whole_number
from dfnets.filters._filter import Filter
from dfnets.filters._inputs import (
    Signal,
    as_tensor,
    check_centring,
    interval_of,
    like,
    require_centred,
    require_fitted_frequencies,
)
from dfnets.filters._polynomials import Sampler, chebyshev_series, interpolate, series, tails_of
from dfnets.filters._responses import NAMED, sample
from dfnets.filters._rounding import MOST_SHARE, precision_for, rounding_error, unit_of
from dfnets.graph import GraphOperator
from dfnets.ops import Backend, analysis, synthesis, use_backend

_MOST_DEGREE = 4096
_SHARE_FOR_SERIES = 0.25  # of a bank's tolerance; the rest is for rounding
_CHECKED_POINTS = 2001

Wanted = str | Filter | Callable[..., Any]


def polynomial_filter(
    response: Wanted, *, lambda_max: float | GraphOperator = 2.0, tolerance: float = 1e-6
) -> Filter:
    """Returns a filter without feedback that is within `tolerance` of a smooth response.

    It takes a millisecond to make, and the degree that the tolerance needs. `design_filter` instead
    finds the best filter of given orders, also for responses with jumps.

    Args:
        response: A function of the frequency, or the name of one.
        lambda_max: That of the operators to be filtered on, or such an operator.
        tolerance: The largest difference in gain, at any frequency from 0 to `lambda_max`. The
            filter refuses an operator that may have others, such as a directed graph's.

    Examples:
        >>> from dfnets.filters import heat
        >>> polynomial_filter(heat(5)).response([0.0, 0.2]).round(4).tolist()
        [1.0, 0.3679]
    """
    lambda_max = interval_of(lambda_max)
    terms, error = _expand(_sampler([response], lambda_max), positive("tolerance", tolerance))
    return Filter([], terms[:, 0], lambda_max=lambda_max, basis="chebyshev", error=error)


class FilterBank:
    """Applies K smooth responses to one signal together, so that they share their hops.

    Args:
        responses: Functions of the frequency, their names, or filters.
        lambda_max: That of the operators to be filtered on, or such an operator.
        tolerance: The error of each result, as a share of the signal's norm. Where rounding in
            float32 could exceed it, the bank runs in float64.

    Attributes:
        coefficients: `[degree + 1, K]`, of the Chebyshev polynomials.

    Examples:
        >>> from dfnets import laplacian
        >>> from dfnets.filters import heat
        >>> FilterBank([heat(1), heat(10)]).apply(laplacian([[0, 1], [1, 2]]), np.ones(3)).shape
        (2, 3)
    """

    def __init__(
        self,
        responses: Sequence[Wanted],
        *,
        lambda_max: float | GraphOperator = 2.0,
        tolerance: float = 1e-5,
    ) -> None:
        if isinstance(responses, str) or not isinstance(responses, Sequence) or not responses:
            raise TypeError(f"responses must be a list of functions, but it is {responses!r}.")
        self.lambda_max, self.tolerance = interval_of(lambda_max), positive("tolerance", tolerance)
        gains = _sampler(responses, self.lambda_max)
        self.coefficients, _ = _expand(gains, _SHARE_FOR_SERIES * tolerance)
        self._longer, largest = interpolate(gains, max(64, 6 * len(self.coefficients)))
        self._tails = tails_of(self._longer, largest)

    def __len__(self) -> int:
        return self.coefficients.shape[1]

    def response(self, frequencies: Any) -> np.ndarray:
        """Returns the gains at these frequencies, with a row for each response."""
        points = 2 * np.asarray(frequencies, np.float64) / self.lambda_max - 1
        return chebval(points, self.coefficients)

    def apply(self, operator: GraphOperator, x: Signal, *, backend: Backend = "auto") -> Signal:
        """Filters `x`, which is `[N]` or `[..., N, F]`, into K results along a new axis 0.

        It takes a tensor or a numpy array, and is differentiable in a tensor.
        """
        signal = as_tensor("x", x, operator)
        rows = signal[:, None] if signal.ndim == 1 else signal
        with use_backend(backend):
            table = self._table(operator, signal)
            hops = len(table) if signal.dtype == torch.float64 else self._precise_hops(operator)
            found = analysis(operator, rows, table, hops)
        return like(found.to(signal.dtype), x, (len(self), *x.shape))

    def synthesize(
        self, operator: GraphOperator, parts: Signal, *, backend: Backend = "auto"
    ) -> Signal:
        """Filters each of the K `parts` with its own response, and returns their sum.

        For a tight frame, such as `wavelet_frame`, this undoes `apply`.
        """
        if getattr(parts, "ndim", 0) < 2 or len(parts) != len(self):
            raise ValueError(
                f"parts must be {len(self)} signals along axis 0, as apply returns them."
            )
        signals = as_tensor("parts", parts[..., None] if parts.ndim == 2 else parts, operator)
        with use_backend(backend):
            table = self._table(operator, signals)
            found = synthesis(operator, signals.unflatten(0, (len(self), -1)), table)
        return like(found.to(signals.dtype), parts, tuple(parts.shape[1:]))

    def __repr__(self) -> str:
        return f"FilterBank(responses={len(self)}, degree={len(self.coefficients) - 1})"

    def _table(self, operator: GraphOperator, signal: torch.Tensor) -> torch.Tensor:
        """The coefficients in the precision that the tolerance needs on this operator."""
        check_centring(operator, self.lambda_max, "chebyshev")
        if operator.lambda_max is None:
            require_centred(operator)
        require_fitted_frequencies(operator, self.lambda_max)
        terms = self._terms_for(operator.spectrum.distortion)
        left, gain = (1 - _SHARE_FOR_SERIES) * self.tolerance, abs(terms).sum(0).max()
        rounding = partial(self._rounding, terms, operator)
        dtype, *_ = precision_for(signal.dtype, left, rounding, gain)
        return torch.from_numpy(terms).to(signal.device, dtype)

    def _terms_for(self, distortion: float) -> np.ndarray:
        """An asymmetric operator, such as a random walk's, magnifies the omitted terms."""
        if distortion == 1:
            return self.coefficients
        allowed = _SHARE_FOR_SERIES * self.tolerance / distortion
        count = max(len(self.coefficients), int((self._tails > allowed).sum()))
        # Only a long run of small terms shows that those beyond it are small too.
        if count > 0.75 * len(self._longer):
            raise ValueError(
                f"this operator magnifies errors up to {distortion:.3g} times, so the bank cannot "
                f"promise tolerance={self.tolerance:g}; use normalization='sym', or smoother "
                "responses."
            )
        return self._longer[:count]

    def _rounding(self, terms: np.ndarray, operator: GraphOperator, dtype: torch.dtype) -> float:
        each = (series(column, "chebyshev", self.lambda_max) for column in terms.T)
        return operator.spectrum.distortion * max(rounding_error(p, operator, dtype) for p in each)

    def _precise_hops(self, operator: GraphOperator) -> int:
        """Later terms are small, so float32 serves for them even where it does not for all."""
        terms = self._terms_for(operator.spectrum.distortion)
        allowed = MOST_SHARE * (1 - _SHARE_FOR_SERIES) * self.tolerance
        summed = len(terms) * abs(terms).sum(0).max() / 4
        allowed -= unit_of(torch.float32) * summed + self._rounding(terms, operator, torch.float64)
        for hops in range(0, len(terms), 8):
            if self._rounding(terms[hops:], operator, torch.float32) <= allowed:
                return hops
        return len(terms)


def wavelet_frame(
    count: int = 6, *, lambda_max: float | GraphOperator = 2.0, tolerance: float = 1e-5
) -> FilterBank:
    """Returns a tight frame of wavelets: a low-pass, then bands that are an octave apart.

    The squared gains add up to 1 at every frequency. So the parts together hold the signal's
    energy, and `synthesize` gives the signal back. They are differences of the Gaussians
    exp(-(f / s)^2), whose widths s double up to `lambda_max / 2`.

    Args:
        count: The responses, the low-pass included. Each one more needs about 1.4 times the hops.
        lambda_max: That of the operators to be filtered on, or such an operator.
        tolerance: As in `FilterBank`.

    Examples:
        >>> (wavelet_frame().response([0.0, 0.3, 2.0]) ** 2).sum(0).round(4).tolist()
        [1.0, 1.0, 1.0]
    """
    highest = interval_of(lambda_max)
    rates = [*(4.0 ** np.arange(whole_number("count", count, 2) - 1, 0, -1) / highest**2), 0.0]

    def band(narrow: float, wide: float, f: np.ndarray) -> np.ndarray:
        return np.sqrt(-np.exp(-wide * f**2) * np.expm1((wide - narrow) * f**2))

    bands = [partial(band, *pair) for pair in pairwise(rates)]
    return FilterBank(
        [lambda f: np.exp(-rates[0] * f**2 / 2), *bands], lambda_max=highest, tolerance=tolerance
    )


def _sampler(responses: Sequence[Wanted], lambda_max: float) -> Sampler:
    """Returns the responses as one function on [-1, 1], with a column for each."""
    functions = [_as_function(response) for response in responses]

    def gains(points: np.ndarray) -> np.ndarray:
        frequencies = (points + 1) * lambda_max / 2
        return np.stack([sample("response", function, frequencies) for function in functions], 1)

    return gains


def _expand(gains: Sampler, error: float) -> tuple[np.ndarray, float]:
    # A narrow peak can hide between the first points, so the series is checked on many more.
    points = np.cos(np.linspace(0, np.pi, _CHECKED_POINTS))
    for least in (64, _MOST_DEGREE):
        terms, left_out = chebyshev_series(gains, error, _MOST_DEGREE, least)
        if (off := max(left_out, abs(chebval(points, terms).T - gains(points)).max())) <= error:
            return terms, off
    raise ValueError(
        f"no polynomial of degree {_MOST_DEGREE} comes within {error:g} of the response; make it "
        "smooth, raise tolerance, or use design_filter for one with a jump."
    )


def _as_function(response: Wanted) -> Any:
    if isinstance(response, Filter):
        return partial(response.response, steps=response.steps)
    if isinstance(response, str):
        return NAMED[one_of("response, if not a function,", response, NAMED)]()
    return response
