// Moves vectors between a caller's array, of any strides and precision, and registers.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include "cuda/rows.cuh"

namespace dfnets::cuda {

// Where a vector lies in a row: `count` channels of one batch. Any others are padding.
struct Channels {
  int64_t batch;
  int64_t first;
  int count;
};

template <int V>
__device__ __forceinline__ Channels channels_of(int64_t vector, int64_t channels) {
  const int64_t per_batch = (channels + V - 1) / V;
  const int64_t batch = vector < per_batch ? 0 : vector / per_batch;
  const int64_t first = (vector - batch * per_batch) * V;
  return {batch, first, channels - first < V ? static_cast<int>(channels - first) : V};
}

__device__ __forceinline__ int64_t offset_of(const Signal& signal, int64_t node,
                                             const Channels& at) {
  return at.batch * signal.batch_stride + node * signal.node_stride +
         at.first * signal.channel_stride;
}

// The address, if the channels can move as one vector; otherwise null.
template <typename T, int V>
__device__ __forceinline__ Vector<T, V>* whole(const Signal& signal, int64_t offset, int count) {
  if (signal.dtype > kFloat64 || signal.channel_stride != 1 || count != V) return nullptr;
  T* address = static_cast<T*>(signal.data) + offset;
  const bool aligned = reinterpret_cast<uintptr_t>(address) % sizeof(Vector<T, V>) == 0;
  return aligned ? reinterpret_cast<Vector<T, V>*>(address) : nullptr;
}

template <typename T, int V>
__device__ __forceinline__ Vector<T, V> load(const Signal& signal, int64_t node,
                                             const Channels& at) {
  int64_t offset = offset_of(signal, node, at);
  if (const auto* address = whole<T, V>(signal, offset, at.count)) return *address;
  Vector<T, V> value{};
#pragma unroll
  for (int i = 0; i < V; ++i, offset += signal.channel_stride) {
    if (i >= at.count) continue;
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
__device__ __forceinline__ void store(const Signal& signal, int64_t node, const Channels& at,
                                      const Vector<T, V>& value) {
  int64_t offset = offset_of(signal, node, at);
  if (auto* address = whole<T, V>(signal, offset, at.count)) {
    *address = value;
    return;
  }
#pragma unroll
  for (int i = 0; i < V; ++i, offset += signal.channel_stride) {
    if (i >= at.count) continue;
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
