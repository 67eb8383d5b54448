// Compiled once per instruction set, with DFNETS_KERNELS and DFNETS_LAYERS naming tables and
// DFNETS_VECTOR_BYTES the register size. Everything here has internal linkage and uses no standard
// templates: the linker could otherwise hand an AVX-512 copy of a function to a machine without it.
#include "cpu/kernels.h"

#include "cpu/hop.h"
#include "cpu/keep.h"

namespace dfnets::cpu {
namespace {

constexpr int kAccumulators = 8;
constexpr int kPrefetchRows = 24;

template <typename T, int Width>
struct Slab : SlabRow<T, Width> {
  using Row = SlabRow<T, Width>;
  using Row::kLanes, Row::kVectors, Row::vectors;
  using typename Row::Register, typename Row::Vector;

  // Calls move(node, row, c, count, factor) for each vector of a row that is one run of memory,
  // with the `count` channels that are left from c, and strided(node, row, factor) for any other
  // row.
  template <typename Move, typename Strided>
  static DFNETS_INLINE void for_each_node(const NodeRows<T> nodes, Move move, Strided strided) {
    int64_t length = 1;
    T factor = 1;
    for (int64_t row = 0; row < nodes.rows; ++row) {
      if (nodes.offsets && nodes.offsets[row + 1] - nodes.offsets[row] != length) {
        length = nodes.offsets[row + 1] - nodes.offsets[row];
        const T root = length ? __builtin_sqrtf(static_cast<float>(length)) : 1;
        factor = nodes.divides ? 1 / root : root;
      }
      T* node = nodes.data + nodes.order[row] * nodes.node_stride;
      if (!nodes.stream && row + kPrefetchRows < nodes.rows) {
        Row::prefetch(nodes.data + nodes.order[row + kPrefetchRows] * nodes.node_stride);
      }
      if (nodes.channel_stride != 1) {
        strided(node, row, factor);
      } else if (nodes.channels == Width) {
        DFNETS_UNROLL
        for (int c = 0; c < Width; c += kLanes) move(node, row, c, kLanes, factor);
      } else {
        DFNETS_UNROLL
        for (int c = 0; c < Width; c += kLanes) move(node, row, c, nodes.channels - c, factor);
      }
    }
  }

  static void pack(const NodeRows<T>& from, T* slab) {
    for_each_node(
        from,
        [=](T* node, int64_t row, int c, int count, T factor) {
          const Register own = count > 0 ? load_first<Register>(node + c, count) : Register{};
          *vectors(slab + row * Width + c) = factor * own;
        },
        [=](T* node, int64_t row, T factor) {
          for (int c = 0; c < from.channels; ++c) {
            slab[row * Width + c] = factor * node[c * from.channel_stride];
          }
          for (int c = from.channels; c < Width; ++c) slab[row * Width + c] = 0;
        });
  }

  static void unpack(const T* slab, const T* shift, const NodeRows<T>& to) {
    const bool streams = to.stream;
    for_each_node(
        to,
        [=](T* node, int64_t row, int c, int count, T factor) {
          const Register own = factor * *vectors(slab + row * Width + c) + *vectors(shift + c);
          if constexpr (Row::kBytes >= 16) {
            if (streams) return Row::stream(vectors(node + c), own);
          }
          if (count > 0) store_first(node + c, own, count);
        },
        [=](T* node, int64_t row, T factor) {
          for (int c = 0; c < to.channels; ++c) {
            node[c * to.channel_stride] = factor * slab[row * Width + c] + shift[c];
          }
        });
    if (streams) finish_streaming();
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

// The same on a slab of bfloat16. Packing goes through a few float32 rows at a time.
template <int Width>
struct Bfloat16Slab {
  using Row = SlabRow<float, Width, true>;
  using Vector = typename Row::Vector;
  static constexpr int kVectors = Row::kVectors, kStride = Row::kStride;
  static constexpr int kPartRows = 4096 / Width;

  static NodeRows<float> part_of(NodeRows<float> nodes, int64_t first) {
    nodes.order += first;
    nodes.offsets = nodes.offsets ? nodes.offsets + first : nullptr;
    nodes.rows = nodes.rows - first < kPartRows ? nodes.rows - first : kPartRows;
    return nodes;
  }

  static void pack(const NodeRows<float>& from, float* slab) {
    alignas(64) float wide[kPartRows * Width];
    for (int64_t first = 0; first < from.rows; first += kPartRows) {
      const NodeRows<float> part = part_of(from, first);
      Slab<float, Width>::pack(part, wide);
      for (int64_t row = 0; row < part.rows; ++row) {
        Row::store(slab + (first + row) * kStride, Row::vectors(wide + row * Width));
      }
    }
  }

  static void unpack(const float* slab, const float* shift, const NodeRows<float>& to) {
    alignas(64) float wide[kPartRows * Width];
    for (int64_t first = 0; first < to.rows; first += kPartRows) {
      const NodeRows<float> part = part_of(to, first);
      for (int64_t row = 0; row < part.rows; ++row) {
        DFNETS_UNROLL
        for (int v = 0; v < kVectors; ++v) {
          Row::vectors(wide + row * Width)[v] = Row::load(slab + (first + row) * kStride, v);
        }
      }
      Slab<float, Width>::unpack(wide, shift, part);
    }
  }

  static void accumulate(const float* slab, float weight, int64_t rows, float* total) {
    for (int64_t at = 0; at < rows * kStride; at += kStride) {
      Vector sum[kVectors];
      DFNETS_UNROLL
      for (int v = 0; v < kVectors; ++v) {
        sum[v] = Row::load(total + at, v) + weight * Row::load(slab + at, v);
      }
      Row::store(total + at, sum);
    }
  }

  static void dot(const float* left, const float* right, int64_t rows, float* per_channel) {
    Vector total[kVectors] = {};
    for (int64_t at = 0; at < rows * kStride; at += kStride) {
      DFNETS_UNROLL
      for (int v = 0; v < kVectors; ++v)
        total[v] += Row::load(left + at, v) * Row::load(right + at, v);
    }
    DFNETS_UNROLL
    for (int v = 0; v < kVectors; ++v) Row::vectors(per_channel)[v] = total[v];
  }
};

template <typename T>
constexpr int kWidestFor = kAccumulators * DFNETS_VECTOR_BYTES / sizeof(T);

template <typename T, int Width>
constexpr SlabKernels<T> slab_kernels() {
  if constexpr (Width <= kWidestFor<T>) {
    using S = Slab<T, Width>;
    return {hop<T, Width>, S::pack, S::unpack, S::accumulate, S::dot};
  } else {
    return {};
  }
}

template <int Width>
constexpr SlabKernels<float> bfloat16_kernels() {
  if constexpr (Width <= kWidestFor<float>) {
    using S = Bfloat16Slab<Width>;
    return {hop<float, Width, true>, S::pack, S::unpack, S::accumulate, S::dot};
  } else {
    return {};
  }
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

const Kernels DFNETS_KERNELS = {typed_kernels<float>(),
                                typed_kernels<double>(),
                                {{},
                                 {},
                                 {},
                                 {},
                                 bfloat16_kernels<16>(),
                                 bfloat16_kernels<32>(),
                                 bfloat16_kernels<64>(),
                                 bfloat16_kernels<128>()},
                                all_below,
                                ascending,
                                &DFNETS_LAYERS};

}  // namespace dfnets::cpu
