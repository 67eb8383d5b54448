// Moves vectors between a caller's array, of any strides and precision, and registers.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include "cuda/rows.cuh"

namespace dfnets::cuda {

// Where a vector lies in a row: `count` channels of one batch. Any others are padding.
struct Channels {
  int batch;
  int first;
  int count;
};

template <int V>
__device__ __forceinline__ Channels channels_of(int vector, int64_t all_channels) {
  const auto channels = static_cast<int>(all_channels);  // plan_geometry has bounded them
  const int per_batch = (channels + V - 1) / V;
  const int batch = vector / per_batch;
  const int first = (vector - batch * per_batch) * V;
  return {batch, first, channels - first < V ? channels - first : V};
}

// A lane's channels in one signal.
struct alignas(16) Column {
  int64_t offset;  // in the first node's row
  int count;
  int is_whole;  // whether, in every row, they can move as one vector
};

template <typename T, int V>
__device__ __forceinline__ Column column_of(const Signal& signal, const Channels& at) {
  const int64_t offset = at.batch * signal.batch_stride + at.first * signal.channel_stride;
  const bool is_dense = signal.dtype <= kFloat64 && signal.channel_stride == 1 && at.count == V;
  const uintptr_t address = reinterpret_cast<uintptr_t>(signal.data) + offset * sizeof(T);
  const bool is_aligned = address % sizeof(Vector<T, V>) == 0 && signal.node_stride % V == 0;
  return {offset, at.count, is_dense && is_aligned};
}

template <typename T, int V>
__device__ __forceinline__ Vector<T, V> load(const Signal& signal, uint32_t node,
                                             const Column& column) {
  int64_t offset = column.offset + node * signal.node_stride;
  if (column.is_whole) {
    return *reinterpret_cast<const Vector<T, V>*>(static_cast<const T*>(signal.data) + offset);
  }
  Vector<T, V> value{};
#pragma unroll
  for (int i = 0; i < V; ++i, offset += signal.channel_stride) {
    if (i >= column.count) continue;
    if (signal.dtype == kFloat16) {
      value.at[i] = __half2float(static_cast<const __half*>(signal.data)[offset]);
    } else if (signal.dtype == kBFloat16) {
      value.at[i] = __bfloat162float(static_cast<const __nv_bfloat16*>(signal.data)[offset]);
    } else {
      value.at[i] = static_cast<const T*>(signal.data)[offset];
    }
  }
  return value;
}

template <typename T, int V>
__device__ __forceinline__ void store(const Signal& signal, uint32_t node, const Column& column,
                                      const Vector<T, V>& value) {
  int64_t offset = column.offset + node * signal.node_stride;
  if (column.is_whole) {
    *reinterpret_cast<Vector<T, V>*>(static_cast<T*>(signal.data) + offset) = value;
    return;
  }
#pragma unroll
  for (int i = 0; i < V; ++i, offset += signal.channel_stride) {
    if (i >= column.count) continue;
    const auto single = static_cast<float>(value.at[i]);
    if (signal.dtype == kFloat16) {
      static_cast<__half*>(signal.data)[offset] = __float2half_rn(single);
    } else if (signal.dtype == kBFloat16) {
      static_cast<__nv_bfloat16*>(signal.data)[offset] = __float2bfloat16_rn(single);
    } else {
      static_cast<T*>(signal.data)[offset] = value.at[i];
    }
  }
}

}  // namespace dfnets::cuda
