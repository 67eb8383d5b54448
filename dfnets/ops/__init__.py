"""The fused recursion, its plain reference, and sparse feature products."""

from dfnets._dispatch import (
    AllocationWatcher,
    Backend,
    fault_of,
    plain_torch,
    runs_natively,
    use_backend,
)
from dfnets._native import available_instruction_sets, instruction_set, use_instruction_set
from dfnets.ops._activation import DroppedFeatures, activate, activated_matmul
from dfnets.ops._arguments import (
    Coefficients,
    check_operator,
    check_signal,
    check_signals,
    coefficient_table,
)
from dfnets.ops._attention import attention
from dfnets.ops._bank import analysis, synthesis
from dfnets.ops._consistency import consistency
from dfnets.ops._distributed import all_rows, partition_like, rows_on_first_rank, sum_over_ranks
from dfnets.ops._dropout import dropout
from dfnets.ops._feedback_filter import (
    BASES,
    Basis,
    feedback_filter,
    feedback_filter_reference,
)
from dfnets.ops._kernel import Op
from dfnets.ops._matmul import matmul, matmul_if_quicker
from dfnets.ops._norms import column_lengths, layer_norm
from dfnets.ops._self_check import TOLERANCES, kernel_error
from dfnets.ops._skipping_matmul import entries_if_few, is_finite, skipping_matmul_if_quicker
from dfnets.ops._sparse_features import Block, SparseFeatures, project, select, select_rows
from dfnets.ops._sparsify import as_block, as_sparsified, densify, is_sparsified, sparsify
from dfnets.ops._spmm import draw_key, launch_spmm, sddmm, spmm
from dfnets.ops._spmm_max import spmm_max
from dfnets.ops._unsorted_sum import gather_rows, unsorted_sum

__all__ = [
    "feedback_filter",
    "sparsify",
    "SparseFeatures",
    "feedback_filter_reference",
    "plain_torch",
    "instruction_set",
    "available_instruction_sets",
    "use_instruction_set",
    "Backend",
    "Basis",
    "Coefficients",
]
