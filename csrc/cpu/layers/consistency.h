// The consistency loss with its gradient. Classes are few, so each lane takes a node.
#pragma once

#include "cpu/layers/floats.h"

namespace dfnets::cpu {
namespace {

void softmax(Floats* values, int64_t count) {
  Floats highest = values[0], total = {};
  for (int64_t c = 1; c < count; ++c) highest = larger(highest, values[c]);
  for (int64_t c = 0; c < count; ++c) total += values[c] = exponential(values[c] - highest);
  total = 1 / total;
  for (int64_t c = 0; c < count; ++c) values[c] *= total;
}

// The sums are the counted nodes' distances and their number; `gradient` is that of the first.
// It needs (passes + 1) * classes spare vectors.
void consistency(Share share, const float* logits, int64_t passes, int64_t nodes, int64_t classes,
                 float temperature, float confidence, float* gradient) {
  Floats* target = reinterpret_cast<Floats*>(share.spare);
  const auto pass = [&](int64_t p) { return target + (p + 1) * classes; };
  const float per_pass = 1.f / passes;
  double distances = 0, count = 0;
  for (int64_t first = share.begin; first < share.end; first += kLanes) {
    const int64_t lanes = least(kLanes, share.end - first);
    const auto row = [&](int64_t p, int lane) {
      return (p * nodes + first + least(lane, lanes - 1)) * classes;
    };
    for (int64_t p = 0; p < passes; ++p) {
      float* turned = reinterpret_cast<float*>(pass(p));
      for (int lane = 0; lane < kLanes; ++lane) {
        for (int64_t c = 0; c < classes; ++c) turned[c * kLanes + lane] = logits[row(p, lane) + c];
      }
    }
    for (int64_t p = 0; p < passes; ++p) softmax(pass(p), classes);

    Floats surest = {};
    for (int64_t c = 0; c < classes; ++c) {
      Floats average = {};
      for (int64_t p = 0; p < passes; ++p) average += pass(p)[c] * per_pass;
      surest = larger(surest, average);
      target[c] = average == 0 ? all(-__builtin_inff()) : logarithm(average) / temperature;
    }
    softmax(target, classes);
    const Floats counted = first_lanes(surest >= confidence ? all(1) : Floats{}, lanes);

    Floats distance = {};
    for (int64_t p = 0; p < passes; ++p) {
      Floats *chances = pass(p), common = {};
      for (int64_t c = 0; c < classes; ++c) {
        const Floats apart = chances[c] - target[c];
        distance += apart * apart;
        common += apart * chances[c];
      }
      for (int64_t c = 0; c < classes; ++c) {
        chances[c] *= (chances[c] - target[c] - common) * counted * (2 * per_pass);
      }
      const float* turned = reinterpret_cast<const float*>(chances);
      for (int lane = 0; lane < lanes; ++lane) {
        for (int64_t c = 0; c < classes; ++c)
          gradient[row(p, lane) + c] = turned[c * kLanes + lane];
      }
    }
    distances += sum_of_lanes(distance * counted) * per_pass;
    count += sum_of_lanes(counted);
  }
  share.sums[0] = static_cast<float>(distances);
  share.sums[1] = static_cast<float>(count);
}

}  // namespace
}  // namespace dfnets::cpu
