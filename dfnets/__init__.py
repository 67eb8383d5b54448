"""Feedback-looped graph filters and spectral networks for PyTorch, on one fused kernel."""

from dfnets.graph import GraphOperator, laplacian
from dfnets.ops import SparseFeatures, feedback_filter, feedback_filter_reference

__version__ = "0.1.0"

__all__ = [
    "GraphOperator",
    "SparseFeatures",
    "feedback_filter",
    "feedback_filter_reference",
    "laplacian",
]
