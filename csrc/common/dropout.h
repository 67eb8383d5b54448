// A dropout mask that is a function of (key, row, column), so that backward stores none.
// kept_entries in dfnets/ops/_spmm.py draws the same mask.
#pragma once

#include "common/arguments.h"

namespace dfnets {

struct DropoutMask {
  uint32_t row_factor;
  uint32_t column_factor;
  uint32_t shift;
  uint32_t threshold;
};

// Static, so that copies compiled for different instruction sets are never merged.
static DFNETS_SHARED DropoutMask dropout_mask(const int64_t* key, double dropout, bool transposed) {
  return {static_cast<uint32_t>(key[transposed ? 1 : 0]) | 1u,
          static_cast<uint32_t>(key[transposed ? 0 : 1]) | 1u, static_cast<uint32_t>(key[2]),
          static_cast<uint32_t>(dropout * 4294967296.0)};
}

static DFNETS_SHARED uint32_t seed_of(const DropoutMask& mask, uint32_t row, uint32_t column) {
  return row * mask.row_factor + column * mask.column_factor + mask.shift;
}

// For one 32-bit word, or a vector of them.
template <typename Word>
static DFNETS_SHARED Word scrambled(Word seed) {
  seed = (seed ^ (seed >> 16)) * 0x45d9f3bu;
  return (seed ^ (seed >> 16)) * 0x45d9f3bu;
}

static DFNETS_SHARED bool is_kept(const DropoutMask& mask, uint32_t row, uint32_t column) {
  return scrambled(seed_of(mask, row, column)) >= mask.threshold;
}

}  // namespace dfnets
