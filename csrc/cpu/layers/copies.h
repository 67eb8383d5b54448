// Copies of a matrix whose rows each have their own factor, as when nodes are dropped.
#pragma once

#include "cpu/layers/floats.h"

namespace dfnets::cpu {
namespace {

// result[copy, row] = scales[copy, row] * x[row].
void scale_copies(Share share, const float* x, int64_t width, const float* scales, int64_t copies,
                  int64_t rows, float* result) {
  for (int64_t row = share.begin; row < share.end; ++row) {
    for (int64_t c = 0; c < width; c += kLanes) {
      const Floats own = load(x + row * width + c, width - c);
      for (int64_t at = row; at < copies * rows; at += rows) {
        store(result + at * width + c, scales[at] * own, width - c);
      }
    }
  }
}

// Its transpose: result[row] is the sum of scales[copy, row] * x[copy, row].
void sum_copies(Share share, const float* x, int64_t width, const float* scales, int64_t copies,
                int64_t rows, float* result) {
  for (int64_t row = share.begin; row < share.end; ++row) {
    for (int64_t c = 0; c < width; c += kLanes) {
      Floats total = {};
      for (int64_t at = row; at < copies * rows; at += rows) {
        total += scales[at] * load(x + at * width + c, width - c);
      }
      store(result + row * width + c, total, width - c);
    }
  }
}

}  // namespace
}  // namespace dfnets::cpu
