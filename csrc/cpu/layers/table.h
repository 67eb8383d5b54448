// The kernels of what layers do around the filter, as a table per instruction set. Arrays are
// contiguous float32. dfnets/ops/_kernel.py calls them, and answers for every size.
#pragma once

#include <cstdint>

namespace dfnets::cpu {

// One thread's part of a call.
struct Share {
  int64_t begin, end;  // its rows
  float* sums;         // zeros at first; the caller gets the total over the threads
  float* spare;        // working memory
};

// Of a tall matrix, so many rows are done at a time. dfnets/ops/_matmul.py has the number too.
constexpr int64_t kBlockRows = 96;

// The numbers are those of _CODES in dfnets/ops/_activation.py.
enum Activation : int { kLinear, kRelu, kGelu };

struct LayerKernels {
  void (*matmul)(Share, const float* left, int64_t depth, const float* right, int64_t width,
                 const float* start, int64_t start_stride, float* result);
  void (*transposed_matmul)(Share, const float* left, int64_t depth, const float* right,
                            int64_t width);
  void (*column_sums)(Share, const float* x, int64_t width, bool of_squares);
  void (*affine_gradients)(Share, const float* weight, int64_t width, const float* scale,
                           const float* shift, const float* upstream_sums, float* of_weight,
                           float* of_scale, float* of_shift);
  void (*column_moments)(Share, const int64_t* offsets, const int32_t* columns, const float* values,
                         int64_t count, const int64_t* key, double dropout, float* means,
                         float* variances);
  void (*scale_copies)(Share, const float* x, int64_t width, const float* scales, int64_t copies,
                       int64_t rows, float* result);
  void (*sum_copies)(Share, const float* x, int64_t width, const float* scales, int64_t copies,
                     int64_t rows, float* result);
  void (*activate)(Share, const float* x, const float* upstream, int64_t copies, int64_t size,
                   int activation, const int64_t* key, double dropout, int64_t first,
                   float* result);
  void (*activated_matmul)(Share, const float* x, int64_t copies, int64_t rows, int64_t depth,
                           int activation, const int64_t* key, double dropout, int64_t first,
                           const float* right, int64_t width, const float* start,
                           int64_t start_stride, float* result);
  void (*activated_matmul_gradients)(Share, const float* x, int64_t copies, int64_t rows,
                                     int64_t depth, int activation, const int64_t* key,
                                     double dropout, int64_t first, const float* transposed,
                                     int64_t width, const float* upstream, float* of_x);
  void (*layer_norm)(Share, const float* x, int64_t width, const float* weight, const float* bias,
                     float eps, float* result);
  void (*layer_norm_gradients)(Share, const float* x, int64_t width, const float* weight, float eps,
                               const float* upstream, float* of_x);
  void (*consistency)(Share, const float* logits, int64_t passes, int64_t nodes, int64_t classes,
                      float temperature, float confidence, float* gradient);
  void (*edge_softmax)(Share, const int64_t* offsets, const int32_t* columns, const float* ends,
                       int64_t heads, float slope, float* weights);
  void (*edge_softmax_gradients)(Share, const int64_t* offsets, const int32_t* columns,
                                 const float* ends, int64_t heads, float slope,
                                 const float* weights, const float* upstream, float* of_scores,
                                 float* of_ends);
  void (*spmm_heads)(Share, const int64_t* offsets, const int32_t* columns, const float* weights,
                     const float* x, int64_t heads, int64_t channels, float* result);
  void (*sddmm)(Share, const int64_t* offsets, const int32_t* columns, const float* by_row,
                const float* by_column, int64_t heads, int64_t channels, float* result);
};

extern const LayerKernels layers_portable, layers_avx2, layers_avx512, layers_neon;

}  // namespace dfnets::cpu
