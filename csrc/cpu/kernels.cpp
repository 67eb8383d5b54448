// Compiled once per instruction set, with DFNETS_KERNELS naming the table and DFNETS_VECTOR_BYTES
// the register size. Everything here has internal linkage and uses no standard templates: the
// linker could otherwise hand an AVX-512 copy of a function to a machine without it.
#include "cpu/kernels.h"

#define DFNETS_UNROLL _Pragma("GCC unroll 16")

namespace dfnets::cpu {
namespace {

constexpr int kAccumulators = 8;
constexpr int kCacheLine = 64;
constexpr int kPrefetchRows = 12;

template <typename T, int Width>
struct Slab {
  static constexpr int kRowBytes = Width * sizeof(T);
  static constexpr int kBytes = kRowBytes < DFNETS_VECTOR_BYTES ? kRowBytes : DFNETS_VECTOR_BYTES;
  static constexpr int kLanes = kBytes / sizeof(T);
  static constexpr int kVectors = Width / kLanes;
  typedef T Vector __attribute__((vector_size(kBytes), aligned(sizeof(T)), may_alias));

  static Vector* vectors(T* row) { return reinterpret_cast<Vector*>(row); }
  static const Vector* vectors(const T* row) { return reinterpret_cast<const Vector*>(row); }

  static void prefetch(const T* row) {
    DFNETS_UNROLL
    for (int byte = 0; byte < kRowBytes; byte += kCacheLine) {
      __builtin_prefetch(reinterpret_cast<const char*>(row) + byte);
    }
  }

  static void copy(const T* from, T* to) {
    DFNETS_UNROLL
    for (int v = 0; v < kVectors; ++v) vectors(to)[v] = vectors(from)[v];
  }

  // A store that does not first read its cache line from memory.
  static void stream(Vector* to, Vector value) {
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

  static void add_scaled(Vector* total, T factor, const T* row) {
    DFNETS_UNROLL
    for (int v = 0; v < kVectors; ++v) total[v] += factor * vectors(row)[v];
  }

  template <bool Prefetch>
  static void gather(Vector* total, const Hop<T>& h, int64_t& entry, int64_t end, int64_t stride) {
    for (; entry < end; ++entry) {
      // Columns are known not to be negative, and unsigned ones need no sign extension.
      if (Prefetch) {
        prefetch(h.gathered + static_cast<uint32_t>(h.columns[entry + kPrefetchEntries]) * stride);
      }
      add_scaled(total, h.values[entry],
                 h.gathered + static_cast<uint32_t>(h.columns[entry]) * stride);
    }
  }

  template <bool Prefetch>
  static void any_hop(const Hop<T>& shared) {
    const Hop<T> h = shared;
    int64_t entry = h.offsets[0];
    for (int64_t row = 0; row < h.rows; ++row) {
      Vector total[kVectors] = {};
      if (h.gathered) gather<Prefetch>(total, h, entry, h.offsets[row + 1], h.gathered_stride);
      if (h.scale) {
        DFNETS_UNROLL
        for (int v = 0; v < kVectors; ++v) total[v] *= vectors(h.scale)[v];
      }
      for (int t = 0; t < h.added_count; ++t) {
        const Vector* own = vectors(h.added[t] + row * Width);
        DFNETS_UNROLL
        for (int v = 0; v < kVectors; ++v) total[v] += vectors(h.factors[t])[v] * own[v];
      }
      DFNETS_UNROLL
      for (int v = 0; v < kVectors; ++v) vectors(h.out + row * h.out_stride)[v] = total[v];
    }
  }

  // Slab to slab with shared coefficients. Rows are short, so it pays to decide at compile time
  // what else a row needs.
  template <bool Prefetch, bool Scaled, int Added>
  static void common_hop(const Hop<T>& shared) {
    const Hop<T> h = shared;
    const T scale = Scaled ? *h.scale : 1;
    T factors[kMostAdded];
    for (int t = 0; t < Added; ++t) factors[t] = *h.factors[t];
    int64_t entry = h.offsets[0];
    for (int64_t row = 0; row < h.rows; ++row) {
      Vector total[kVectors] = {};
      gather<Prefetch>(total, h, entry, h.offsets[row + 1], Width);
      DFNETS_UNROLL
      for (int v = 0; v < kVectors; ++v) total[v] *= scale;
      DFNETS_UNROLL
      for (int t = 0; t < Added; ++t) add_scaled(total, factors[t], h.added[t] + row * Width);
      if (h.stream) {
        DFNETS_UNROLL
        for (int v = 0; v < kVectors; ++v) stream(vectors(h.out + row * Width) + v, total[v]);
      } else {
        DFNETS_UNROLL
        for (int v = 0; v < kVectors; ++v) vectors(h.out + row * Width)[v] = total[v];
      }
    }
#ifdef __x86_64__
    if (h.stream) __builtin_ia32_sfence();
#endif
  }

  template <bool Prefetch>
  static void choose_hop(const Hop<T>& h) {
    if constexpr (kRowBytes >= 32) {
      const bool packed = h.gathered_stride == Width && h.out_stride == Width;
      if (h.gathered && packed && !h.per_channel && h.added_count < 3) {
        static constexpr void (*kVariants[2][3])(const Hop<T>&) = {
            {common_hop<Prefetch, false, 0>, common_hop<Prefetch, false, 1>,
             common_hop<Prefetch, false, 2>},
            {common_hop<Prefetch, true, 0>, common_hop<Prefetch, true, 1>,
             common_hop<Prefetch, true, 2>}};
        return kVariants[h.scale != nullptr][h.added_count](h);
      }
    }
    any_hop<Prefetch>(h);
  }

  static void hop(const Hop<T>& h) {
    if (h.offsets[h.rows] <= h.prefetch_limit) {
      choose_hop<true>(h);
    } else {
      choose_hop<false>(h);
    }
  }

  // Calls whole(node, row) where a row is one run of memory, and partial(node, row) elsewhere.
  template <typename Whole, typename Partial>
  static void for_each_node(const NodeRows<T> nodes, Whole whole, Partial partial) {
    const bool is_whole = nodes.channels == Width && nodes.channel_stride == 1;
    for (int64_t row = 0; row < nodes.rows; ++row) {
      T* node = nodes.data + nodes.order[row] * nodes.node_stride;
      if (is_whole) {
        if (row + kPrefetchRows < nodes.rows) {
          prefetch(nodes.data + nodes.order[row + kPrefetchRows] * nodes.node_stride);
        }
        whole(node, row);
      } else {
        partial(node, row);
      }
    }
  }

  static void pack(const NodeRows<T>& from, T* slab) {
    for_each_node(
        from, [=](T* node, int64_t row) { copy(node, slab + row * Width); },
        [=](T* node, int64_t row) {
          for (int c = 0; c < from.channels; ++c) {
            slab[row * Width + c] = node[c * from.channel_stride];
          }
          for (int c = from.channels; c < Width; ++c) slab[row * Width + c] = 0;
        });
  }

  static void unpack(const T* slab, const NodeRows<T>& to) {
    for_each_node(
        to, [=](T* node, int64_t row) { copy(slab + row * Width, node); },
        [=](T* node, int64_t row) {
          for (int c = 0; c < to.channels; ++c) node[c * to.channel_stride] = slab[row * Width + c];
        });
  }

  static void accumulate(const T* slab, T weight, int64_t rows, T* total) {
    for (int64_t v = 0; v < rows * kVectors; ++v) vectors(total)[v] += weight * vectors(slab)[v];
  }

  static void dot(const T* left, const T* right, int64_t rows, T* per_channel) {
    Vector total[kVectors] = {};
    for (int64_t at = 0; at < rows * Width; at += Width) {
      DFNETS_UNROLL
      for (int v = 0; v < kVectors; ++v) total[v] += vectors(left + at)[v] * vectors(right + at)[v];
    }
    DFNETS_UNROLL
    for (int v = 0; v < kVectors; ++v) vectors(per_channel)[v] = total[v];
  }
};

template <typename T>
constexpr int kWidestFor = kAccumulators * DFNETS_VECTOR_BYTES / sizeof(T);

template <typename T, int Width>
constexpr SlabKernels<T> slab_kernels() {
  if constexpr (Width <= kWidestFor<T>) {
    using S = Slab<T, Width>;
    return {S::hop, S::pack, S::unpack, S::accumulate, S::dot};
  } else {
    return {};
  }
}

// The flags come first, in a loop that vectorises; the copy after it has no branch to mispredict.
template <typename T>
int64_t keep(const DropoutMask& shared_mask, uint32_t row, const int32_t* columns, const T* values,
             int64_t count, int32_t* kept_columns, T* kept_values) {
  constexpr int kBlock = 128;
  const DropoutMask mask = shared_mask;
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

template <typename T>
constexpr TypedKernels<T> typed_kernels() {
  return {
      kWidestFor<T>,
      {slab_kernels<T, 1>(), slab_kernels<T, 2>(), slab_kernels<T, 4>(), slab_kernels<T, 8>(),
       slab_kernels<T, 16>(), slab_kernels<T, 32>(), slab_kernels<T, 64>(), slab_kernels<T, 128>()},
      keep<T>};
}

bool all_below(const int32_t* indices, int64_t count, uint32_t limit) {
  uint32_t largest = 0;  // as unsigned, negative indices are the largest of all
  for (int64_t i = 0; i < count; ++i) {
    const auto index = static_cast<uint32_t>(indices[i]);
    largest = index > largest ? index : largest;
  }
  return count == 0 || largest < limit;
}

bool ascending(const int64_t* offsets, int64_t count) {
  int64_t descents = 0;
  for (int64_t i = 1; i < count; ++i) descents += offsets[i] < offsets[i - 1];
  return descents == 0;
}

}  // namespace

const Kernels DFNETS_KERNELS = {typed_kernels<float>(), typed_kernels<double>(), all_below,
                                ascending};

}  // namespace dfnets::cpu
