// Compiled once per instruction set, under the same rules as cpu/kernels.cpp.
#include "cpu/layers/activated_matmul.h"
#include "cpu/layers/attention.h"
#include "cpu/layers/consistency.h"
#include "cpu/layers/copies.h"
#include "cpu/layers/matmul.h"
#include "cpu/layers/norms.h"
#include "cpu/layers/skipping_matmul.h"
#include "cpu/layers/spmm.h"
#include "cpu/layers/spmm_max.h"
#include "cpu/layers/unsorted_sum.h"

namespace dfnets::cpu {

const LayerKernels DFNETS_LAYERS = {matmul,
                                    transposed_matmul,
                                    count_entries,
                                    skipping_matmul,
                                    skipping_matmul_gradient,
                                    column_sums,
                                    affine_gradients,
                                    column_moments,
                                    scale_copies,
                                    sum_copies,
                                    activate,
                                    activated_matmul,
                                    activated_matmul_gradients,
                                    layer_norm,
                                    layer_norm_gradients,
                                    consistency,
                                    attention,
                                    attention_row_gradients,
                                    attention_column_gradients,
                                    spmm_max,
                                    spmm_max_row_gradients,
                                    spmm_max_column_gradients,
                                    unsorted_sum,
                                    spmm_heads,
                                    sddmm};

}  // namespace dfnets::cpu
