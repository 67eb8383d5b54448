// The sparse product with a weight for each entry and head, and the sampled product.
#pragma once

#include "cpu/layers/gathers.h"

namespace dfnets::cpu {
namespace {

// result[row, head] is the sum of weights[entry, head] * x[column, head], with `channels` values in
// each head.
void spmm_heads(Share share, const int64_t* offsets, const int32_t* columns, const float* weights,
                const float* x, int64_t heads, int64_t channels, float* result) {
  prepare(share, result, heads * channels);
  Gather gather = {};
  gather.other = x, gather.stage = share.spare, gather.result = result;
  in_groups(share, offsets, columns, heads, channels, nullptr, [&](const auto group, Block block) {
    in_parts(block, [&](const Block part) {
      for (int64_t e = part.begin; e < part.end; ++e) {
        group.at(share.spare, part, e) = group.read(weights, e);
      }
      group.weighted_sums(part, gather);
    });
  });
}

// result[entry, head] is the inner product of by_row[row, head] and by_column[column, head].
void sddmm(Share share, const int64_t* offsets, const int32_t* columns, const float* by_row,
           const float* by_column, int64_t heads, int64_t channels, float* result) {
  prepare(Share{offsets[share.begin], offsets[share.end], nullptr, nullptr}, result, heads);
  Gather gather = {};
  gather.own = by_row, gather.other = by_column, gather.stage = share.spare;
  in_groups(share, offsets, columns, heads, channels, nullptr, [&](const auto group, Block block) {
    in_parts(block, [&](const Block part) {
      group.products(part, gather);
      for (int64_t e = part.begin; e < part.end; ++e) {
        group.write(result, e, group.at(share.spare, part, e));
      }
    });
  });
}

}  // namespace
}  // namespace dfnets::cpu
