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

// Kernels with several heads take at most so many entries at a time, and need `spare` for
// kStages arrays of 16 values for each. HEADS_SPARE in dfnets/ops/_spmm.py is that much.
constexpr int64_t kMostEntries = 2048, kStages = 6, kStageSize = 16 * (kMostEntries + 9);

// The numbers are those of _CODES in dfnets/ops/_activation.py.
enum Activation : int { kLinear, kRelu, kGelu };

// The numbers are places in SCORES in dfnets/ops/_attention.py.
enum Score : int { kAdditive, kMixed, kDot };

// The arguments of `attention` there. The two ends have the channels of the values, or none for
// kAdditive. `edge_scores` and `factors` are in the order of the entries. Those, `vector` and `key`
// may be null.
struct Attention {
  const float *values, *by_row, *by_column, *vector, *edge_scores, *factors;
  const int64_t* key;
  int64_t heads, channels;
  int score;
  bool is_elu;
  float slope, scale;
  double dropout;
};

struct LayerKernels {
  void (*matmul)(Share, const float* left, int64_t depth, const float* right, int64_t width,
                 const float* start, int64_t start_stride, float* result);
  void (*transposed_matmul)(Share, const float* left, int64_t depth, const float* right,
                            int64_t width);
  void (*count_entries)(Share, const float* x, int64_t stride, int64_t depth);
  void (*skipping_matmul)(Share, const float* x, int64_t depth, const float* weight, int64_t width,
                          const float* bias, int64_t room, int32_t* counts, int32_t* columns,
                          float* values, float* result);
  void (*skipping_matmul_gradient)(Share, const float* x, int64_t depth, const float* upstream,
                                   int64_t width, int64_t room, const int32_t* counts,
                                   const int32_t* columns, const float* values);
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
  void (*attention)(Share, const int64_t* offsets, const int32_t* columns, Attention, float* result,
                    float* shifts);
  void (*attention_row_gradients)(Share, const int64_t* offsets, const int32_t* columns, Attention,
                                  const float* upstream, const float* shifts, float* records,
                                  float* of_by_row);
  void (*attention_column_gradients)(Share, const int64_t* offsets, const int32_t* rows, Attention,
                                     const float* upstream, const float* records, float* of_values,
                                     float* of_by_column, float* of_edge_scores);
  void (*spmm_max)(Share, const int64_t* offsets, const int32_t* columns, const float* weights,
                   const float* x, int64_t heads, int64_t channels, float sign, float* result);
  void (*spmm_max_row_gradients)(Share, const int64_t* offsets, const int32_t* columns,
                                 bool shares_ties, const float* weights, const float* x,
                                 int64_t heads, int64_t channels, int64_t first, int64_t count,
                                 float sign, const float* upstream, float* records,
                                 float* of_weights);
  void (*spmm_max_column_gradients)(Share, const int64_t* offsets, const int32_t* rows,
                                    bool shares_ties, const float* weights, const float* x,
                                    int64_t heads, int64_t channels, int64_t first, int64_t count,
                                    const int64_t* places, const float* records, float* of_x);
  void (*unsorted_sum)(Share, const int64_t* sources, const int64_t* targets, int64_t edges,
                       const float* weights, const int64_t* grouped, const float* x,
                       int64_t source_count, int64_t target_count, int64_t width, float* result);
  void (*spmm_heads)(Share, const int64_t* offsets, const int32_t* columns, const float* weights,
                     const float* x, int64_t heads, int64_t channels, float* result);
  void (*sddmm)(Share, const int64_t* offsets, const int32_t* columns, const float* by_row,
                const float* by_column, int64_t heads, int64_t channels, float* result);
};

extern const LayerKernels layers_portable, layers_avx2, layers_avx512, layers_neon;

}  // namespace dfnets::cpu
