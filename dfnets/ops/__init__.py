"""The fused recursion, its plain reference, and sparse feature products."""

from dfnets.ops._backends import available_instruction_sets, instruction_set, use_instruction_set
from dfnets.ops._filter import feedback_filter, feedback_filter_reference
from dfnets.ops._sparse_features import SparseFeatures

__all__ = [
    "SparseFeatures",
    "available_instruction_sets",
    "feedback_filter",
    "feedback_filter_reference",
    "instruction_set",
    "use_instruction_set",
]
