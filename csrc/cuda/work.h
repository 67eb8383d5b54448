// Shares a sparse product evenly among a grid. This header needs no CUDA toolkit, so that
// benchmarks/balance.cpp can replay it.
//
// A row's channels are cut into tiles of a few lanes, each lane holding one vector. A block owns
// one tile of a share of the entries, and deals them out to its groups of lanes. In each turn a
// group gathers up to kInFlight entries of one row. The work list says where each group starts. It
// follows from the offsets alone, so a block makes its own, and nothing is kept between calls.
#pragma once

#include <algorithm>
#include <stdexcept>

#include "common/arguments.h"

namespace dfnets::cuda {

constexpr int kWarp = 32;
constexpr int kMostThreads = 384;  // two such blocks leave 80 registers a thread, and no spills
constexpr int kMostLanes = 8;      // a cache line of 16-byte vectors
constexpr int kInFlight = 4;       // loads that are issued before the first is needed
constexpr int kRowCost = 2;        // in entries: about what a row's last turn leaves unused

DFNETS_SHARED int64_t divide_up(int64_t count, int64_t size) { return (count + size - 1) / size; }

// Checking indices on the host would stall the stream, so bad ones are only kept within bounds.
DFNETS_SHARED int64_t clamped(int64_t value, int64_t low, int64_t high) {
  return value > high ? high : value < low ? low : value;
}

struct Geometry {
  int64_t vectors;  // in a row
  int64_t tiles;
  int64_t share_cost;
  int lanes;
  int groups;  // in a block
  int shares;
  int blocks;
  int threads;
};

inline Geometry plan_geometry(const Csr& matrix, int64_t vectors, int threads, int most_blocks) {
  if (matrix.rows >= INT32_MAX || matrix.entries >> 34 || vectors >> 28) {
    throw std::invalid_argument("the matrix or the signal is too large for the CUDA kernel");
  }
  Geometry g{vectors, 0, 0, 1, 0, 0, 0, threads};
  while (g.lanes < vectors && g.lanes < kMostLanes) g.lanes *= 2;
  g.groups = threads / g.lanes;
  g.tiles = divide_up(vectors, g.lanes);
  const int64_t cost = matrix.entries + kRowCost * matrix.rows;
  const int64_t useful = divide_up(cost, kInFlight * g.groups);  // gives each group a turn
  g.shares = static_cast<int>(std::max<int64_t>(1, std::min(most_blocks / g.tiles, useful)));
  g.share_cost = divide_up(cost, g.shares);
  g.blocks = static_cast<int>(std::min<int64_t>(most_blocks, g.tiles * g.shares));
  return g;
}

DFNETS_SHARED int64_t first_entry(const Csr& matrix, int64_t row) {
  return clamped(matrix.offsets[row], 0, matrix.entries);
}

DFNETS_SHARED int64_t cost_before(const Csr& matrix, int64_t row) {
  return first_entry(matrix, row) + kRowCost * row;
}

// Where a group's or a block's work starts.
struct Place {
  int64_t entry;
  uint32_t row;
  bool splits_row;  // earlier entries of the row are someone else's
};

// Where the share that starts at `cost` does, given that this is within rows [low, high).
DFNETS_SHARED Place share_start(const Csr& matrix, const Geometry& geometry, int64_t cost,
                                uint32_t low, uint32_t high) {
  while (high - low > 1) {
    const uint32_t middle = low + (high - low) / 2;
    (cost_before(matrix, middle) <= cost ? low : high) = middle;
  }
  const int64_t begin = first_entry(matrix, low), end = first_entry(matrix, high);
  const int64_t skipped = cost - cost_before(matrix, low);
  if (skipped <= 0) return {begin, low, false};
  // Joining parts across blocks takes about as long as a turn, so shorter rows stay whole.
  const bool splits = end - begin > kInFlight * geometry.groups && skipped < end - begin;
  return splits ? Place{begin + skipped, low, true} : Place{end, high, false};
}

struct WorkList {
  Place starts[kMostThreads + 1];  // of each group, and the block's end
  // For making it: the share's two ends, and the turns in each thread's and each warp's rows.
  Place ends[2];
  uint32_t thread_turns[kMostThreads];
  int64_t warp_turns[kMostThreads / kWarp];
};

// Shares are cut by cost, which needs only a search. Within one, turns are counted exactly.
// `each(step)` calls step(thread) for every thread of the block, and then waits for them all.
template <typename Each>
DFNETS_SHARED void make_work_list(const Csr& matrix, const Geometry& geometry, int share,
                                  WorkList& list, Each each) {
  const auto rows = static_cast<uint32_t>(matrix.rows);
  const auto cut = [&](uint32_t first, uint32_t end, int thread) {
    const uint32_t step = (end - first + geometry.threads - 1) / geometry.threads;
    return static_cast<uint32_t>(clamped(first + int64_t{step} * thread, first, end));
  };
  each([&](int thread) {
    if (thread < 2) list.ends[thread] = {matrix.entries, rows, false};
  });
  each([&](int thread) {
    const uint32_t low = cut(0, rows, thread), high = cut(0, rows, thread + 1);
    for (int side = 0; side < 2; ++side) {
      const int64_t cost = (share + side) * geometry.share_cost;
      if (cost_before(matrix, low) <= cost && cost < cost_before(matrix, high)) {
        list.ends[side] = share_start(matrix, geometry, cost, low, high);
      }
    }
  });

  const Place first = list.ends[0], last = list.ends[1];
  const auto end = static_cast<uint32_t>(clamped(last.row + last.splits_row, first.row, rows));
  const auto start_of = [&](uint32_t row) {
    return clamped(first_entry(matrix, row), first.entry, last.entry);
  };
  const auto turns_of = [&](uint32_t row) {
    const int64_t length = start_of(row + 1) - start_of(row);
    return static_cast<uint32_t>(length > kInFlight ? divide_up(length, kInFlight) : 1);
  };
  each([&](int thread) {
    uint32_t turns = 0, row = cut(first.row, end, thread);
    for (const uint32_t stop = cut(first.row, end, thread + 1); row < stop; ++row) {
      turns += turns_of(row);
    }
    list.thread_turns[thread] = turns;
  });
  each([&](int warp) {
    if (warp * kWarp >= geometry.threads) return;
    int64_t turns = 0;
    for (int i = 0; i < kWarp; ++i) turns += list.thread_turns[warp * kWarp + i];
    list.warp_turns[warp] = turns;
  });
  each([&](int group) {
    if (group >= geometry.groups) return;
    int64_t total = 0;
    for (int warp = 0; warp * kWarp < geometry.threads; ++warp) total += list.warp_turns[warp];
    if (group == 0) list.starts[geometry.groups] = last;
    list.starts[group] = last;
    int64_t turn = divide_up(total, geometry.groups) * group;
    if (turn >= total) return;
    int warp = 0;
    while (turn >= list.warp_turns[warp]) turn -= list.warp_turns[warp++];
    int thread = warp * kWarp;
    while (turn >= list.thread_turns[thread]) turn -= list.thread_turns[thread++];
    uint32_t row = cut(first.row, end, thread);
    while (row + 1 < end && turn >= turns_of(row)) turn -= turns_of(row++);
    const int64_t entry = clamped(start_of(row) + kInFlight * turn, 0, matrix.entries);
    list.starts[group] = {entry, row, entry > first_entry(matrix, row)};
  });
}

// A group's way from its start to the next one's. Entries are counted from its first.
struct Walk {
  int64_t first;
  int entries;
  int entry = 0;
  int row_end = 0;
  uint32_t row;
  uint32_t last_row;

  DFNETS_SHARED Walk(const Csr& matrix, const Place& from, const Place& to)
      : first(from.entry),
        entries(static_cast<int>(clamped(to.entry - from.entry, 0, INT32_MAX - kInFlight))),
        row(from.row),
        last_row(to.row) {
    find_row_end(matrix);
  }

  DFNETS_SHARED bool goes_on() const { return row < last_row || entry < entries; }

  // Passes the entries of one turn, and returns their number.
  DFNETS_SHARED int take() {
    const int count = row_end - entry < kInFlight ? row_end - entry : kInFlight;
    entry += count;
    return count;
  }

  DFNETS_SHARED bool has_ended_row() const { return entry == row_end && row < last_row; }

  DFNETS_SHARED void next_row(const Csr& matrix) {
    ++row;
    find_row_end(matrix);
  }

  DFNETS_SHARED void find_row_end(const Csr& matrix) {
    const int64_t end = row < last_row ? first_entry(matrix, row + 1) - first : entries;
    row_end = static_cast<int>(clamped(end, entry, entries));
  }
};

}  // namespace dfnets::cuda
