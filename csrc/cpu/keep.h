// Dropout on a sparse matrix's entries. For the units that are compiled once per instruction set.
#pragma once

#include "cpu/kernels.h"
#include "cpu/partial.h"

namespace dfnets::cpu {
namespace {

// Copies the kept ones of a row's entries, and counts them. The flags come first, in a loop that
// vectorises; the copy after it has no branch to mispredict.
template <typename T>
DFNETS_INLINE int64_t keep_row(const DropoutMask& mask, uint32_t row, const int32_t* columns,
                               const T* values, int64_t count, int32_t* kept_columns,
                               T* kept_values) {
  constexpr int kBlock = 128;
  int64_t kept = 0;
  for (int64_t first = 0; first < count; first += kBlock) {
    const int size = count - first < kBlock ? static_cast<int>(count - first) : kBlock;
    uint32_t flags[kBlock];
    for (int i = 0; i < size; ++i) flags[i] = is_kept(mask, row, columns[first + i]);
    for (int i = 0; i < size; ++i) {
      kept_columns[kept] = columns[first + i];
      kept_values[kept] = values[first + i];
      kept += flags[i];
    }
  }
  return kept;
}

#ifdef __AVX2__
#ifdef __AVX512F__
using Entries = __m512;
constexpr int kEntries = 16;
#else
using Entries = __m256;
constexpr int kEntries = 8;

// For each byte, the places of its set bits.
constexpr struct SetBits {
  uint8_t of[256][8] = {};
  constexpr SetBits() {
    for (int byte = 0; byte < 256; ++byte) {
      for (int bit = 0, found = 0; bit < 8; ++bit) {
        if (byte >> bit & 1) of[byte][found++] = static_cast<uint8_t>(bit);
      }
    }
  }
} kSetBits;
#endif

// Bit i says whether entry i is kept.
DFNETS_INLINE unsigned kept_bits(const DropoutMask& mask, uint32_t row, Entries columns) {
  typedef uint32_t Words __attribute__((vector_size(sizeof(Entries))));
  const Words hashed = scrambled(seed_of(mask, row, 0) + Words(columns) * mask.column_factor);
#ifdef __AVX512F__
  return _mm512_cmpge_epu32_mask(__m512i(hashed), _mm512_set1_epi32(mask.threshold));
#else
  return _mm256_movemask_ps(Entries(hashed >= mask.threshold));
#endif
}

DFNETS_INLINE void store_chosen(void* to, Entries entries, unsigned bits) {
#ifdef __AVX512F__
  entries = _mm512_maskz_compress_ps(static_cast<__mmask16>(bits), entries);
#else
  entries = _mm256_permutevar8x32_ps(
      entries,
      _mm256_cvtepu8_epi32(_mm_loadl_epi64(reinterpret_cast<const __m128i*>(kSetBits.of[bits]))));
#endif
  __builtin_memcpy(to, &entries, sizeof entries);
}

// The same a register at a time.
DFNETS_INLINE int64_t keep_row(const DropoutMask& mask, uint32_t row, const int32_t* columns,
                               const float* values, int64_t count, int32_t* kept_columns,
                               float* kept_values) {
  int64_t kept = 0;
  for (int64_t first = 0; first < count; first += kEntries) {
    const int64_t size = count - first < kEntries ? count - first : kEntries;
    const auto own = load_first<Entries>(reinterpret_cast<const float*>(columns + first), size);
    const unsigned bits = kept_bits(mask, row, own) & ((1u << size) - 1);
    store_chosen(kept_columns + kept, own, bits);
    store_chosen(kept_values + kept, load_first<Entries>(values + first, size), bits);
    kept += __builtin_popcount(bits);
  }
  return kept;
}
#endif

template <typename T>
void keep(const DropoutMask& shared_mask, const Csr& matrix, int64_t first_row, int64_t rows,
          int64_t* kept_offsets, int32_t* kept_columns, T* kept_values) {
  const DropoutMask mask = shared_mask;
  const int64_t* offsets = matrix.offsets + first_row;
  const int32_t* columns = matrix.columns;
  const T* values = static_cast<const T*>(matrix.values);
  int64_t kept = kept_offsets[0] = 0;
  for (int64_t r = 0; r < rows; ++r) {
    kept_offsets[r + 1] = kept += keep_row(
        mask, static_cast<uint32_t>(first_row + r), columns + offsets[r], values + offsets[r],
        offsets[r + 1] - offsets[r], kept_columns + kept, kept_values + kept);
  }
}

}  // namespace
}  // namespace dfnets::cpu
