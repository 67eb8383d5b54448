// One row of a slab, as registers. For the units that are compiled once per instruction set.
#pragma once

#include "cpu/partial.h"

namespace dfnets::cpu {
namespace {

template <typename T, int Width>
struct SlabRow {
  static constexpr int kRowBytes = Width * sizeof(T);
  static constexpr int kBytes = kRowBytes < DFNETS_VECTOR_BYTES ? kRowBytes : DFNETS_VECTOR_BYTES;
  static constexpr int kLanes = kBytes / sizeof(T);
  static constexpr int kVectors = Width / kLanes;
  typedef T Register __attribute__((vector_size(kBytes)));
  typedef T Vector __attribute__((vector_size(kBytes), aligned(sizeof(T)), may_alias));

  static Vector* vectors(T* row) { return reinterpret_cast<Vector*>(row); }
  static const Vector* vectors(const T* row) { return reinterpret_cast<const Vector*>(row); }

  static DFNETS_INLINE void prefetch(const T* row) {
    constexpr int kCacheLine = 64;
    DFNETS_UNROLL
    for (int byte = 0; byte < kRowBytes; byte += kCacheLine) {
      __builtin_prefetch(reinterpret_cast<const char*>(row) + byte);
    }
  }

  // A store that does not first read its cache line from memory.
  static DFNETS_INLINE void stream(Vector* to, Vector value) {
#if defined(__x86_64__) && !defined(__SANITIZE_ADDRESS__)
#ifdef __AVX__
    asm("vmovntps %1, %0" : "=m"(*to) : "v"(value));
#else
    asm("movntps %1, %0" : "=m"(*to) : "x"(value));
#endif
#else
    *to = value;
#endif
  }
};

}  // namespace
}  // namespace dfnets::cpu
