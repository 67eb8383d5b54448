// One sparse product, as a block sees it. A row that work.cuh has split is summed in parts, which
// are added in a fixed order, so results repeat.
//
// What a kernel does with the product is given by a `Rows` object:
//   keeps(row, column)              says whether an entry counts
//   read_ahead(row, is_needed)      starts the loads that the row's end needs, and returns them
//   value(sum, ahead)               is the row's value, from the part of its sum that ends it
//   scaled(sum)                     is what any other part adds to that value
//   finish(row, value, ahead)       is called once for each row that lies within one block
//   finish_shared(row, value, first_share)   likewise for the others, in any of their blocks
#pragma once

#include <cuda_runtime.h>

#include <cmath>
#include <type_traits>

#include "cuda/work.cuh"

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

  __device__ __forceinline__ void add(const Vector& other) {
    for (int i = 0; i < V; ++i) at[i] += other.at[i];
  }
  __device__ __forceinline__ void add(T factor, const Vector& other) {
    for (int i = 0; i < V; ++i) at[i] += factor * other.at[i];
  }
  __device__ __forceinline__ void add(const Vector& factors, const Vector& other) {
    for (int i = 0; i < V; ++i) at[i] += factors.at[i] * other.at[i];
  }
  // That of the thread whose number differs in this bit. The whole warp calls it together.
  __device__ __forceinline__ Vector across(int distance) const {
    Vector other;
    for (int i = 0; i < V; ++i) other.at[i] = __shfl_xor_sync(kWholeWarp, at[i], distance);
    return other;
  }
};

// What every kernel is launched with. The two arrays are for rows that several blocks share.
struct Grid {
  Geometry geometry;
  // Vectors, [tiles, shares, 2, lanes]: of a row begun earlier, and of one begun here.
  void* parts;
  unsigned* arrivals;  // [tiles, shares, lanes], by the share where the row begins
  int64_t first_phase;
  int64_t end_phase;
};

template <typename T, int V>
struct RowMemory {
  WorkList work;
  // Each thread's part of a row that it ends but did not begin, and of one that it leaves open.
  Vector<T, V> heads[kMostThreads];
  union {
    Vector<T, V> tails[kMostThreads];
    TurnCounts counts;  // only while the work list is made
  };
  Vector<T, V> carried[2][kMostLanes];  // of the row that an even or an odd round left open
};

__device__ __forceinline__ int own_lane(const Geometry& geometry) {
  return threadIdx.x & (geometry.lanes - 1);
}
__device__ __forceinline__ int own_group(const Geometry& geometry) {
  return threadIdx.x >> geometry.lane_bits;
}
// Blocks lie in a grid of [tiles_at_once, shares].
__device__ __forceinline__ int own_share(const Geometry& geometry) {
  return blockIdx.x % geometry.shares;
}
__device__ __forceinline__ int first_tile(const Geometry& geometry) {
  return blockIdx.x / geometry.shares;
}

// A block's work in one tile.
struct Unit {
  int tile;
  int share;

  __device__ __forceinline__ int vector(const Geometry& geometry) const {
    return tile * geometry.lanes + own_lane(geometry);
  }
  // The last tile may have lanes past the end of the row.
  __device__ __forceinline__ bool is_active(const Geometry& geometry) const {
    return vector(geometry) < geometry.vectors;
  }
  // This lane's place in an array of [tiles, shares, lanes], for any share.
  __device__ __forceinline__ int64_t place(const Geometry& geometry, int of_share) const {
    return (int64_t{tile} * geometry.shares + of_share) * geometry.lanes + own_lane(geometry);
  }
};

// The first thing in a launch. Products can run from phase 1 on.
template <typename T, int V>
__device__ __forceinline__ void prepare_block(const Csr& matrix, const Grid& grid,
                                              RowMemory<T, V>& memory) {
  const Geometry& geometry = grid.geometry;
  Unit unit{first_tile(geometry), own_share(geometry)};
  if (grid.first_phase == 0 && own_group(geometry) == 0) {
    for (; unit.tile < geometry.tiles; unit.tile += geometry.tiles_at_once) {
      grid.arrivals[unit.place(geometry, unit.share)] = 0;
    }
  }
  make_work_list(matrix, geometry, unit.share, memory.counts, memory.work);
}

// The block's first `lanes` threads get the sum over its threads of the same lane.
template <typename T, int V>
__device__ __forceinline__ Vector<T, V> block_sum(Vector<T, V> value, int lanes,
                                                  RowMemory<T, V>& memory) {
  const int thread = threadIdx.x;
  for (int distance = lanes; distance < kWarp; distance *= 2) value.add(value.across(distance));
  memory.heads[thread] = value;  // no other thread reads these in a product
  __syncthreads();               // all partial sums are written
  if (thread < lanes) {
    for (unsigned other = thread + kWarp; other < blockDim.x; other += kWarp) {
      value.add(memory.heads[other]);
    }
  }
  return value;
}

// A lane's vector of a row, given that of the first row. A stride in bytes makes this one
// instruction.
template <typename Item>
__device__ __forceinline__ Item& in_row(Item* first, uint32_t row, uint32_t stride) {
  __builtin_assume(__isGlobal(first));  // also if it was itself read from shared memory
  using Byte = std::conditional_t<std::is_const_v<Item>, const char, char>;
  return *reinterpret_cast<Item*>(reinterpret_cast<Byte*>(first) + uint64_t{row} * stride);
}

// The rows that a product reads.
template <typename T, int V>
struct Gathered {
  const Vector<T, V>* first;  // null for no product
  uint32_t stride;
  uint32_t rows;
};

// Takes one walk. It finishes the rows that lie within it, puts its part of one that it only ends
// in `head`, and returns its part of the one that it leaves open.
template <typename T, int V, typename Rows>
__device__ __forceinline__ Vector<T, V> walk(const Csr& matrix, const Gathered<T, V>& dense,
                                             const Place from, const Place to, const Rows& rows,
                                             Vector<T, V>& head) {
  // Entries are counted back from the walk's end, so that 32 bits hold them.
  auto remaining = static_cast<uint32_t>(clamped<int64_t>(to.entry - from.entry, 0, INT32_MAX));
  const auto walk_end = static_cast<uint32_t>(to.entry);
  int64_t entry = from.entry;
  uint32_t row = from.row, row_end = 0, columns[kInFlight];
  const auto read_columns = [&] {
    const int32_t* next = matrix.columns + entry;
#pragma unroll
    for (unsigned i = 0; i < kInFlight; ++i) columns[i] = i < remaining ? next[i] : 0;
  };
  if (row < to.row) row_end = static_cast<uint32_t>(matrix.offsets[row + 1]);
  read_columns();

  bool is_head = from.splits_row;
  Vector<T, V> sum{};
  // No load of a turn depends on another, so that a turn waits for memory only once.
#pragma unroll 1
  while (row < to.row || remaining > 0) {
    const uint32_t of_later_rows = row < to.row ? smaller(walk_end - row_end, remaining) : 0;
    const uint32_t left = remaining - of_later_rows;
    const bool ends_row = left <= kInFlight && row < to.row;
    if (ends_row && row + 1 < to.row) row_end = static_cast<uint32_t>(matrix.offsets[row + 2]);
    const auto ahead = rows.read_ahead(row, ends_row);

    uint32_t highest = 0;
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) highest = columns[i] > highest ? columns[i] : highest;
    const bool is_sound = highest < dense.rows;
    const uint32_t count = is_sound ? left : 0;
    const T* values = static_cast<const T*>(matrix.values) + entry;
    T weights[kInFlight] = {is_sound ? 0 : static_cast<T>(NAN)};
    Vector<T, V> gathered[kInFlight] = {};
#pragma unroll
    for (unsigned i = 0; i < kInFlight; ++i) {
      const bool counts = i < count && rows.keeps(row, columns[i]);
      if (counts) gathered[i] = in_row(dense.first, columns[i], dense.stride);
      if (counts) weights[i] = values[i];
    }
    const uint32_t taken = smaller<uint32_t>(left, kInFlight);
    entry += taken;
    remaining -= taken;
    read_columns();

#pragma unroll
    for (int i = 0; i < kInFlight; ++i) sum.add(weights[i], gathered[i]);
    if (ends_row) {
      const Vector<T, V> value = rows.value(sum, ahead);
      if (is_head) {
        head = value;
      } else {
        rows.finish(row, value, ahead);
      }
      is_head = false;
      sum = {};
      ++row;
    }
  }
  return rows.scaled(sum);
}

// The tails of a row's walks are added as in a Fenwick tree: a group holds the sum over the longest
// run of groups that ends with it, lies within the row and the warp, and is aligned to its length,
// a power of two. This gives that length for the group before `end`.
__device__ __forceinline__ int run_length(const Geometry& geometry, int first, int end) {
  int length = 1;
  while (length * geometry.lanes < kWarp && !(end & length) && 2 * length <= end - first) {
    length *= 2;
  }
  return length;
}

// Hands in a block's part of a row that several share. The last to do so gets the row's value in
// the place of its part, and true. Nobody waits.
template <typename T, int V>
__device__ __forceinline__ bool hand_in(const Grid& grid, const Unit& unit, const Sharers sharers,
                                        Vector<T, V>& value) {
  const auto part = [&](int share) -> Vector<T, V>& {
    const int64_t index = 2 * unit.place(grid.geometry, share) + (share == sharers.first);
    return static_cast<Vector<T, V>*>(grid.parts)[index];
  };
  part(unit.share) = value;
  __threadfence();  // the part is written before it is counted
  const auto others = static_cast<unsigned>(sharers.last - sharers.first);
  // The count wraps to zero, ready for the next pass.
  if (atomicInc(grid.arrivals + unit.place(grid.geometry, sharers.first), others) != others) {
    return false;
  }
  __threadfence();  // and counted before it is read
  value = {};
#pragma unroll 4
  for (int share = sharers.first; share <= sharers.last; ++share) value.add(part(share));
  return true;
}

// Adds up the row that is split where a round's walk `ender` starts. That walk ends the row or, if
// it is the first of the next round, only stands for the rest of it.
template <typename T, int V, typename Rows>
__device__ __forceinline__ void join(const Grid& grid, const Unit& unit, int round, int ender,
                                     RowMemory<T, V>& memory, const Rows& rows) {
  const Geometry& geometry = grid.geometry;
  const int lane = own_lane(geometry), round_start = round * geometry.groups;
  const Place place = memory.work.starts[round_start + ender];
  const bool is_open = ender == geometry.groups;
  if (!place.splits_row) return;
  if (!is_open && memory.work.starts[round_start + ender + 1].row <= place.row) return;

  Vector<T, V> value = is_open ? Vector<T, V>{} : memory.heads[threadIdx.x];
  const bool is_carried = place.first_walk < round_start;
  const int first = is_carried ? 0 : place.first_walk - round_start;
  for (int end = ender; end > first; end -= run_length(geometry, first, end)) {
    value.add(memory.tails[(end - 1) * geometry.lanes + lane]);
  }
  if (is_carried) value.add(memory.carried[(round - 1) & 1][lane]);

  const Place& share_start = memory.work.ends[0];
  if (is_open && round + 1 < geometry.rounds) {
    memory.carried[round & 1][lane] = value;
  } else if (is_open || (share_start.splits_row && share_start.row == place.row)) {
    const Sharers sharers = memory.work.sharers[is_open];
    if (hand_in(grid, unit, sharers, value)) rows.finish_shared(place.row, value, sharers.first);
  } else {
    rows.finish(place.row, value, rows.read_ahead(place.row, true));
  }
}

// Runs one unit of a product. All threads of the block call this together.
template <typename T, int V, typename Rows>
__device__ __forceinline__ void for_each_row(const Csr& matrix, const Gathered<T, V>& dense,
                                             const Grid& grid, const Unit& unit,
                                             RowMemory<T, V>& memory, const Rows& rows) {
  const Geometry& geometry = grid.geometry;
  const int group = own_group(geometry);
  const bool is_active = unit.is_active(geometry);
  if (!dense.first) {
    const uint32_t step = geometry.shares * geometry.groups;
    for (uint32_t row = unit.share * geometry.groups + group; row < matrix.rows && is_active;
         row += step) {
      const auto ahead = rows.read_ahead(row, true);
      rows.finish(row, rows.value({}, ahead), ahead);
    }
    return;
  }
#pragma unroll 1
  for (int round = 0; round < geometry.rounds; ++round) {
    const int round_start = round * geometry.groups;
    const Place* starts = memory.work.starts + round_start + group;
    Vector<T, V> tail{};
    if (is_active)
      tail = walk(matrix, dense, starts[0], starts[1], rows, memory.heads[threadIdx.x]);

    const int first = starts[1].first_walk > round_start ? starts[1].first_walk - round_start : 0;
    const int run = run_length(geometry, first, group + 1) * geometry.lanes;
    for (int distance = geometry.lanes; distance < kWarp; distance *= 2) {
      const Vector<T, V> earlier = tail.across(distance);
      if (distance < run) tail.add(earlier);
    }
    memory.tails[threadIdx.x] = tail;
    __syncthreads();  // the tails are written

    // The first group also stands in for the next round's.
    for (int ender = group; ender <= geometry.groups && is_active; ender += geometry.groups) {
      join(grid, unit, round, ender, memory, rows);
    }
    __syncthreads();  // and read
  }
}

}  // namespace dfnets::cuda
