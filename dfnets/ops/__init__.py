"""The fused recursion, its plain reference, and sparse feature products."""

from dfnets.ops._activation import Activation, activate, activate_and_project
from dfnets.ops._attention import edge_softmax, head_product
from dfnets.ops._backends import (
    Backend,
    available_instruction_sets,
    instruction_set,
    plain_torch,
    runs_natively,
    use_instruction_set,
)
from dfnets.ops._bank import analysis, synthesis
from dfnets.ops._disagreement import disagreement
from dfnets.ops._edge_product import Pattern, pattern_around, pattern_of
from dfnets.ops._exchange import all_rows, partition_like, sum_over_ranks
from dfnets.ops._filter import (
    BASES,
    Basis,
    check_operator,
    check_signal,
    check_signals,
    feedback_filter,
    feedback_filter_reference,
    select,
)
from dfnets.ops._launch import AllocationWatcher, can_skip_dispatcher
from dfnets.ops._learned import on_nodes
from dfnets.ops._linked import fixed_product, linked_product
from dfnets.ops._norms import column_lengths, layer_norm
from dfnets.ops._product import draw_key, sparse_product
from dfnets.ops._projection import Block, project, project_rows
from dfnets.ops._recursion import library
from dfnets.ops._sparse_features import SparseFeatures
from dfnets.ops._tables import Coefficients, coefficient_table

__all__ = [
    "Backend",
    "Basis",
    "Coefficients",
    "SparseFeatures",
    "available_instruction_sets",
    "feedback_filter",
    "feedback_filter_reference",
    "instruction_set",
    "plain_torch",
    "use_instruction_set",
]
