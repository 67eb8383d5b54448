// Shares a sparse product evenly among a grid.
//
// A row's channels are cut into tiles of a few lanes, each lane holding one vector. A block owns a
// share of the entries, and cuts it into walks of equally many turns. In a turn, a group of lanes
// gathers up to kInFlight entries of one row. The block's groups take one walk each in a round, so
// that they work on nearby rows, whose neighbours the caches then hold.
//
// The work list says where each walk starts. It follows from the offsets alone, so a block makes
// its own, and nothing is kept between calls.
#pragma once

#include <cuda_runtime.h>

#include <algorithm>
#include <stdexcept>

#include "common/arguments.h"

namespace dfnets::cuda {

constexpr int kWarp = 32;
constexpr unsigned kWholeWarp = 0xffffffffu;
constexpr int kMostThreads = 384;  // two such blocks leave 80 registers a thread, and no spills
constexpr int kBlocksPerProcessor = 2;
constexpr int kMostLanes = 8;  // a cache line of 16-byte vectors
constexpr int kInFlight = 4;   // loads that are issued before the first is needed
constexpr int kRowCost = 2;    // in entries: about what a row's last turn leaves unused
constexpr int kMostWalks = 384;
constexpr int kFewestTurns = 12;           // of a walk, if there are several rounds
constexpr int64_t kCachedLines = 1 << 17;  // of the gathered signal, that an L2 cache can keep

DFNETS_SHARED int64_t divide_up(int64_t count, int64_t size) { return (count + size - 1) / size; }

template <typename Integer>
DFNETS_SHARED Integer smaller(Integer one, Integer other) {
  return one < other ? one : other;
}

// Checking indices on the host would stall the stream, so bad ones are only kept within bounds.
template <typename Integer>
DFNETS_SHARED Integer clamped(Integer value, Integer low, Integer high) {
  return value > high ? high : value < low ? low : value;
}

struct Geometry {
  int64_t share_cost;
  int vectors;  // in a row
  int tiles;
  int tiles_at_once;  // the grid has a block for each of these and each share
  int shares;
  int rounds;
  int lanes;
  int lane_bits;
  int groups;  // in a block
  int threads;
};

inline Geometry plan_geometry(const Csr& matrix, int64_t gathered_rows, int64_t vectors,
                              int threads, int most_blocks) {
  if (matrix.rows >= INT32_MAX || matrix.entries >> 33 || vectors >> 27) {
    throw std::invalid_argument("the matrix or the signal is too large for the CUDA kernel");
  }
  Geometry g{};
  g.vectors = static_cast<int>(vectors);
  g.threads = threads;
  while (1 << g.lane_bits < std::min(g.vectors, kMostLanes)) ++g.lane_bits;
  g.lanes = 1 << g.lane_bits;
  g.groups = threads / g.lanes;
  g.tiles = static_cast<int>(divide_up(vectors, g.lanes));

  const int64_t cached_tiles = kCachedLines / std::max<int64_t>(1, gathered_rows);
  const int64_t sweeps = divide_up(g.tiles, clamped<int64_t>(cached_tiles, 1, most_blocks));
  g.tiles_at_once = static_cast<int>(divide_up(g.tiles, sweeps));

  const int64_t cost = matrix.entries + kRowCost * matrix.rows;
  const int64_t turn_cost = kInFlight * g.groups;  // gives each group of a block one turn
  g.shares = static_cast<int>(
      clamped<int64_t>(divide_up(cost, turn_cost), 1, most_blocks / g.tiles_at_once));
  g.share_cost = divide_up(cost, g.shares);
  g.rounds = static_cast<int>(
      clamped<int64_t>(g.share_cost / (kFewestTurns * turn_cost), 1, kMostWalks / g.groups));
  return g;
}

__device__ __forceinline__ int64_t first_entry(const Csr& matrix, uint32_t row) {
  return clamped<int64_t>(matrix.offsets[row], 0, matrix.entries);
}

__device__ __forceinline__ int64_t cost_before(const Csr& matrix, uint32_t row) {
  return first_entry(matrix, row) + int64_t{kRowCost} * row;
}

// Where a walk or a share starts.
struct alignas(16) Place {
  int64_t entry;
  uint32_t row;
  int16_t first_walk;  // of those in this block that have entries of the row
  int16_t splits_row;  // whether earlier entries of the row are someone else's
};

// The first and the last share that have entries of a row.
struct Sharers {
  int first;
  int last;
};

struct WorkList {
  Place starts[kMostWalks + 1];  // of each walk, and the share's end
  Place ends[2];                 // of the share
  Sharers sharers[2];            // of the rows at those ends
};

struct TurnCounts {
  uint32_t before_thread[kMostThreads];
  uint32_t in_warp[kMostThreads / kWarp];
};

// Cuts rows [first, end) into a run for each thread of the block.
struct Runs {
  uint32_t first;
  uint32_t end;
  uint32_t length;

  __device__ __forceinline__ Runs(uint32_t first_row, uint32_t end_row)
      : first(first_row),
        end(end_row),
        length((end_row - first_row + blockDim.x - 1) / blockDim.x) {}

  __device__ __forceinline__ uint32_t start(uint32_t thread) const {
    return clamped(first + length * thread, first, end);
  }
};

// Where the share that starts at `cost` does, given that this is within rows [low, high).
__device__ __forceinline__ Place share_start(const Csr& matrix, const Geometry& geometry,
                                             int64_t cost, uint32_t low, uint32_t high) {
  while (high - low > 1) {
    const uint32_t middle = low + (high - low) / 2;
    (cost_before(matrix, middle) <= cost ? low : high) = middle;
  }
  const int64_t begin = first_entry(matrix, low), end = first_entry(matrix, high);
  const int64_t skipped = cost - cost_before(matrix, low);
  if (skipped <= 0) return {begin, low, 0, false};
  // Joining parts across blocks takes longer than a turn, so shorter rows stay whole.
  const bool splits = end - begin > kInFlight * geometry.groups && skipped < end - begin;
  return splits ? Place{begin + skipped, low, 0, true} : Place{end, high, 0, false};
}

__device__ __forceinline__ Sharers sharers_of(const Csr& matrix, const Geometry& geometry,
                                              uint32_t row) {
  const auto share_of = [&](int64_t entry) {
    const int64_t share = (entry + int64_t{kRowCost} * row) / geometry.share_cost;
    return static_cast<int>(clamped<int64_t>(share, 0, geometry.shares - 1));
  };
  return {share_of(first_entry(matrix, row)), share_of(first_entry(matrix, row + 1) - 1)};
}

// Shares are cut by cost, which needs only a search.
__device__ __forceinline__ void find_ends(const Csr& matrix, const Geometry& geometry, int share,
                                          WorkList& list) {
  const Runs runs(0, static_cast<uint32_t>(matrix.rows));
  const uint32_t low = runs.start(threadIdx.x), high = runs.start(threadIdx.x + 1);
  const int64_t low_cost = cost_before(matrix, low), high_cost = cost_before(matrix, high);
  if (threadIdx.x < 2) list.ends[threadIdx.x] = {matrix.entries, runs.end, 0, false};
  __syncthreads();  // the ends of a share that lies past the last row are written
#pragma unroll 1
  for (int side = 0; side < 2; ++side) {
    const int64_t cost = (share + side) * geometry.share_cost;
    if (cost < low_cost || cost >= high_cost) continue;
    const Place place = list.ends[side] = share_start(matrix, geometry, cost, low, high);
    if (place.splits_row) list.sharers[side] = sharers_of(matrix, geometry, place.row);
  }
  __syncthreads();  // the ends are written
}

// Fills the counts from each thread's own turns, and returns the block's total.
__device__ __forceinline__ uint32_t add_up_turns(uint32_t turns, TurnCounts& counts) {
  uint32_t before = 0;
  for (int distance = 1; distance < kWarp; distance *= 2) {
    const uint32_t others = __shfl_xor_sync(kWholeWarp, turns, distance);
    if (threadIdx.x & distance) before += others;
    turns += others;
  }
  const unsigned own_warp = threadIdx.x / kWarp;
  if (threadIdx.x % kWarp == 0) counts.in_warp[own_warp] = turns;
  __syncthreads();  // the warps' turns are written
  uint32_t total = 0;
  for (unsigned warp = 0; warp < blockDim.x / kWarp; ++warp) {
    if (warp == own_warp) before += total;
    total += counts.in_warp[warp];
  }
  counts.before_thread[threadIdx.x] = before;
  __syncthreads();  // and the threads'
  return total;
}

// Within a share, turns are counted exactly. All threads of the block call this together.
__device__ __forceinline__ void make_work_list(const Csr& matrix, const Geometry& geometry,
                                               int share, TurnCounts& counts, WorkList& list) {
  find_ends(matrix, geometry, share, list);
  const Place first = list.ends[0], last = list.ends[1];
  const auto rows = static_cast<uint32_t>(matrix.rows);
  const Runs runs(first.row, clamped<uint32_t>(last.row + last.splits_row, first.row, rows));
  const auto start_of = [&](uint32_t row) {
    return clamped(first_entry(matrix, row), first.entry, last.entry);
  };
  const auto turns_of = [&](uint32_t row) {
    const int64_t length = start_of(row + 1) - start_of(row);
    return static_cast<uint32_t>(length > kInFlight ? divide_up(length, kInFlight) : 1);
  };
  uint32_t turns = 0;
  for (uint32_t row = runs.start(threadIdx.x); row < runs.start(threadIdx.x + 1); ++row) {
    turns += turns_of(row);
  }
  const uint32_t total = add_up_turns(turns, counts);

  const uint32_t walks = geometry.rounds * geometry.groups;
  const uint32_t walk_turns = total > walks ? (total - 1) / walks + 1 : 1;
  const auto walk_of = [&](uint32_t turn) {
    return static_cast<int16_t>(clamped<uint32_t>(turn / walk_turns, 0, walks));
  };
  const auto start_at = [&](uint32_t turn) -> Place {
    if (turn >= total) {
      const uint32_t open_turns = last.splits_row ? turns_of(last.row) : 0;
      return {last.entry, last.row, walk_of(total - open_turns), last.splits_row};
    }
    uint32_t low = 0, high = blockDim.x;
    while (high - low > 1) {
      const uint32_t middle = (low + high) / 2;
      (counts.before_thread[middle] <= turn ? low : high) = middle;
    }
    uint32_t row = runs.start(low), within = turn - counts.before_thread[low];
    while (row + 1 < runs.end && within >= turns_of(row)) within -= turns_of(row++);
    const int64_t entry = start_of(row) + int64_t{kInFlight} * within;
    return {clamped<int64_t>(entry, 0, matrix.entries), row, walk_of(turn - within),
            entry > first_entry(matrix, row)};
  };
  for (uint32_t walk = threadIdx.x; walk <= walks; walk += blockDim.x) {
    list.starts[walk] = start_at(walk < walks ? walk * walk_turns : total);
  }
  __syncthreads();  // the list is written
}

}  // namespace dfnets::cuda
