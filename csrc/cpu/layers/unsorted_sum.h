// Sums over edges in the order in which they are listed, where sorting them would not pay.
#pragma once

#include "cpu/layers/floats.h"

namespace dfnets::cpu {
namespace {

// result[t] is the sum of weights[e] * x[sources[e]] over the edges e whose target is t. Without
// `sources`, edge e has row e of x, and without `weights` it has 1. `grouped` is null, or the
// sources or the targets: each weight is then divided by the number of edges that share that end,
// which needs a spare value for each such node. A share is a range of targets, and every thread
// reads all edges. sums[0] is not 0 if some edge names no node, and the result is then not written.
void unsorted_sum(Share share, const int64_t* sources, const int64_t* targets, int64_t edges,
                  const float* weights, const int64_t* grouped, const float* x,
                  int64_t source_count, int64_t target_count, int64_t width, float* result) {
  for (int64_t e = 0; e < edges; ++e) {
    const int64_t source = sources ? sources[e] : e;
    if (source < 0 || source >= source_count || targets[e] < 0 || targets[e] >= target_count) {
      share.sums[0] = 1;
      return;
    }
  }
  uint32_t* counts = reinterpret_cast<uint32_t*>(share.spare);
  if (grouped) {
    for (int64_t e = 0; e < edges; ++e) counts[grouped[e]] = 0;
    for (int64_t e = 0; e < edges; ++e) ++counts[grouped[e]];
  }
  for (int64_t i = share.begin * width; i < share.end * width; ++i) result[i] = 0;
  for (int64_t e = 0; e < edges; ++e) {
    if (targets[e] < share.begin || targets[e] >= share.end) continue;
    float weight = weights ? weights[e] : 1;
    if (grouped) weight /= static_cast<float>(counts[grouped[e]]);
    const float* from = x + (sources ? sources[e] : e) * width;
    float* to = result + targets[e] * width;
    int64_t at = 0;
    for (; at + kLanes <= width; at += kLanes) {
      add_to(to + at, weight * load(from + at, kLanes), kLanes);
    }
    if (at < width) add_to(to + at, weight * load(from + at, width - at), width - at);
  }
}

}  // namespace
}  // namespace dfnets::cpu
