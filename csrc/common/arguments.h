// What Python hands to a backend: addresses and sizes, never torch types.
#pragma once

#include <cstdint>

#ifdef __CUDACC__
#define DFNETS_SHARED __host__ __device__ inline
#else
#define DFNETS_SHARED inline
#endif

namespace dfnets {

constexpr int kNone = -1;

// The numbers are those of DTYPE_CODES in dfnets/ops/_kernel.py.
enum DType : int { kFloat32, kFloat64, kFloat16, kBFloat16 };

constexpr int byte_size(int dtype) { return dtype == kFloat64 ? 8 : dtype == kFloat32 ? 4 : 2; }

struct Csr {
  const int64_t* offsets;  // [rows + 1]
  const int32_t* columns;  // [entries]
  const void* values;      // [entries], float32 or float64
  int64_t rows;
  int64_t entries;
};

// A [batch, node, channel] view with strides in elements. `data` is null where it is absent.
struct Signal {
  void* data;
  int dtype;
  int64_t batch_stride;
  int64_t node_stride;
  int64_t channel_stride;
};

// Contiguous [count] or, per channel, [count, channels].
struct Coefficients {
  const void* data;
  int count;
  bool per_channel;
};

enum Input : int { kX, kState, kUpstream, kInputCount };
// A backward call writes the gradient of x to kResult.
enum Output : int { kResult, kStateGradient, kOutputCount };

// A forward call, or a backward one if inputs[kUpstream] is given (`matrix` is then the transpose).
struct FilterCall {
  Csr matrix;
  const int32_t* order;  // row and column i of `matrix` stand for node order[i]
  int dtype;             // of the arithmetic, the matrix and the coefficients
  int64_t batches;
  int64_t channels;
  int64_t steps;
  double chebyshev_scale;  // coefficient j multiplies T_j(scale * matrix), or matrix^j if this is 0
  Coefficients feedback;
  Coefficients feedforward;
  Signal inputs[kInputCount];
  Signal outputs[kOutputCount];
  void* coefficient_gradient;  // [feedback.count + feedforward.count, channels], or null
};

// result = dropout(matrix) @ dense, both contiguous.
struct SpmmCall {
  Csr matrix;
  int dtype;
  const void* dense;  // [dense_rows, channels]
  int64_t dense_rows;
  int64_t channels;
  void* result;        // [matrix.rows, channels]
  const int64_t* key;  // three random words that fix the dropout mask, or null for no dropout
  double dropout;
  bool transposed;  // draws the mask of the matrix that this one is the transpose of
};

}  // namespace dfnets
