"""Filters: what they are, how they are designed, and what they guarantee."""

from dfnets.filters._design import PoorFitWarning, authors_filter, design_filter, first_order_filter
from dfnets.filters._filter import Filter
from dfnets.filters._learnable import LearnableFilter
from dfnets.filters._responses import Response, band_pass, band_stop, heat, high_pass, low_pass
from dfnets.filters._solve import ConvergenceError, Solution, solve_filter
from dfnets.filters._streaming import StreamingFilter

__all__ = [
    "ConvergenceError",
    "Filter",
    "LearnableFilter",
    "PoorFitWarning",
    "Response",
    "Solution",
    "StreamingFilter",
    "authors_filter",
    "band_pass",
    "band_stop",
    "design_filter",
    "first_order_filter",
    "heat",
    "high_pass",
    "low_pass",
    "solve_filter",
]
