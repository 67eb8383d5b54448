"""How much rounding can add to a filter's error, and so which precision keeps a promise."""

import warnings

import numpy as np
import torch
from numpy.polynomial import Chebyshev, Polynomial

from dfnets._dispatch import runs_natively
from dfnets.filters._polynomials import Series
from dfnets.graph import GraphOperator, once_for_each_operator

_LONG_ROW = 64  # from here on the CPU kernel's error no longer grows; see csrc/cpu/hop.h
MOST_SHARE = 0.7  # of a tolerance, that rounding may take before float64 is used


class PrecisionWarning(RuntimeWarning):
    """The result's dtype is too coarse for the tolerance that was asked for."""


def unit_of(dtype: torch.dtype) -> float:
    return torch.finfo(dtype).eps / 2


def amplification(polynomial: Series, operator: GraphOperator) -> float:
    """The error of polynomial(L) @ x over |x|, in units of rounding.

    It takes each hop to be off by an eighth of a unit for each entry of the longest row, as sums
    of equal terms are, and the errors of all hops to point the same way.
    """
    longest, spectrum = _longest_row(operator), operator.spectrum
    if operator.device.type == "cpu" and runs_natively("auto", operator.device):
        longest = min(longest, _LONG_ROW)
    hop, degrees = 1 + longest / 8, np.arange(len(polynomial.coef))
    if isinstance(polynomial, Chebyshev) and spectrum.real:
        beyond = np.arccosh(max(1.0, spectrum.radius / polynomial.domain[1]))
        return float(np.abs(polynomial.coef) @ ((1 + hop * degrees**2) * np.cosh(beyond * degrees)))
    if isinstance(polynomial, Chebyshev):
        polynomial = polynomial.convert(kind=Polynomial, domain=[-1, 1])
    sizes = np.abs(polynomial.coef) * (1 + hop * degrees[: len(polynomial.coef)])
    return float(Polynomial(sizes)(spectrum.radius))


def precision_for(
    given: torch.dtype, tolerance: float, amplified: float, gain: float
) -> tuple[torch.dtype, float]:
    """The dtype to filter in, and what rounding leaves of `tolerance`. Warns if none suffices."""
    for dtype in (torch.promote_types(given, torch.float32), torch.float64):
        if unit_of(dtype) * amplified + unit_of(given) * gain <= MOST_SHARE * tolerance:
            return dtype, tolerance - unit_of(dtype) * amplified - unit_of(given) * gain
    if unit_of(torch.float32) * amplified < unit_of(given) * gain:
        dtype = torch.float32
    warn_of_rounding(given, unit_of(dtype) * amplified + unit_of(given) * gain, tolerance)
    return dtype, tolerance


def warn_of_rounding(dtype: torch.dtype, error: float, tolerance: float) -> None:
    warnings.warn(
        f"tolerance={tolerance:g} cannot be promised, since rounding in {dtype} may add "
        f"{error:.1g}; raise tolerance, or use a wider dtype or basis='chebyshev'.",
        PrecisionWarning,
        stacklevel=4,
    )


@once_for_each_operator
def _longest_row(operator: GraphOperator) -> int:
    lengths = operator.adjacency().offsets.diff(), operator.adjacency().column_offsets.diff()
    return int(torch.cat(lengths).max()) if operator.num_nodes else 0
