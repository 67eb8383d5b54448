// A dropout mask that is a function of (key, row, column), so that backward stores none.
// _kept_entries in dfnets/ops/_product.py draws the same mask.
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
static DFNETS_SHARED DropoutMask dropout_mask(const ProductCall& call) {
  return {static_cast<uint32_t>(call.key[call.transposed ? 1 : 0]) | 1u,
          static_cast<uint32_t>(call.key[call.transposed ? 0 : 1]) | 1u,
          static_cast<uint32_t>(call.key[2]), static_cast<uint32_t>(call.dropout * 4294967296.0)};
}

static DFNETS_SHARED bool is_kept(const DropoutMask& mask, uint32_t row, uint32_t column) {
  uint32_t hash = row * mask.row_factor + column * mask.column_factor + mask.shift;
  hash = (hash ^ (hash >> 16)) * 0x45d9f3bu;
  hash = (hash ^ (hash >> 16)) * 0x45d9f3bu;
  return hash >= mask.threshold;
}

}  // namespace dfnets
