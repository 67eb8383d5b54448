"""How much rounding can add to a filter's error, and so which precision keeps a promise."""

import warnings
from collections.abc import Callable

import numpy as np
import torch
from numpy.polynomial import Chebyshev, Polynomial
from numpy.polynomial.polynomial import polyval

from dfnets._dispatch import runs_natively
from dfnets.filters._polynomials import Series
from dfnets.graph import GraphOperator, Spectrum, once_for_each_operator

_LONG_ROW = 64  # from here on the CPU kernel's error no longer grows; see csrc/cpu/hop.h
MOST_SHARE = 0.7  # of a tolerance, that rounding may take before float64 is used


class PrecisionWarning(RuntimeWarning):
    """The result's dtype is too coarse for the tolerance that was asked for."""


def unit_of(dtype: torch.dtype) -> float:
    return torch.finfo(dtype).eps / 2


def rounding_error(polynomial: Series, operator: GraphOperator, dtype: torch.dtype) -> float:
    """Estimates the error of polynomial(L) @ x over |x|, when it is worked out in `dtype`.

    It takes the errors of all hops to point the same way.
    """
    spectrum = operator.spectrum
    size, slope = _size_and_slope(polynomial, spectrum)
    error = unit_of(dtype) * (size + hop_error(operator) * slope)
    if not operator.is_rounded or dtype == torch.float32:
        return error
    if spectrum.real and spectrum.radius:  # terms that cancel do so for the rounded matrix too
        domain = [-spectrum.radius, spectrum.radius]
        _, slope = _size_and_slope(polynomial.convert(kind=Chebyshev, domain=domain), spectrum)
    return error + 2 * unit_of(torch.float32) * slope


def hop_error(operator: GraphOperator) -> float:
    """Estimates one hop's error in units of rounding: an eighth for each entry of a row."""
    longest = _longest_row(operator)
    if operator.device.type == "cpu" and runs_natively("auto", operator.device):
        longest = min(longest, _LONG_ROW)
    return 1 + longest / 8


def precision_for(
    given: torch.dtype, tolerance: float, error_in: Callable[[torch.dtype], float], gain: float
) -> tuple[torch.dtype, float, float]:
    """Returns the dtype to filter in, what is left of `tolerance`, and what rounding adds.

    If no dtype suffices it warns, and leaves the whole tolerance.
    """
    of_result, narrow = unit_of(given) * gain, torch.promote_types(given, torch.float32)
    for dtype in (narrow, torch.float64):
        if (error := error_in(dtype) + of_result) <= MOST_SHARE * tolerance:
            return dtype, tolerance - error, error
    if error_in(narrow) < of_result:
        dtype, error = narrow, error_in(narrow) + of_result
    warn_of_rounding(given, error, tolerance)
    return dtype, tolerance, error


def _size_and_slope(polynomial: Series, spectrum: Spectrum) -> tuple[float, float]:
    """Bounds the sum of the terms, and how much a relative change in L can change it."""
    if isinstance(polynomial, Chebyshev) and spectrum.real:
        degrees = np.arange(len(polynomial.coef))
        beyond = np.arccosh(max(1.0, spectrum.radius / polynomial.domain[1]))
        sizes = np.abs(polynomial.coef) * np.cosh(beyond * degrees)
        return float(sizes.sum()), float(sizes @ degrees**2)
    if isinstance(polynomial, Chebyshev):
        polynomial = polynomial.convert(kind=Polynomial, domain=[-1, 1])
    sizes, radius = np.abs(polynomial.coef), spectrum.radius
    return float(polyval(radius, sizes)), float(polyval(radius, sizes * np.arange(len(sizes))))


def warn_of_rounding(dtype: torch.dtype, error: float, tolerance: float) -> None:
    warnings.warn(
        f"tolerance={tolerance:g} cannot be promised, since rounding may add {error:.1g} to a "
        f"{dtype} result; raise tolerance, or use a float64 signal and operator, or "
        "basis='chebyshev'.",
        PrecisionWarning,
        stacklevel=4,
    )


@once_for_each_operator
def _longest_row(operator: GraphOperator) -> int:
    lengths = operator.adjacency().offsets.diff(), operator.adjacency().column_offsets.diff()
    return int(torch.cat(lengths).max()) if operator.num_nodes else 0
