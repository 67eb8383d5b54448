// One hop over some rows of a slab. For the units that are compiled once per instruction set.
#pragma once

#include "cpu/kernels.h"
#include "cpu/slab_row.h"

namespace dfnets::cpu {
namespace {

constexpr int kLongRow = 64;  // as in dfnets/filters/_rounding.py
constexpr int kSummedAtOnce = 32;

// With `Pattern`, a row's product is the mean of what it gathers, and no values are read.
template <typename T, int Width, bool Bfloat16, bool Prefetch, bool Pattern>
struct Hops {
  using Row = SlabRow<T, Width, Bfloat16>;
  using Vector = typename Row::Vector;
  static constexpr int kVectors = Row::kVectors, kStride = Row::kStride;
  static constexpr bool kNarrow = kVectors <= 2 && (sizeof(T) == 4 || Width == 2);

  // Sets or adds to `total` a few entries, which are first summed among themselves: in a narrow
  // slab each addition would otherwise wait for the one before it.
  template <int Count, bool Adds>
  static DFNETS_INLINE void take(const Hop<T>& h, int64_t entry, int64_t stride, Vector* total) {
    const T* rows[Count];
    DFNETS_UNROLL
    for (int i = 0; i < Count; ++i) {
      // Columns are known not to be negative, and unsigned ones need no sign extension.
      const auto* columns = reinterpret_cast<const uint32_t*>(h.columns) + entry + i;
      if (Prefetch) Row::prefetch(h.gathered + columns[kPrefetchEntries] * stride);
      rows[i] = h.gathered + *columns * stride;
    }
    DFNETS_UNROLL
    for (int v = 0; v < kVectors; ++v) {
      Vector sum = {};
      DFNETS_UNROLL
      for (int i = 0; i < Count; ++i) {
        const Vector own = Row::load(rows[i], v), term = Pattern ? own : h.values[entry + i] * own;
        sum = i ? sum + term : term;
      }
      total[v] = Adds ? total[v] + sum : sum;
    }
  }

  static DFNETS_INLINE void take_all(const Hop<T>& h, int64_t entry, int64_t end, int64_t stride,
                                     Vector* total) {
    for (; kNarrow && entry + 4 <= end; entry += 4) take<4, true>(h, entry, stride, total);
    for (; entry < end; ++entry) take<1, true>(h, entry, stride, total);
  }

  // Adds blocks of entries with Kahan's correction, so that the error does not grow with the row.
  // It takes a copy of the hop, whose address would otherwise keep it out of the caller's
  // registers.
  __attribute__((noinline)) static void sum_long_row(const Hop<T> h, int64_t entry, int64_t end,
                                                     int64_t stride, Vector* result) {
    Vector total[kVectors] = {}, block[kVectors] = {};
    for (; entry < end; entry += kSummedAtOnce) {
      take_all(h, entry, entry + kSummedAtOnce < end ? entry + kSummedAtOnce : end, stride, block);
      DFNETS_UNROLL
      for (int v = 0; v < kVectors; ++v) {
        const Vector sum = total[v] + block[v], lost = block[v] - (sum - total[v]);
        block[v] = lost - lost == 0 ? lost : Vector{};  // an infinity stays one
        total[v] = sum;
      }
    }
    DFNETS_UNROLL
    for (int v = 0; v < kVectors; ++v) result[v] = total[v];
  }

  // Goes on while rows have the same length, which is `Length` unless that is 0.
  template <int Length, typename Finish>
  static DFNETS_INLINE int64_t run(const Hop<T>& h, int64_t row, int64_t stride, T scale,
                                   Finish finish) {
    int64_t entry = h.offsets[row];
    const int64_t length = Length ? Length : h.offsets[row + 1] - entry;
    const T factor = Pattern && length ? scale / length : scale;
    if (length > kLongRow) {
      Vector total[kVectors];
      sum_long_row(h, entry, entry + length, stride, total);
      finish(row, total, factor);
      return row + 1;
    }
    do {
      Vector total[kVectors] = {};
      if constexpr (Length > 0) {
        take<Length, false>(h, entry, stride, total);
      } else {
        take_all(h, entry, entry + length, stride, total);
      }
      entry += length;
      finish(row, total, factor);
    } while (++row < h.rows && h.offsets[row + 1] - entry == length);
    return row;
  }

  static void any(const Hop<T>& shared) {
    const Hop<T> h = shared;
    const auto finish = [&](int64_t row, Vector* total, T factor) DFNETS_LAMBDA {
      if (Pattern || h.scale) {
        DFNETS_UNROLL
        for (int v = 0; v < kVectors; ++v) total[v] *= Row::vectors(h.scale)[v] * factor;
      }
      for (int t = 0; t < h.added_count; ++t) {
        const T* own = h.added[t] + row * kStride;
        DFNETS_UNROLL
        for (int v = 0; v < kVectors; ++v)
          total[v] += Row::vectors(h.factors[t])[v] * Row::load(own, v);
      }
      T* out = h.out + row * h.out_stride;
      h.stream ? Row::template store<true>(out, total) : Row::store(out, total);
    };
    for (int64_t row = 0; row < h.rows;) {
      if (h.gathered) {
        row = run<0>(h, row, h.gathered_stride, 1, finish);
      } else {
        Vector nothing[kVectors] = {};
        finish(row++, nothing, 1);
      }
    }
  }

  // Slab to slab with shared coefficients. Rows are short, so it pays to decide at compile time
  // what else a row needs, and to unroll the shortest. An operator's order puts those in runs.
  template <int Added>
  static void common(const Hop<T>& shared) {
    const Hop<T> h = shared;
    const T scale = h.scale ? *h.scale : 1;
    T factors[kMostAdded];
    for (int t = 0; t < Added; ++t) factors[t] = *h.factors[t];
    const auto finish = [&](int64_t row, Vector* total, T factor) DFNETS_LAMBDA {
      DFNETS_UNROLL
      for (int v = 0; v < kVectors; ++v) {
        total[v] *= factor;
        DFNETS_UNROLL
        for (int t = 0; t < Added; ++t)
          total[v] += factors[t] * Row::load(h.added[t] + row * kStride, v);
      }
      T* out = h.out + row * kStride;
      h.stream ? Row::template store<true>(out, total) : Row::store(out, total);
    };
    for (int64_t row = 0; row < h.rows;) {
      switch (kNarrow ? h.offsets[row + 1] - h.offsets[row] : 0) {
        case 1:
          row = run<1>(h, row, kStride, scale, finish);
          break;
        case 2:
          row = run<2>(h, row, kStride, scale, finish);
          break;
        case 3:
          row = run<3>(h, row, kStride, scale, finish);
          break;
        case 4:
          row = run<4>(h, row, kStride, scale, finish);
          break;
        case 5:
          row = run<5>(h, row, kStride, scale, finish);
          break;
        case 6:
          row = run<6>(h, row, kStride, scale, finish);
          break;
        default:
          row = run<0>(h, row, kStride, scale, finish);
      }
    }
  }

  static void choose(const Hop<T>& h) {
    void (*chosen)(const Hop<T>&) = any;
    if constexpr (Width > 1) {
      const bool packed = h.gathered_stride == kStride && h.out_stride == kStride;
      if (h.gathered && packed && !h.per_channel && h.added_count < 3) {
        static constexpr void (*kByAdded[])(const Hop<T>&) = {common<0>, common<1>, common<2>};
        chosen = kByAdded[h.added_count];
      }
    }
    chosen(h);
    if (h.stream) finish_streaming();
  }
};

template <typename T, int Width, bool Bfloat16 = false>
void hop(const Hop<T>& h) {
  const bool prefetch = h.offsets[h.rows] <= h.prefetch_limit;
  if constexpr (sizeof(T) == 4) {
    if (h.gathered && h.averages) {
      return prefetch ? Hops<T, Width, Bfloat16, true, true>::choose(h)
                      : Hops<T, Width, Bfloat16, false, true>::choose(h);
    }
  }
  prefetch ? Hops<T, Width, Bfloat16, true, false>::choose(h)
           : Hops<T, Width, Bfloat16, false, false>::choose(h);
}

}  // namespace
}  // namespace dfnets::cpu
