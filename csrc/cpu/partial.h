// Loads and stores of a vector's first lanes, which touch no memory past them.
// For the units that are compiled once per instruction set.
#pragma once

#include <cstdint>

#ifdef __AVX2__
#include <immintrin.h>
#endif

#define DFNETS_UNROLL _Pragma("GCC unroll 16")
#define DFNETS_LAMBDA __attribute__((always_inline))
#define DFNETS_INLINE inline DFNETS_LAMBDA

namespace dfnets::cpu {
namespace {

#ifdef __AVX512F__
DFNETS_INLINE __mmask16 first_of_16(int64_t count) {
  return static_cast<__mmask16>(count >= 16 ? 0xffff : (1u << count) - 1);
}
#endif

#ifdef __AVX2__
DFNETS_INLINE __m256i first_of_8(int64_t count) {
  return _mm256_cmpgt_epi32(_mm256_set1_epi32(static_cast<int>(count)),
                            _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7));
}
#endif

// The other lanes are zero. `count` is at least 0, and may exceed the lanes.
template <typename Vector, typename T>
DFNETS_INLINE Vector load_first(const T* from, int64_t count) {
  constexpr int kLanes = sizeof(Vector) / sizeof(T);
#ifdef __AVX512F__
  if constexpr (sizeof(T) == 4 && kLanes == 16) {
    return Vector(_mm512_maskz_loadu_ps(first_of_16(count), from));
  }
#endif
  if (count >= kLanes) {
    Vector whole;
    __builtin_memcpy(&whole, from, sizeof whole);
    return whole;
  }
#ifdef __AVX2__
  if constexpr (sizeof(T) == 4 && kLanes == 8) {
    return Vector(_mm256_maskload_ps(reinterpret_cast<const float*>(from), first_of_8(count)));
  }
#endif
  Vector part = {};
  DFNETS_UNROLL
  for (int lane = 0; lane < kLanes; ++lane) part[lane] = lane < count ? from[lane] : 0;
  return part;
}

template <typename Vector, typename T>
DFNETS_INLINE void store_first(T* to, Vector value, int64_t count) {
  constexpr int kLanes = sizeof(Vector) / sizeof(T);
#ifdef __AVX512F__
  if constexpr (sizeof(T) == 4 && kLanes == 16) {
    return _mm512_mask_storeu_ps(to, first_of_16(count), value);
  }
#endif
  if (count >= kLanes) {
    __builtin_memcpy(to, &value, sizeof value);
    return;
  }
#ifdef __AVX2__
  if constexpr (sizeof(T) == 4 && kLanes == 8) {
    return _mm256_maskstore_ps(to, first_of_8(count), value);
  }
#endif
  DFNETS_UNROLL
  for (int lane = 0; lane < kLanes; ++lane) {
    if (lane < count) to[lane] = value[lane];
  }
}

}  // namespace
}  // namespace dfnets::cpu
