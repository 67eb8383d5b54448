// One sparse product, as a block sees it. A row that work.h has split is summed in parts, which
// are added in a fixed order, so results repeat.
#pragma once

#include <cuda_runtime.h>

#include <cmath>

#include "cuda/work.h"

namespace dfnets::cuda {

#ifdef __CUDACC__
// The host shim has its own, since a static variable there would be shared by all blocks.
template <typename Memory>
__device__ __forceinline__ Memory& block_memory() {
  __shared__ alignas(Memory) unsigned char bytes[sizeof(Memory)];
  return *reinterpret_cast<Memory*>(bytes);
}
#endif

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

// What every kernel is launched with. The two arrays are for rows that several blocks share.
struct Grid {
  Geometry geometry;
  void* parts;         // vectors, [blocks, 2, lanes]: of a row begun earlier, and of one begun here
  unsigned* arrivals;  // [blocks, lanes], by the block where the row begins
  int64_t first_phase;
  int64_t end_phase;
};

template <typename T, int V>
struct RowMemory {
  WorkList work;
  // Each thread's part of a row that it ends but did not begin, and of one that it leaves open.
  Vector<T, V> heads[kMostThreads];
  Vector<T, V> tails[kMostThreads];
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

// The first thing in a launch. Products can run from phase 1 on.
__device__ __forceinline__ void prepare_block(const Csr& matrix, const Grid& grid, WorkList& work) {
  const Geometry& geometry = grid.geometry;
  if (grid.first_phase == 0 && static_cast<int>(threadIdx.x) < geometry.lanes) {
    grid.arrivals[blockIdx.x * geometry.lanes + threadIdx.x] = 0;
  }
  make_work_list(matrix, geometry, blockIdx.x % geometry.shares, work, [](auto step) {
    step(threadIdx.x);
    __syncthreads();
  });
}

// The block's first `lanes` threads get the sum over its threads of the same lane.
template <typename T, int V>
__device__ __forceinline__ Vector<T, V> block_sum(Vector<T, V> value, int lanes,
                                                  RowMemory<T, V>& memory) {
  const int thread = threadIdx.x;
  for (int distance = lanes; distance < kWarp; distance *= 2) {
    for (int i = 0; i < V; ++i) value.at[i] += __shfl_xor_sync(0xffffffffu, value.at[i], distance);
  }
  memory.heads[thread] = value;  // no other thread reads these in a product
  __syncthreads();               // all partial sums are written
  if (thread < lanes) {
    for (unsigned other = thread + kWarp; other < blockDim.x; other += kWarp) {
      value.add(1, memory.heads[other]);
    }
  }
  return value;
}

// The rows that a product reads: this lane's vector of row c is first[c * stride].
template <typename T, int V>
struct Gathered {
  const Vector<T, V>* first;  // null for no product
  uint32_t stride;
  uint32_t rows;
};

// Calls end_row(row, sum) for each row that ends on the walk, and returns the sum of what is left.
template <typename T, int V, typename Keep, typename EndRow>
__device__ __forceinline__ Vector<T, V> gather(const Csr& matrix, const Gathered<T, V>& dense,
                                               Walk walk, Keep keep, EndRow end_row) {
  // The columns are read one turn ahead, so that no gather waits for one.
  uint32_t columns[kInFlight];
  const auto read_columns = [&] {
    const int32_t* next = matrix.columns + (walk.first + walk.entry);
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) columns[i] = walk.entry + i < walk.entries ? next[i] : 0;
  };
  read_columns();
  Vector<T, V> total{};
#pragma unroll 1
  while (walk.goes_on()) {
    const T* values = static_cast<const T*>(matrix.values) + (walk.first + walk.entry);
    const int count = walk.take();
    T weights[kInFlight];
    Vector<T, V> loaded[kInFlight] = {};
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      const bool counts = i < count && keep(walk.row, columns[i]);
      const bool reads = counts && columns[i] < dense.rows;
      weights[i] = counts ? static_cast<T>(NAN) : 0;
      if (reads) loaded[i] = dense.first[uint64_t{columns[i]} * dense.stride];
      if (reads) weights[i] = values[i];
    }
    read_columns();
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) total.add(weights[i], loaded[i]);
    if (walk.has_ended_row()) {
      end_row(walk.row, total);
      total = {};
      walk.next_row(matrix);
    }
  }
  return total;
}

// Hands in a block's part of a row that several share. The last to do so gets the row's sum, and
// the share in which the row begins; the others get kNone. Nobody waits.
template <typename T, int V>
__device__ __forceinline__ int hand_in(const Csr& matrix, const Grid& grid, int share, uint32_t row,
                                       Vector<T, V>& sum) {
  const Geometry& geometry = grid.geometry;
  const auto share_of = [&](int64_t entry) {
    const int64_t cost = entry + int64_t{kRowCost} * row;
    return static_cast<int>(clamped(cost / geometry.share_cost, 0, geometry.shares - 1));
  };
  const int first = share_of(first_entry(matrix, row));
  const int last = share_of(first_entry(matrix, row + 1) - 1);
  const int lane = threadIdx.x & (geometry.lanes - 1), tile_start = blockIdx.x - share;
  const auto part = [&](int of) -> Vector<T, V>& {
    const int index = (2 * (tile_start + of) + (of == first)) * geometry.lanes + lane;
    return static_cast<Vector<T, V>*>(grid.parts)[index];
  };
  part(share) = sum;
  __threadfence();  // the part is written before it is counted
  const auto others = static_cast<unsigned>(last - first);
  // The count wraps to zero, ready for the next pass.
  if (atomicInc(grid.arrivals + (tile_start + first) * geometry.lanes + lane, others) != others) {
    return kNone;
  }
  __threadfence();  // and counted before it is read
  sum = {};
  for (int of = first; of <= last; ++of) sum.add(1, part(of));
  return first;
}

// Calls finish(row, sum, shared_from) once for each row, in a lane that holds its sum. Which block
// that is in is fixed, unless several share the row: `shared_from` is then the first of their
// shares, and otherwise kNone. All threads of the block must call this together, and wait for one
// another before the next call.
template <typename T, int V, typename Keep, typename Finish>
__device__ __forceinline__ void for_each_row(const Csr& matrix, const Gathered<T, V>& dense,
                                             const Grid& grid, const Unit& unit,
                                             RowMemory<T, V>& memory, Keep keep, Finish finish) {
  const Geometry& geometry = grid.geometry;
  const int thread = threadIdx.x, lanes = geometry.lanes, groups = geometry.groups;
  const int group = thread / lanes;
  if (!dense.first) {
    for (uint32_t row = unit.share * groups + group; row < matrix.rows && unit.active;
         row += geometry.shares * groups) {
      finish(row, Vector<T, V>{}, kNone);
    }
    return;
  }
  const Place* starts = memory.work.starts;
  const auto end_row = [&](uint32_t row, const Vector<T, V>& sum) {
    if (starts[group].splits_row && starts[group].row == row) {
      memory.heads[thread] = sum;
    } else if (unit.active) {
      finish(row, sum, kNone);
    }
  };
  const Walk walk(matrix, starts[group], starts[group + 1]);
  memory.tails[thread] = gather(matrix, dense, walk, keep, end_row);
  __syncthreads();  // the tails are written

  // The group that ends a split row adds it up. The first also stands in for the next block's.
  for (int ender = group; ender <= groups && unit.active; ender += groups) {
    const uint32_t row = starts[ender].row;
    const bool is_open = ender == groups;
    if (!starts[ender].splits_row || (!is_open && starts[ender + 1].row <= row)) continue;
    Vector<T, V> sum = is_open ? Vector<T, V>{} : memory.heads[thread];
    for (int next = ender; next > 0 && starts[next].row == row; --next) {
      sum.add(1, memory.tails[(next - 1) * lanes + (thread & (lanes - 1))]);
    }
    const bool is_shared = is_open || (starts[0].splits_row && starts[0].row == row);
    const int shared_from = is_shared ? hand_in(matrix, grid, unit.share, row, sum) : kNone;
    if (!is_shared || shared_from != kNone) finish(row, sum, shared_from);
  }
}

}  // namespace dfnets::cuda
