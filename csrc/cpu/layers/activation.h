// An activation and dropout in one pass. The mask is drawn again in backward, and never stored.
#pragma once

#include "common/dropout.h"
#include "cpu/layers/floats.h"

namespace dfnets::cpu {
namespace {

// The activation of x or, with `Backward`, its slope there times `upstream`.
template <int Kind, bool Backward>
DFNETS_INLINE Floats activated(Floats x, Floats upstream) {
  if (Kind == kLinear) return Backward ? upstream : x;
  if (Kind == kRelu) return x <= 0 ? Floats{} : Backward ? upstream : x;
  // The normal distribution's tail, to 1e-7 (Abramowitz and Stegun, 26.2.17).
  const Floats density = 0.398942280f * exponential(-0.5f * x * x);
  const Floats t = 1 / (1 + 0.2316419f * larger(x, -x));
  const Floats tail =
      density * t *
      (0.319381530f +
       t * (-0.356563782f + t * (1.781477937f + t * (-1.821255978f + t * 1.330274429f))));
  const Floats below = x < 0 ? tail : 1 - tail;
  return Backward ? upstream * (below + x * density) : x * below;
}

template <int Kind, bool Backward>
void activate_run(const float* x, const float* upstream, int64_t count, DropoutMask mask,
                  uint32_t seed, float scale, float* result) {
  Words seeds = seed + Words(lane_numbers()) * mask.column_factor;
  const auto step = [&](int64_t i, int64_t lanes) {
    const Floats slope = Backward ? load(upstream + i, lanes) : Floats{};
    Floats value = activated<Kind, Backward>(load(x + i, lanes), slope);
    if (mask.threshold) value *= scrambled(seeds) >= mask.threshold ? all(scale) : Floats{};
    store(result + i, value, lanes);
    seeds += kLanes * mask.column_factor;
  };
  int64_t i = 0;
  for (; i + kLanes <= count; i += kLanes) step(i, kLanes);
  if (i < count) step(i, count - i);
}

constexpr decltype(&activate_run<kLinear, false>) kActivateRuns[][2] = {
    {activate_run<kLinear, false>, activate_run<kLinear, true>},
    {activate_run<kRelu, false>, activate_run<kRelu, true>},
    {activate_run<kGelu, false>, activate_run<kGelu, true>}};

// x is [copies, size], and a share is a range of `size`. Entry i of copy c has the mask's row c and
// column first + i. With `upstream`, the result is the gradient of x.
void activate(Share share, const float* x, const float* upstream, int64_t copies, int64_t size,
              int activation, const int64_t* key, double dropout, int64_t first, float* result) {
  const DropoutMask mask = key ? dropout_mask(key, dropout, false) : DropoutMask{};
  for (int64_t copy = 0; copy < copies; ++copy) {
    const int64_t at = copy * size + share.begin;
    const uint32_t seed =
        seed_of(mask, static_cast<uint32_t>(copy), static_cast<uint32_t>(first + share.begin));
    kActivateRuns[activation][upstream != nullptr](
        x + at, upstream ? upstream + at : nullptr, share.end - share.begin, mask, seed,
        static_cast<float>(1 / (1 - dropout)), result + at);
  }
}

}  // namespace
}  // namespace dfnets::cpu
