// One row of a slab, as registers. For the units that are compiled once per instruction set.
#pragma once

#include "cpu/partial.h"

namespace dfnets::cpu {
namespace {

// Other cores see streamed stores only after this.
DFNETS_INLINE void finish_streaming() {
#ifdef __x86_64__
  __builtin_ia32_sfence();
#endif
}

// A `Bfloat16` row is stored as bfloat16. Each stored vector holds two of its vectors, in the low
// and the high half of each lane, so that no instruction set needs a shuffle.
template <typename T, int Width, bool Bfloat16 = false>
struct SlabRow {
  static constexpr int kStride = Bfloat16 ? Width / 2 : Width;
  static constexpr int kRowBytes = kStride * sizeof(T);
  static constexpr int kBytes = kRowBytes < DFNETS_VECTOR_BYTES ? kRowBytes : DFNETS_VECTOR_BYTES;
  static constexpr int kLanes = kBytes / sizeof(T);
  static constexpr int kVectors = Width / kLanes;
  typedef T Register __attribute__((vector_size(kBytes)));
  typedef T Vector __attribute__((vector_size(kBytes), aligned(sizeof(T)), may_alias));
  typedef uint32_t Bits __attribute__((vector_size(kBytes)));

  static Vector* vectors(T* row) { return reinterpret_cast<Vector*>(row); }
  static const Vector* vectors(const T* row) { return reinterpret_cast<const Vector*>(row); }

  static DFNETS_INLINE Register load(const T* row, int v) {
    if constexpr (Bfloat16) {
      const Bits pair = Bits(vectors(row)[v / 2]);
      return Register(v % 2 ? pair & 0xffff0000u : pair << 16);
    } else {
      return vectors(row)[v];
    }
  }

  template <bool Streams = false>
  static DFNETS_INLINE void store(T* row, const Vector* values) {
    DFNETS_UNROLL
    for (int v = 0; v < kStride / kLanes; ++v) {
      Register stored = values[v];
      if constexpr (Bfloat16) {
        stored =
            Register(rounded(values[2 * v]) >> 16 | (rounded(values[2 * v + 1]) & 0xffff0000u));
      }
      if constexpr (Streams && kBytes >= 16) {
        stream(vectors(row) + v, stored);
      } else {
        vectors(row)[v] = stored;
      }
    }
  }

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

 private:
  // A NaN with a full payload would otherwise wrap around to zero.
  static DFNETS_INLINE Bits rounded(Register value) {
    return value == value ? Bits(value) + 0x8000u : Bits{} + 0x7fc00000u;
  }
};

}  // namespace
}  // namespace dfnets::cpu
