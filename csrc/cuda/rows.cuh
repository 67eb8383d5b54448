// One sparse product, as a block sees it. A row's columns are cut into tiles of a few lanes, each
// lane holding one vector; a block owns one tile of a share of the rows. A short row is summed by
// one group of lanes, a long one by its warp and a hub by the block, always in the same order.
#pragma once

#include <cuda_runtime.h>

#include <cmath>

#include "common/arguments.h"

namespace dfnets::cuda {

constexpr int kWarp = 32;
constexpr unsigned kWholeWarp = 0xffffffffu;
constexpr int kMostThreads = 384;  // two such blocks leave 80 registers a thread, and no spills
constexpr int kMostLanes = 8;      // a cache line of 16-byte vectors
constexpr int kLongRow = 32;
constexpr int kHubRow = 512;

#ifdef __CUDACC__
// The host shim has its own, since a static variable there would be shared by all blocks.
template <typename Memory>
__device__ __forceinline__ Memory& block_memory() {
  __shared__ alignas(Memory) unsigned char bytes[sizeof(Memory)];
  return *reinterpret_cast<Memory*>(bytes);
}
#endif

struct Geometry {
  int64_t vectors;  // in a row
  int64_t tiles;
  int lanes;
  int shares;
  int blocks;
  int threads;
};

template <typename T, int V>
struct alignas(sizeof(T) * V) Vector {
  T at[V];

  __device__ __forceinline__ void add(T factor, const Vector& other) {
    for (int i = 0; i < V; ++i) at[i] += factor * other.at[i];
  }
  __device__ __forceinline__ void add(const Vector& factors, const Vector& other) {
    for (int i = 0; i < V; ++i) at[i] += factors.at[i] * other.at[i];
  }
};

template <typename T, int V>
struct RowMemory {
  Vector<T, V> partial[kMostThreads / kWarp][kMostLanes];
  unsigned hubs[kMostThreads / kWarp];
};

// A thread's place in the work of its block.
struct Unit {
  int64_t vector;  // lanes past the end of the row repeat its last vector, and are not `active`
  int share;
  bool active;
};

template <typename Work>
__device__ __forceinline__ void for_each_unit(const Geometry& geometry, Work work) {
  for (int64_t unit = blockIdx.x; unit < geometry.tiles * geometry.shares; unit += gridDim.x) {
    const int64_t tile = geometry.shares == 1 ? unit : blockIdx.x / geometry.shares;
    const int64_t vector = tile * geometry.lanes + (threadIdx.x & (geometry.lanes - 1));
    const bool active = vector < geometry.vectors;
    work(Unit{active ? vector : geometry.vectors - 1,
              static_cast<int>(blockIdx.x % geometry.shares), active});
  }
}

// Every thread gets the sum over the warp's threads of the same lane.
template <typename T, int V>
__device__ __forceinline__ Vector<T, V> warp_sum(Vector<T, V> value, int lanes) {
  for (int distance = lanes; distance < kWarp; distance *= 2) {
    for (int i = 0; i < V; ++i) value.at[i] += __shfl_xor_sync(kWholeWarp, value.at[i], distance);
  }
  return value;
}

// The block's first `lanes` threads get the sum over its threads of the same lane.
template <typename T, int V>
__device__ __forceinline__ Vector<T, V> block_sum(Vector<T, V> value, int lanes,
                                                  RowMemory<T, V>& memory) {
  const int thread = threadIdx.x;
  value = warp_sum(value, lanes);
  if (thread % kWarp < lanes) memory.partial[thread / kWarp][thread % kWarp] = value;
  __syncthreads();  // all partial sums are written
  if (thread < lanes) {
    for (unsigned warp = 1; warp < blockDim.x / kWarp; ++warp)
      value.add(1, memory.partial[warp][thread]);
  }
  __syncthreads();  // and read
  return value;
}

struct Span {
  int64_t begin;
  int size;
};

// Checking indices on the host would stall the stream, so bad ones are only kept within bounds.
__device__ __forceinline__ Span span_of(const Csr& matrix, int64_t row) {
  const int64_t begin = matrix.offsets[row], end = matrix.offsets[row + 1];
  const bool valid = begin >= 0 && begin <= end && end <= matrix.entries &&
                     end - begin < INT32_MAX - 4 * kMostThreads;
  return valid ? Span{begin, static_cast<int>(end - begin)} : Span{0, 0};
}

// The rows that a product reads: this lane's vector of row c is first[c * stride].
template <typename T, int V>
struct Gathered {
  const Vector<T, V>* first;  // null for no product
  int64_t stride;
  uint32_t rows;
};

template <typename T, int V, typename Keep>
__device__ __forceinline__ Vector<T, V> gather(const Csr& matrix, const Gathered<T, V>& dense,
                                               Keep keep, uint32_t row, Span span, int start,
                                               int step) {
  constexpr int kInFlight = 4;  // loads that are issued before the first is needed
  const int32_t* columns = matrix.columns + span.begin;
  const T* values = static_cast<const T*>(matrix.values) + span.begin;
  Vector<T, V> total{};
#pragma unroll 1
  for (int first = start; first < span.size; first += kInFlight * step) {
    T weights[kInFlight] = {};
    Vector<T, V> loaded[kInFlight] = {};
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      const int entry = first + i * step;
      if (entry >= span.size) continue;
      const auto column = static_cast<uint32_t>(columns[entry]);
      if (!keep(row, column)) continue;
      weights[i] = column < dense.rows ? values[entry] : static_cast<T>(NAN);
      if (column < dense.rows) loaded[i] = dense.first[column * dense.stride];
    }
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) total.add(weights[i], loaded[i]);
  }
  return total;
}

template <typename T, int V, typename Keep, typename Finish>
__device__ __forceinline__ void sum_hubs(const Csr& matrix, const Gathered<T, V>& dense,
                                         const Geometry& geometry, const Unit& unit,
                                         RowMemory<T, V>& memory, Keep keep, Finish finish) {
  const int thread = threadIdx.x, threads = blockDim.x, lanes = geometry.lanes;
  // Neighbouring rows go to different blocks, since hubs are often stored together.
  for (uint32_t first = unit.share; first < matrix.rows; first += geometry.shares * threads) {
    const uint32_t mine = first + thread * geometry.shares;
    const bool is_hub = mine < matrix.rows && span_of(matrix, mine).size > kHubRow;
    const unsigned found = __ballot_sync(kWholeWarp, is_hub);
    if (thread % kWarp == 0) memory.hubs[thread / kWarp] = found;
    if (!__syncthreads_or(is_hub)) continue;
    for (int warp = 0; warp < threads / kWarp; ++warp) {
      for (unsigned left = memory.hubs[warp]; left; left &= left - 1) {
        const auto row =
            static_cast<uint32_t>(first + (warp * kWarp + __ffs(left) - 1) * geometry.shares);
        const auto part =
            gather(matrix, dense, keep, row, span_of(matrix, row), thread / lanes, threads / lanes);
        const auto total = block_sum(part, lanes, memory);
        if (thread < lanes && unit.active) finish(row, total);
      }
    }
    __syncthreads();  // the flags are read
  }
}

// Calls finish(row, sum) once for each row of the unit, in the lane that holds the sum. All threads
// of the block must call this together.
template <typename T, int V, typename Keep, typename Finish>
__device__ __forceinline__ void for_each_row(const Csr& matrix, const Gathered<T, V>& dense,
                                             const Geometry& geometry, const Unit& unit,
                                             RowMemory<T, V>& memory, Keep keep, Finish finish) {
  if (dense.first) sum_hubs(matrix, dense, geometry, unit, memory, keep, finish);

  const int lanes = geometry.lanes, groups = kWarp / lanes, group = threadIdx.x % kWarp / lanes;
  const int warps = geometry.shares * (blockDim.x / kWarp);
  int place = threadIdx.x / kWarp * geometry.shares + unit.share;
  const auto rows = static_cast<uint32_t>(matrix.rows);
  for (uint32_t round = 0; round < rows; round += warps * groups) {
    const uint32_t first = round + place * groups, row = first + group;
    // Rows are stored by length within windows; moving on keeps a warp from drawing all the
    // longest.
    place = (place + 37) % warps;
    const bool exists = row < rows;
    const Span span = exists && dense.first ? span_of(matrix, row) : Span{0, 0};
    const bool is_hub = span.size > kHubRow, is_long = span.size > kLongRow;
    auto total = gather(matrix, dense, keep, row, is_long ? Span{0, 0} : span, 0, 1);
    const bool leads = (threadIdx.x & (lanes - 1)) == 0;
    for (unsigned left = __ballot_sync(kWholeWarp, leads && is_long && !is_hub); left;
         left &= left - 1) {
      const int owner = (__ffs(left) - 1) / lanes;
      const auto part =
          gather(matrix, dense, keep, first + owner, span_of(matrix, first + owner), group, groups);
      const auto shared = warp_sum(part, lanes);
      if (group == owner) total = shared;
    }
    if (exists && !is_hub && unit.active) finish(row, total);
  }
}

}  // namespace dfnets::cuda
