// The product of a dense array that is mostly zeros, and a weight. Each row is read once, to list
// its entries that are not zero, and only those are multiplied.
#pragma once

#include "cpu/layers/floats.h"

namespace dfnets::cpu {
namespace {

// A bit for each lane that is not zero, which includes NaN.
DFNETS_INLINE uint64_t nonzero_lanes(Floats x) {
#if defined(__AVX512F__)
  return _mm512_cmp_ps_mask(x, Floats{}, _CMP_NEQ_UQ);
#elif defined(__AVX2__)
  return static_cast<uint32_t>(_mm256_movemask_ps(_mm256_cmp_ps(x, Floats{}, _CMP_NEQ_UQ)));
#else
  const Ints bits = (x != 0) & Ints{1, 2, 4, 8};
  return static_cast<uint32_t>(bits[0] | bits[1] | bits[2] | bits[3]);
#endif
}

// Writes the columns of a row's entries, and returns their number. It may write 4 more than that.
DFNETS_INLINE int64_t list_entries(const float* row, int64_t depth, int32_t* columns) {
  int64_t count = 0;
  const auto append = [&](int64_t first, uint64_t bits) DFNETS_LAMBDA {
    int32_t* next = columns + count;
    count += __builtin_popcountll(bits);
    do {  // four at a time, needed or not, so that the branch can be predicted
      DFNETS_UNROLL
      for (int k = 0; k < 4; ++k, bits &= bits - 1) {
        *next++ = static_cast<int32_t>(first + __builtin_ctzll(bits | uint64_t{1} << 63));
      }
    } while (bits);
  };
  int64_t first = 0;
  for (; first + 64 <= depth; first += 64) {
    uint64_t bits = 0;
    DFNETS_UNROLL
    for (int i = 0; i < 64; i += kLanes) bits |= nonzero_lanes(load(row + first + i, kLanes)) << i;
    append(first, bits);
  }
  uint64_t bits = 0;
  for (int64_t i = first; i < depth; i += kLanes) {
    bits |= nonzero_lanes(load(row + i, depth - i)) << (i - first);
  }
  append(first, bits);
  return count;
}

template <int Count>
struct Registers {
  static constexpr int kCount = Count;
};

// Calls step(registers, first channel, lanes of each register) for parts that cover the channels.
template <typename Step>
DFNETS_INLINE void in_registers(int64_t width, Step step) {
  int64_t at = 0;
  for (; at + 8 * kLanes <= width; at += 8 * kLanes) step(Registers<8>{}, at, kLanes);
  if (at + 4 * kLanes <= width) step(Registers<4>{}, at, kLanes), at += 4 * kLanes;
  if (at + 2 * kLanes <= width) step(Registers<2>{}, at, kLanes), at += 2 * kLanes;
  for (; at < width; at += kLanes) step(Registers<1>{}, at, width - at);
}

// sums[0] is the number of entries in rows that are `stride` values apart. It needs depth + 4 spare
// values, as do the kernels below.
void count_entries(Share share, const float* x, int64_t stride, int64_t depth) {
  int32_t* listed = reinterpret_cast<int32_t*>(share.spare);
  for (int64_t row = share.begin; row < share.end; ++row) {
    share.sums[0] += static_cast<float>(list_entries(x + row * stride, depth, listed));
  }
}

// result = x @ weight + bias. For backward, `counts` gets each row's number of entries. `columns`
// and `values` are [rows, room], and get the entries of each row that has no more than that.
void skipping_matmul(Share share, const float* x, int64_t depth, const float* weight, int64_t width,
                     const float* bias, int64_t room, int32_t* counts, int32_t* columns,
                     float* values, float* result) {
  int32_t* listed = reinterpret_cast<int32_t*>(share.spare);
  for (int64_t row = share.begin; row < share.end; ++row) {
    const float* own = x + row * depth;
    const int64_t count = list_entries(own, depth, listed);
    counts[row] = static_cast<int32_t>(count);
    for (int64_t e = 0; e < (count <= room ? count : 0); ++e) {
      columns[row * room + e] = listed[e];
      values[row * room + e] = own[listed[e]];
    }
    in_registers(width, [&](auto registers, int64_t at, int64_t lanes) DFNETS_LAMBDA {
      Floats total[registers.kCount] = {};
      for (int64_t e = 0; e < count; ++e) {
        const float value = own[listed[e]], *factors = weight + listed[e] * width + at;
        DFNETS_UNROLL
        for (int r = 0; r < registers.kCount; ++r) {
          total[r] += value * load(factors + r * kLanes, lanes);
        }
      }
      DFNETS_UNROLL
      for (int r = 0; r < registers.kCount; ++r) {
        if (bias) total[r] += load(bias + at + r * kLanes, lanes);
        store(result + row * width + at + r * kLanes, total[r], lanes);
      }
    });
  }
}

// sums = x' @ upstream, which is [depth, width]. A row that had no room is listed again.
void skipping_matmul_gradient(Share share, const float* x, int64_t depth, const float* upstream,
                              int64_t width, int64_t room, const int32_t* counts,
                              const int32_t* columns, const float* values) {
  int32_t* listed = reinterpret_cast<int32_t*>(share.spare);
  for (int64_t row = share.begin; row < share.end; ++row) {
    const float* own = x + row * depth;
    const bool was_kept = counts[row] <= room;
    const int64_t count = was_kept ? counts[row] : list_entries(own, depth, listed);
    const int32_t* places = was_kept ? columns + row * room : listed;
    in_registers(width, [&](auto registers, int64_t at, int64_t lanes) DFNETS_LAMBDA {
      Floats factors[registers.kCount];
      DFNETS_UNROLL
      for (int r = 0; r < registers.kCount; ++r) {
        factors[r] = load(upstream + row * width + at + r * kLanes, lanes);
      }
      for (int64_t e = 0; e < count; ++e) {
        const int64_t column = least(static_cast<uint32_t>(places[e]), depth - 1);  // unchecked
        const float value = was_kept ? values[row * room + e] : own[column];
        DFNETS_UNROLL
        for (int r = 0; r < registers.kCount; ++r) {
          add_to(share.sums + column * width + at + r * kLanes, value * factors[r], lanes);
        }
      }
    });
  }
}

}  // namespace
}  // namespace dfnets::cpu
