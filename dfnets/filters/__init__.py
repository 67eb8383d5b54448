"""Filters: what they are, how they are designed, and what they guarantee."""

from dfnets.filters._bank import FilterBank, polynomial_filter, wavelet_frame
from dfnets.filters._coefficients import FixedCoefficients, LearnableFilter
from dfnets.filters._density import spectral_density
from dfnets.filters._design import (
    PoorFitWarning,
    authors_filter,
    design_filter,
    filter_from_settings,
    first_order_filter,
)
from dfnets.filters._filter import Filter
from dfnets.filters._inpainting import UnreachableError, inpaint
from dfnets.filters._inputs import check_centring
from dfnets.filters._pagerank import pagerank
from dfnets.filters._responses import (
    NAMED,
    Response,
    band_pass,
    band_stop,
    heat,
    high_pass,
    low_pass,
)
from dfnets.filters._rounding import PrecisionWarning
from dfnets.filters._solve import ConvergenceError, Method, Solution, solve_filter
from dfnets.filters._streaming import StreamingFilter

__all__ = [
    "ConvergenceError",
    "Filter",
    "FilterBank",
    "LearnableFilter",
    "Method",
    "PoorFitWarning",
    "PrecisionWarning",
    "Response",
    "Solution",
    "StreamingFilter",
    "UnreachableError",
    "authors_filter",
    "band_pass",
    "band_stop",
    "design_filter",
    "first_order_filter",
    "heat",
    "high_pass",
    "inpaint",
    "low_pass",
    "pagerank",
    "polynomial_filter",
    "solve_filter",
    "wavelet_frame",
]
