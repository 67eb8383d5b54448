// One register of float32 values, and arithmetic on it.
#pragma once

#include "cpu/layers/table.h"
#include "cpu/partial.h"

namespace dfnets::cpu {
namespace {

constexpr int kLanes = DFNETS_VECTOR_BYTES / sizeof(float);
typedef float Floats __attribute__((vector_size(DFNETS_VECTOR_BYTES)));
typedef int32_t Ints __attribute__((vector_size(DFNETS_VECTOR_BYTES)));
typedef uint32_t Words __attribute__((vector_size(DFNETS_VECTOR_BYTES)));

DFNETS_INLINE Floats all(float value) { return value - Floats{}; }
DFNETS_INLINE int64_t least(int64_t a, int64_t b) { return a < b ? a : b; }
DFNETS_INLINE Floats larger(Floats a, Floats b) { return a < b ? b : a; }

DFNETS_INLINE Floats load(const float* from, int64_t count) {
  return load_first<Floats>(from, count);
}

DFNETS_INLINE void store(float* to, Floats value, int64_t count) { store_first(to, value, count); }

DFNETS_INLINE void add_to(float* total, Floats value, int64_t count) {
  store(total, load(total, count) + value, count);
}

DFNETS_INLINE Ints lane_numbers() {
  Ints numbers = {};
  DFNETS_UNROLL
  for (int lane = 0; lane < kLanes; ++lane) numbers[lane] = lane;
  return numbers;
}

DFNETS_INLINE Floats first_lanes(Floats value, int64_t count) {
  return lane_numbers() < static_cast<int32_t>(least(count, kLanes)) ? value : Floats{};
}

DFNETS_INLINE float sum_of_lanes(Floats value) {
  typedef float Four __attribute__((vector_size(16)));
  Four parts[kLanes / 4];
  __builtin_memcpy(parts, &value, sizeof value);
  DFNETS_UNROLL
  for (int part = 1; part < kLanes / 4; ++part) parts[0] += parts[part];
  return (parts[0][0] + parts[0][2]) + (parts[0][1] + parts[0][3]);
}

// e^x = 2^n e^r with |r| <= ln(2) / 2, for x <= 0. Results that would not be normal are 0.
DFNETS_INLINE Floats exponential(Floats x) {
  constexpr float kRounder = 12582912;  // adding 1.5 * 2^23 leaves an integer in the low bits
  const Floats shifted = x * 1.44269504f + kRounder, n = shifted - kRounder;
  const Floats r = (x - n * 0.693359375f) + n * 2.12194440e-4f;  // ln(2) in two parts
  Floats series = all(1.f / 5040);
  constexpr float kTaylor[] = {1.f / 720, 1.f / 120, 1.f / 24, 1.f / 6, 0.5f, 1, 1};
  DFNETS_UNROLL
  for (const float term : kTaylor) series = series * r + term;
  return x < -87.f ? Floats{} : series * Floats((Words(shifted) + 127) << 23);
}

// ln(x) = n ln(2) + 2 artanh((m - 1) / (m + 1)) for a normal x = 2^n m, with m near 1.
DFNETS_INLINE Floats logarithm(Floats x) {
  constexpr int32_t kRootOfHalf = 0x3f3504f3;
  const Ints n = (Ints(x) - kRootOfHalf) >> 23;
  const Floats m = Floats(Words(x) - (Words(n) << 23)), s = (m - 1) / (m + 1), t = s * s;
  const Floats series = 1 + t * (1.f / 3 + t * (1.f / 5 + t * (1.f / 7 + t * (1.f / 9))));
  return __builtin_convertvector(n, Floats) * 0.693147181f + 2 * s * series;
}

}  // namespace
}  // namespace dfnets::cpu
