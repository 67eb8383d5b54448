"""Feedback-looped graph filters and spectral networks for PyTorch, on one fused kernel."""

from dfnets import filters, nn, ops
from dfnets.filters import Filter, design_filter, solve_filter
from dfnets.graph import GraphOperator, laplacian
from dfnets.ops import SparseFeatures, feedback_filter, feedback_filter_reference

__version__ = "0.1.0"

__all__ = [
    "Filter",
    "GraphOperator",
    "SparseFeatures",
    "design_filter",
    "feedback_filter",
    "feedback_filter_reference",
    "filters",
    "laplacian",
    "nn",
    "ops",
    "solve_filter",
]
