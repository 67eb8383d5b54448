// The row kernels, as a table per instruction set. They work on slabs: a power-of-two number of
// channels of every row.
#pragma once

#include "common/dropout.h"
#include "common/schedule.h"
#include "cpu/layers/table.h"

namespace dfnets::cpu {

constexpr int kWidthCount = 8;           // slabs of 1, 2, 4, ... 128 channels
constexpr int kLeastBfloat16Width = 16;  // a narrower row is less than a cache line anyway
constexpr int kWidest = 1 << (kWidthCount - 1);

// out[r] = scale * sum(values * gathered[columns]) + sum(factors[t] * added[t][r]), r < rows.
template <typename T>
struct Hop {
  const int64_t* offsets;
  const int32_t* columns;
  const T* values;
  bool averages;  // in float32, takes 1 / (the row's length) for the values; needs `scale`
  int64_t rows;
  const T* gathered;  // null for no product
  int64_t gathered_stride;
  int64_t prefetch_limit;  // entries below this one have a later entry worth prefetching
  const T* scale;          // null for 1
  int added_count;
  const T* added[kMostAdded];
  const T* factors[kMostAdded];
  bool per_channel;  // if not, every channel of `scale` and of each factor is the same
  bool stream;       // `out` is aligned, and will have left the cache before it is read
  T* out;
  int64_t out_stride;
};

constexpr int kPrefetchEntries = 40;

// The rows order[0 .. rows) of a caller's array, of which the slab covers `channels` channels.
template <typename T>
struct NodeRows {
  T* data;
  int64_t node_stride;
  int64_t channel_stride;
  const int32_t* order;
  int64_t rows;
  int channels;
  const int64_t* offsets;  // if given, each row is multiplied by the root of its length,
  bool divides;            // or divided by it
  bool stream;             // as in a hop; the slab then covers whole cache lines of each row
};

template <typename T>
struct SlabKernels {
  void (*hop)(const Hop<T>&);
  void (*pack)(const NodeRows<T>& from, T* slab);
  void (*unpack)(const T* slab, const T* shift, const NodeRows<T>& to);
  void (*accumulate)(const T* slab, T weight, int64_t rows, T* total);
  void (*dot)(const T* left, const T* right, int64_t rows, T* per_channel);
};

template <typename T>
struct TypedKernels {
  int widest;  // the widest slab whose accumulators fit in registers
  SlabKernels<T> by_log2_width[kWidthCount];
  // Copies the entries of some rows that dropout keeps. It may write 16 entries past their end.
  void (*keep)(const DropoutMask&, const Csr&, int64_t first_row, int64_t rows,
               int64_t* kept_offsets, int32_t* kept_columns, T* kept_values);
};

struct Kernels {
  TypedKernels<float> float32;
  TypedKernels<double> float64;
  SlabKernels<float> bfloat16_by_log2_width[kWidthCount];  // on slabs that are stored as bfloat16
  bool (*all_below)(const int32_t* indices, int64_t count, uint32_t limit);
  bool (*ascending)(const int64_t* offsets, int64_t count);
  const LayerKernels* layers;
};

extern const Kernels kernels_portable, kernels_avx2, kernels_avx512, kernels_neon;

}  // namespace dfnets::cpu
