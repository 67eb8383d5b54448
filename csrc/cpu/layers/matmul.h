// Products of a tall matrix and a small one. BLAS spends much of such a product on packing.
#pragma once

#include "cpu/layers/floats.h"

namespace dfnets::cpu {
namespace {

constexpr int kTileVectors = kLanes == 16 ? 4 : 2;

// result[r] = start[r] + the sum over k of left[r, k] * right[k], with `width` columns in a row.
struct Product {
  const float* left;
  int64_t stride;  // of its rows, or of its columns if it is transposed
  int64_t depth;
  const float* right;
  int64_t width;
  const float* start;  // null for zeros
  int64_t start_stride;
  float* result;
};

// Memory that the next block of rows will need. Each tile fetches a few lines of it, so that the
// products do not stop for it.
struct Ahead {
  const float *next = nullptr, *end = nullptr;
  int64_t step = 0;

  Ahead() = default;
  Ahead(const float* begin, int64_t count, int64_t tiles)
      : next(begin), end(begin + count), step(tiles ? count / tiles + 1 : 0) {}

  DFNETS_INLINE void fetch() {
    constexpr int kLine = 16;
    const int64_t count = least(step, end - next);
    for (int64_t at = 0; at < count; at += kLine) __builtin_prefetch(next + at, 0, 2);
    next += count;
  }
};

// At least so many tiles make a result of this size.
int64_t tiles_in(int64_t rows, int64_t width) {
  return (rows + 7) / 8 * ((width - 1) / (kTileVectors * kLanes) + 1);
}

// A tile fills up to 3/4 of the registers.
template <int Vectors, bool Transposed>
void multiply_columns(const Product& shared, int64_t begin, int64_t end, int64_t column,
                      Ahead* ahead) {
  constexpr int kRows = Vectors == kTileVectors ? 6 : 8;
  const Product p = shared;
  const int64_t row_stride = Transposed ? 1 : p.stride, depth_stride = Transposed ? p.stride : 1;
  const int64_t last_lanes = least(p.width - column - (Vectors - 1) * kLanes, kLanes);
  const auto lanes = [&](int v) { return v + 1 < Vectors ? kLanes : last_lanes; };
  const auto tile = [&](int64_t row, int64_t rows) DFNETS_LAMBDA {
    const auto own = [&](int r) { return row + least(r, rows - 1); };  // the last row may repeat
    ahead[0].fetch();
    ahead[1].fetch();
    Floats total[kRows][Vectors] = {};
    const float* left = p.left;
    for (const float *right = p.right + column, *last = right + p.depth * p.width; right != last;
         right += p.width, left += depth_stride) {
      Floats factors[Vectors];
      DFNETS_UNROLL
      for (int v = 0; v < Vectors; ++v) factors[v] = load(right + v * kLanes, lanes(v));
      DFNETS_UNROLL
      for (int r = 0; r < kRows; ++r) {
        DFNETS_UNROLL
        for (int v = 0; v < Vectors; ++v) total[r][v] += left[own(r) * row_stride] * factors[v];
      }
    }
    DFNETS_UNROLL
    for (int r = 0; r < kRows; ++r) {
      if (r >= rows) break;
      DFNETS_UNROLL
      for (int v = 0; v < Vectors; ++v) {
        const int64_t c = column + v * kLanes;
        if (p.start) total[r][v] += load(p.start + (row + r) * p.start_stride + c, lanes(v));
        store(p.result + (row + r) * p.width + c, total[r][v], lanes(v));
      }
    }
  };
  for (; begin + kRows <= end; begin += kRows) tile(begin, kRows);
  if (begin < end) tile(begin, end - begin);
}

template <bool Transposed>
void multiply(const Product& p, int64_t begin, int64_t end, Ahead first = {}, Ahead second = {}) {
  Ahead ahead[] = {first, second};
  static constexpr decltype(&multiply_columns<1, Transposed>) kByVectors[] = {
      multiply_columns<1, Transposed>, multiply_columns<2, Transposed>,
      multiply_columns < kTileVectors == 4 ? 3 : 2, Transposed >,
      multiply_columns<kTileVectors, Transposed>};
  for (int64_t column = 0; column < p.width; column += kTileVectors * kLanes) {
    kByVectors[least((p.width - column - 1) / kLanes, kTileVectors - 1)](p, begin, end, column,
                                                                         ahead);
  }
}

// result = start + left @ right. A `start_stride` of 0 makes `start` a bias; it may be `result`.
void matmul(Share share, const float* left, int64_t depth, const float* right, int64_t width,
            const float* start, int64_t start_stride, float* result) {
  const Product p{left, depth, depth, right, width, start, start_stride, result};
  for (int64_t row = share.begin; row < share.end; row += kBlockRows) {
    const int64_t next = least(row + kBlockRows, share.end);
    const int64_t rows = least(kBlockRows, share.end - next), tiles = tiles_in(kBlockRows, width);
    multiply<false>(p, row, next, {left + next * depth, rows * depth, tiles},
                    {result + next * width, rows * width, tiles});
  }
}

// sums = left' @ right, which is [depth, width]. It needs as many spare values: adding to the sums
// only now and then keeps the rounding errors of a long sum small.
void transposed_matmul(Share share, const float* left, int64_t depth, const float* right,
                       int64_t width) {
  constexpr int64_t kSummedRows = 32 * kBlockRows;
  for (int64_t first = share.begin; first < share.end; first += kSummedRows) {
    const int64_t end = least(first + kSummedRows, share.end);
    for (int64_t row = first; row < end; row += kBlockRows) {
      const float* start = row == first ? nullptr : share.spare;
      const int64_t next = least(row + kBlockRows, end);
      const int64_t rows = least(kBlockRows, share.end - next), tiles = tiles_in(depth, width);
      multiply<true>({left + row * depth, depth, next - row, right + row * width, width, start,
                      width, share.spare},
                     0, depth, {left + next * depth, rows * depth, tiles},
                     {right + next * width, rows * width, tiles});
    }
    for (int64_t i = 0; i < depth * width; ++i) share.sums[i] += share.spare[i];
  }
}

}  // namespace
}  // namespace dfnets::cpu
