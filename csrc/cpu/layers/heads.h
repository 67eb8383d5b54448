// A few heads of one node's channels, in registers, and the blocks of a sparse matrix.
#pragma once

#include "cpu/layers/floats.h"
#include "cpu/memory.h"

namespace dfnets::cpu {
namespace {

// Lanes are numbered through `a` and then `b`. With constant numbers this is a shuffle.
DFNETS_INLINE Floats pick(Floats a, Floats b, Ints lanes) {
#ifdef __clang__
  Floats picked = {};
  DFNETS_UNROLL
  for (int i = 0; i < kLanes; ++i)
    picked[i] = lanes[i] < kLanes ? a[lanes[i]] : b[lanes[i] - kLanes];
  return picked;
#else
  return __builtin_shuffle(a, b, lanes);
#endif
}

// The sums of neighbouring lanes, of `a` and then of `b`.
DFNETS_INLINE Floats sum_pairs(Floats a, Floats b) {
  return pick(a, b, 2 * lane_numbers()) + pick(a, b, 2 * lane_numbers() + 1);
}

// The heads lie in `Parts` parts of `Depth` registers each. A part is one head, padded with zeros,
// or, if `Span` is below kLanes, several heads of exactly `Span` channels. If they are `Full`, no
// register has padding, and loads need no masks.
template <int Span, int Parts, int Depth, bool Full>
class Heads {
 public:
  static constexpr int kMost = Parts * (kLanes / Span), kRegisters = Parts * Depth;

  DFNETS_INLINE Heads(int64_t count, int64_t channels) : width_(count * channels) {
    each([&](int r) DFNETS_LAMBDA {
      const int64_t part = r / Depth, size = Span < kLanes ? kLanes : channels;
      const int64_t start = part * size + r % Depth * kLanes,
                    end = least(width_, (part + 1) * size);
      starts_[r] = start < end ? start : 0;
      lanes_[r] = start < end ? end - start : 0;
    });
  }

  template <typename Step>
  static DFNETS_INLINE void each(Step step) {
    DFNETS_UNROLL
    for (int r = 0; r < kRegisters; ++r) step(r);
  }

  DFNETS_INLINE int64_t width() const { return width_; }

  DFNETS_INLINE Floats read(const float* from, int r) const {
    return Full ? load(from + r * kLanes, kLanes) : load(from + starts_[r], lanes_[r]);
  }

  DFNETS_INLINE void write(float* to, int r, Floats value) const {
    Full ? store(to + r * kLanes, value, kLanes) : store(to + starts_[r], value, lanes_[r]);
  }

  DFNETS_INLINE void prefetch(const float* from) const {
    each([&](int r) DFNETS_LAMBDA {
      if (r * kLanes % 16 == 0) __builtin_prefetch(from + (Full ? r * kLanes : starts_[r]));
    });
    __builtin_prefetch(from + (Full ? kRegisters * kLanes : width_) - 1);
  }

  // Adds up the registers' terms to one register, of which each head has an equal run of lanes.
  template <typename Term>
  static DFNETS_INLINE Floats merge(Term term) {
    Floats parts[4] = {};
    each([&](int r) DFNETS_LAMBDA {
      parts[r / Depth] = r % Depth ? parts[r / Depth] + term(r) : term(r);
    });
    if (Parts == 4) return sum_pairs(sum_pairs(parts[0], parts[1]), sum_pairs(parts[2], parts[3]));
    return Parts == 2 ? sum_pairs(parts[0], parts[1]) : parts[0];
  }

  // Gives each channel of register r the value of its head. A whole register may be read.
  static DFNETS_INLINE Floats spread(const float* by_head, int r) {
    if (Span == kLanes) return all(by_head[r / Depth]);
    const Floats loaded = load(by_head, kLanes);
    return pick(loaded, loaded, lane_numbers() / Span + r * (kLanes / Span));
  }

 private:
  int64_t width_, starts_[kRegisters], lanes_[kRegisters];
};

// Some whole rows of a sparse matrix, or some entries of one row.
struct Block {
  const int64_t* offsets;
  const int32_t* columns;
  int64_t first_row, end_row;
  int64_t begin, end;  // its entries
  int64_t last;        // no entry after this one is looked at

  DFNETS_INLINE int64_t size() const { return end - begin; }
  DFNETS_INLINE bool continues_a_row() const { return begin > offsets[first_row]; }

  // The column whose values should be on their way while entry e is worked on.
  DFNETS_INLINE int64_t column_ahead(int64_t e) const { return columns[least(e + 24, last)]; }

  // Calls step(row, its first entry here, the end of those).
  template <typename Step>
  DFNETS_INLINE void each_row(Step step) const {
    for (int64_t row = first_row, from = begin; row < end_row; ++row) {
      const int64_t to = least(offsets[row + 1], end);
      step(row, from, to);
      from = to;
    }
  }
};

// A block is walked several times, so its rows should stay in cache. Only a single row has more
// than kMostEntries.
template <typename Walk>
DFNETS_INLINE void in_blocks(Share share, const int64_t* offsets, const int32_t* columns,
                             Walk walk) {
  constexpr int64_t kEnoughEntries = 128;
  for (int64_t row = share.begin, end; row < share.end; row = end) {
    for (end = row + 1; end < share.end && offsets[end] - offsets[row] < kEnoughEntries; ++end) {
      if (offsets[end + 1] - offsets[row] > kMostEntries) break;
    }
    walk(Block{offsets, columns, row, end, offsets[row], offsets[end], offsets[share.end] - 1});
  }
}

// Faulting in a result's small pages would take longer than computing it.
DFNETS_INLINE void prepare(Share share, float* result, int64_t width) {
  if (!result) return;
  prefer_huge_pages(result + share.begin * width,
                    (share.end - share.begin) * width * sizeof(float));
}

}  // namespace
}  // namespace dfnets::cpu
