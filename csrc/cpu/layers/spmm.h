// The sparse product with a weight for each entry and head, and the sampled product.
#pragma once

#include "cpu/layers/floats.h"

namespace dfnets::cpu {
namespace {

// Sums `Heads` heads of one row together, so that no addition waits for the one before it.
template <int Heads>
void sum_heads(int64_t begin, int64_t end, const int32_t* columns, const float* weights,
               const float* x, int64_t heads, int64_t channels, float* result) {
  for (int64_t c = 0; c < channels; c += kLanes) {
    Floats total[Heads] = {};
    for (int64_t e = begin; e < end; ++e) {
      const float* weight = weights + e * heads;
      const float* other = x + columns[e] * heads * channels + c;
      DFNETS_UNROLL
      for (int h = 0; h < Heads; ++h)
        total[h] += weight[h] * load(other + h * channels, channels - c);
    }
    DFNETS_UNROLL
    for (int h = 0; h < Heads; ++h) store(result + h * channels + c, total[h], channels - c);
  }
}

// result[row, head] is the sum of weights[entry, head] * x[column, head], with `channels` values in
// each head.
void spmm_heads(Share share, const int64_t* offsets, const int32_t* columns, const float* weights,
                const float* x, int64_t heads, int64_t channels, float* result) {
  for (int64_t row = share.begin; row < share.end; ++row) {
    for (int64_t head = 0; head < heads;) {
      const bool are_many = head + 4 <= heads;
      (are_many ? sum_heads<4> : sum_heads<1>)(offsets[row], offsets[row + 1], columns,
                                               weights + head, x + head * channels, heads, channels,
                                               result + (row * heads + head) * channels);
      head += are_many ? 4 : 1;
    }
  }
}

// result[entry, head] is the inner product of by_row[row, head] and by_column[column, head].
void sddmm(Share share, const int64_t* offsets, const int32_t* columns, const float* by_row,
           const float* by_column, int64_t heads, int64_t channels, float* result) {
  for (int64_t row = share.begin; row < share.end; ++row) {
    for (int64_t e = offsets[row]; e < offsets[row + 1]; ++e) {
      for (int64_t head = 0; head < heads; ++head) {
        const float* own = by_row + (row * heads + head) * channels;
        const float* other = by_column + (columns[e] * heads + head) * channels;
        Floats total = {};
        for (int64_t c = 0; c < channels; c += kLanes) {
          total += load(own + c, channels - c) * load(other + c, channels - c);
        }
        result[e * heads + head] = sum_of_lanes(total);
      }
    }
  }
}

}  // namespace
}  // namespace dfnets::cpu
