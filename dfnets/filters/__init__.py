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
    "design_filter",
    "Filter",
    "first_order_filter",
    "polynomial_filter",
    "FilterBank",
    "wavelet_frame",
    "inpaint",
    "pagerank",
    "LearnableFilter",
    "StreamingFilter",
    "solve_filter",
    "Solution",
    "low_pass",
    "high_pass",
    "band_pass",
    "band_stop",
    "heat",
    "authors_filter",
    "Response",
    "Method",
    "ConvergenceError",
    "PoorFitWarning",
    "PrecisionWarning",
    "UnreachableError",
]
