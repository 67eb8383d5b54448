"""The fused recursion, its plain reference, and sparse feature products."""

from dfnets.ops._backends import (
    Backend,
    available_instruction_sets,
    instruction_set,
    runs_natively,
    use_instruction_set,
)
from dfnets.ops._edge_product import edge_product, pattern_of
from dfnets.ops._exchange import all_rows, partition_like, sum_over_ranks
from dfnets.ops._filter import (
    BASES,
    Basis,
    Coefficients,
    check_operator,
    check_signal,
    check_signals,
    coefficient_table,
    feedback_filter,
    feedback_filter_reference,
)
from dfnets.ops._product import draw_key, sparse_product
from dfnets.ops._sparse_features import SparseFeatures

__all__ = [
    "Backend",
    "Basis",
    "Coefficients",
    "SparseFeatures",
    "available_instruction_sets",
    "feedback_filter",
    "feedback_filter_reference",
    "instruction_set",
    "use_instruction_set",
]
