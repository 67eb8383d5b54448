"""Feedback-looped graph filters and spectral networks for PyTorch, on one fused kernel."""

from dfnets import _migrations, filters, nn, ops  # noqa: F401  (_migrations serves pickles)
from dfnets.filters import Filter, design_filter, solve_filter
from dfnets.graph import GraphOperator, gcn_operator, laplacian
from dfnets.ops import SparseFeatures, feedback_filter, feedback_filter_reference, sparsify
from dfnets.pyg import accelerate, acceleration_report, undo_acceleration
from dfnets.recommend import Recommender

__version__ = "0.4.0"

__all__ = [
    "Filter",
    "GraphOperator",
    "Recommender",
    "SparseFeatures",
    "accelerate",
    "acceleration_report",
    "design_filter",
    "feedback_filter",
    "feedback_filter_reference",
    "filters",
    "gcn_operator",
    "laplacian",
    "nn",
    "ops",
    "solve_filter",
    "sparsify",
    "undo_acceleration",
]
