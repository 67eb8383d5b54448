// Attention over a sparse pattern, for all heads at once. Weights are [entries, heads].
#pragma once

#include "cpu/layers/floats.h"

namespace dfnets::cpu {
namespace {

// `ends` is [nodes, 2, heads]: each node's part of the scores in its row, and in its column.
DFNETS_INLINE Floats raw_score(const float* ends, int64_t heads, int64_t head, int64_t row,
                               int64_t column) {
  return load(ends + 2 * row * heads + head, heads - head) +
         load(ends + (2 * column + 1) * heads + head, heads - head);
}

// The softmax, in each row, of the scores' leaky ReLU or, if `slope` is negative, of their ELU.
void edge_softmax(Share share, const int64_t* offsets, const int32_t* columns, const float* ends,
                  int64_t heads, float slope, float* weights) {
  for (int64_t row = share.begin; row < share.end; ++row) {
    for (int64_t head = 0; head < heads; head += kLanes) {
      const auto score = [&](Floats raw) {
        return raw > 0 ? raw : slope < 0 ? exponential(raw) - 1 : slope * raw;
      };
      const auto raw = [&](int64_t e) { return raw_score(ends, heads, head, row, columns[e]); };
      Floats highest = all(-__builtin_inff()), total = {};
      for (int64_t e = offsets[row]; e < offsets[row + 1]; ++e) highest = larger(highest, raw(e));
      highest = score(highest);
      for (int64_t e = offsets[row]; e < offsets[row + 1]; ++e) {
        const Floats weight = exponential(score(raw(e)) - highest);
        store(weights + e * heads + head, weight, heads - head);
        total += weight;
      }
      total = 1 / total;
      for (int64_t e = offsets[row]; e < offsets[row + 1]; ++e) {
        float* weight = weights + e * heads + head;
        store(weight, load(weight, heads - head) * total, heads - head);
      }
    }
  }
}

// Gives the gradient of each raw score, and each row's sum of them as its part of `of_ends`.
void edge_softmax_gradients(Share share, const int64_t* offsets, const int32_t* columns,
                            const float* ends, int64_t heads, float slope, const float* weights,
                            const float* upstream, float* of_scores, float* of_ends) {
  for (int64_t row = share.begin; row < share.end; ++row) {
    for (int64_t head = 0; head < heads; head += kLanes) {
      const auto at = [&](const float* table, int64_t e) {
        return load(table + e * heads + head, heads - head);
      };
      Floats common = {}, total = {};
      for (int64_t e = offsets[row]; e < offsets[row + 1]; ++e) {
        common += at(weights, e) * at(upstream, e);
      }
      for (int64_t e = offsets[row]; e < offsets[row + 1]; ++e) {
        const Floats raw = raw_score(ends, heads, head, row, columns[e]);
        const Floats rise = raw > 0 ? all(1) : slope < 0 ? exponential(raw) : all(slope);
        const Floats gradient = at(weights, e) * (at(upstream, e) - common) * rise;
        store(of_scores + e * heads + head, gradient, heads - head);
        total += gradient;
      }
      store(of_ends + 2 * row * heads + head, total, heads - head);
    }
  }
}

}  // namespace
}  // namespace dfnets::cpu
