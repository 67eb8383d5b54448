// The loops that gather a block's rows of a dense table, for a group of heads at a time.
//
// They pass values for each entry and head through a "stage", a small array [entries of the block,
// Size]. Work on a stage fills whole registers whatever the heads are, and each loop stays so short
// that the processor overlaps many entries.
#pragma once

#include "cpu/layers/heads.h"

namespace dfnets::cpu {
namespace {

// A leaky ReLU, or an ELU.
struct Rectifier {
  bool is_elu;
  float slope;

  DFNETS_INLINE Floats of(Floats x) const {
    return x > 0 ? x : is_elu ? exponential(x) - 1 : slope * x;
  }
  DFNETS_INLINE Floats rise(Floats x) const {
    return x > 0 ? all(1) : is_elu ? exponential(x) : all(slope);
  }
};

// The tables have rows of `stride` values, and start at the first of `count` heads of `channels`.
struct Gather {
  const float *own, *other;  // read at an entry's row, and at its column
  const float* vector;       // if there is one, products are <vector, rectified(own + other)>
  Rectifier rectifier;
  float* stage;
  float *result, *of_vector;
  bool adds;  // to what the result holds
  int64_t stride, count, channels;
};

// Leaves a register for each entry in the stage, with each head's product spread over its lanes.
template <typename Shape, bool Mixed, bool Elu>
void products(const Block& given_block, const Gather& given) {
  const Block block = given_block;  // copies, which stores cannot change
  const Gather g = given;
  const Shape shape(g.count, g.channels);
  const Rectifier rectifier{Elu, g.rectifier.slope};
  Floats own[Shape::kRegisters], vector[Shape::kRegisters] = {},
                                 *out = reinterpret_cast<Floats*>(g.stage);
  if (Mixed) shape.each([&](int r) DFNETS_LAMBDA { vector[r] = shape.read(g.vector, r); });
  block.each_row([&](int64_t row, int64_t begin, int64_t end) DFNETS_LAMBDA {
    shape.each([&](int r) DFNETS_LAMBDA { own[r] = shape.read(g.own + row * g.stride, r); });
    for (int64_t e = begin; e < end; ++e, ++out) {
      shape.prefetch(g.other + block.column_ahead(e) * g.stride);
      const float* other = g.other + block.columns[e] * g.stride;
      const Floats merged = shape.merge([&](int r) DFNETS_LAMBDA {
        const Floats read = shape.read(other, r);
        return Mixed ? vector[r] * rectifier.of(own[r] + read) : own[r] * read;
      });
      *out = Shape::kMost == 1 && g.adds ? *out + merged : merged;
    }
  });
}

// The gradient of `products` for `own`, given theirs in the stage. Without a vector that is the
// weighted sum of the other rows.
template <typename Shape, bool Mixed, bool Elu>
void weighted_sums(const Block& given_block, const Gather& given) {
  const Block block = given_block;
  const Gather g = given;
  const Shape shape(g.count, g.channels);
  const Rectifier rectifier{Elu, g.rectifier.slope};
  const float* weights = g.stage;
  Floats of_vector[Shape::kRegisters] = {};
  block.each_row([&](int64_t row, int64_t begin, int64_t end) DFNETS_LAMBDA {
    Floats own[Shape::kRegisters] = {}, total[Shape::kRegisters] = {};
    shape.each([&](int r) DFNETS_LAMBDA {
      if (Mixed) own[r] = shape.read(g.own + row * g.stride, r);
    });
    for (int64_t e = begin; e < end; ++e, weights += Shape::kMost) {
      shape.prefetch(g.other + block.column_ahead(e) * g.stride);
      const float* other = g.other + block.columns[e] * g.stride;
      shape.each([&](int r) DFNETS_LAMBDA {
        const Floats weight = shape.spread(weights, r), read = shape.read(other, r);
        if (Mixed) {
          const Floats raw = own[r] + read, risen = weight * rectifier.rise(raw);
          total[r] += risen;
          of_vector[r] += Elu ? weight * rectifier.of(raw) : risen * raw;
        } else {
          total[r] += weight * read;
        }
      });
    }
    float* result = g.result + row * g.stride;
    shape.each([&](int r) DFNETS_LAMBDA {
      if (Mixed) total[r] *= shape.read(g.vector, r);
      shape.write(result, r, g.adds ? shape.read(result, r) + total[r] : total[r]);
    });
  });
  if (!Mixed || !g.of_vector) return;
  shape.each([&](int r) DFNETS_LAMBDA {
    shape.write(g.of_vector, r, shape.read(g.of_vector, r) + of_vector[r]);
  });
}

using GatherLoop = void (*)(const Block&, const Gather&);

// The loops for one way of laying heads out in registers.
struct Layout {
  int heads;
  int64_t channels;                       // the most of each head that one loop takes
  GatherLoop products[2][2], sums[2][2];  // by whether registers are full, and there is a vector
};

template <int Span, int Parts, int Depth, bool Elu = false>
constexpr Layout layout_of() {
  using Padded = Heads<Span, Parts, Depth, false>;
  using Full = Heads<Span, Parts, Depth, true>;
  return {Full::kMost,
          Span * Depth,
          {{products<Padded, false, false>, products<Padded, true, Elu>},
           {products<Full, false, false>, products<Full, true, Elu>}},
          {{weighted_sums<Padded, false, false>, weighted_sums<Padded, true, Elu>},
           {weighted_sums<Full, false, false>, weighted_sums<Full, true, Elu>}}};
}

// Four heads that fill `Depth` registers each, without a vector.
template <int Depth>
constexpr Layout wide_layout() {
  using Full = Heads<kLanes, 4, Depth, true>;
  return {4,
          kLanes * Depth,
          {{}, {products<Full, false, false>}},
          {{}, {weighted_sums<Full, false, false>}}};
}

// `mixing` is the rectifier, if there is a vector. An ELU is rare there, so it has just one layout.
Layout layout_for(int64_t heads, int64_t channels, const Rectifier* mixing) {
  if (mixing && mixing->is_elu) return layout_of<kLanes, 1, 1, true>();
  if constexpr (kLanes == 16) {  // there are 32 registers
    if (!mixing && heads % 4 == 0 && channels == 2 * kLanes) return wide_layout<2>();
    if (!mixing && heads % 4 == 0 && channels == 4 * kLanes) return wide_layout<4>();
  }
  if constexpr (kLanes > 4) {
    if (channels == 4 && heads > 1) return layout_of<4, 4, 1>();
  }
  if constexpr (kLanes > 8) {
    if (channels == 8 && heads > 1) return layout_of<kLanes / 2, 4, 1>();
  }
  if (channels <= kLanes) return heads > 2 ? layout_of<kLanes, 4, 1>() : layout_of<kLanes, 1, 1>();
  return channels <= 2 * kLanes ? layout_of<kLanes, 2, 2>() : layout_of<kLanes, 1, 4>();
}

template <int Count>
struct Several {
  typedef float Floats __attribute__((vector_size(Count * sizeof(float))));
};

// Compilers make slow code for a vector of one.
template <>
struct Several<1> {
  using Floats = float;
};

// Up to `Size` heads, from `head` on, of tables that are [rows, heads] or [rows, heads, channels].
template <int Size>
struct Group {
  using ByHead = typename Several<Size>::Floats;

  static constexpr int kSize = Size;

  const Layout& layout;
  int64_t heads, channels, head, count;
  float* spare;

  DFNETS_INLINE float* stage(int number) const { return spare + number * kStageSize; }

  // A stage's values for entry e.
  static DFNETS_INLINE ByHead& at(float* stage, const Block& block, int64_t e) {
    return reinterpret_cast<ByHead*>(stage)[e - block.begin];
  }

  // Calls step(i) for the stages' registers.
  template <typename Step>
  static DFNETS_INLINE void each_register(const Block& block, Step step) {
    for (int64_t i = 0, size = block.size() * Size; i * kLanes < size; ++i) step(i);
  }

  // The same, and meanwhile fetches the rows of the table that will be gathered next, if any.
  template <typename Step>
  DFNETS_INLINE void each_register(const Block& block, const float* next, Step step) const {
    if (!next || Size < 4 || count * channels > 64) return each_register(block, step);
    const int64_t last = count * channels - 1, stride = heads * channels;
    next += head * channels;
    each_register(block, [&](int64_t i) DFNETS_LAMBDA {
      DFNETS_UNROLL
      for (int k = 0; k < kLanes / Size; ++k) {
        const float* row =
            next + stride * block.columns[least(block.begin + i * (kLanes / Size) + k, block.last)];
        DFNETS_UNROLL
        for (int c = 0; c < 64; c += 16) __builtin_prefetch(row + least(c, last), 0, 2);
      }
      step(i);
    });
  }

  static DFNETS_INLINE float& lane(ByHead& value, int h) {
    return reinterpret_cast<float*>(&value)[h];
  }

  DFNETS_INLINE ByHead read(const float* table, int64_t row) const {
    ByHead value;
    if (Size == 1 || count == Size) {
      __builtin_memcpy(&value, table + row * heads + head, sizeof value);
    } else {
      const Floats padded = load(table + row * heads + head, count);
      __builtin_memcpy(&value, &padded, sizeof value);
    }
    return value;
  }

  DFNETS_INLINE void write(float* table, int64_t row, ByHead value) const {
    if (Size == 1 || count == Size) {
      __builtin_memcpy(table + row * heads + head, &value, sizeof value);
    } else {
      Floats padded = {};
      __builtin_memcpy(&padded, &value, sizeof value);
      store(table + row * heads + head, padded, count);
    }
  }

  // Fills the stage with each entry's products.
  void products(const Block& block, Gather gather) const {
    for (int64_t c = 0; c < channels; c += layout.channels) {
      gather.adds = c > 0;
      run(layout.products, block, gather, c);
    }
    Floats* stage = reinterpret_cast<Floats*>(gather.stage);
    int64_t size = block.size();
    for (int span = kLanes / Size; span > 1; span /= 2) {
      stage[size] = Floats{};
      size = (size + 1) / 2;
      for (int64_t i = 0; i < size; ++i) stage[i] = sum_pairs(stage[2 * i], stage[2 * i + 1]);
    }
  }

  void weighted_sums(const Block& block, Gather gather) const {
    gather.adds |= block.continues_a_row();
    for (int64_t c = 0; c < channels; c += layout.channels) run(layout.sums, block, gather, c);
  }

 private:
  void run(const GatherLoop (&loops)[2][2], const Block& block, Gather g, int64_t c) const {
    const auto move = [&](auto*& table) { table = table ? table + head * channels + c : table; };
    move(g.own), move(g.other), move(g.vector), move(g.result), move(g.of_vector);
    g.stride = heads * channels, g.count = count, g.channels = least(layout.channels, channels - c);
    loops[count == Size && g.channels == layout.channels][g.vector != nullptr](block, g);
  }
};

// Cuts a block so that it fits the stages. An empty one is walked too.
template <typename Walk>
DFNETS_INLINE void in_parts(const Block& block, Walk walk) {
  Block part = block;
  do {
    part.end = least(part.begin + kMostEntries, block.end);
    walk(part);
    part.begin = part.end;
  } while (part.begin < block.end);
}

// Calls walk(group, block) for each block of rows and group of heads.
template <typename Walk>
void in_groups(Share share, const int64_t* offsets, const int32_t* columns, int64_t heads,
               int64_t channels, const Rectifier* mixing, Walk walk) {
  const Layout layout = layout_for(heads, channels, mixing);
  in_blocks(share, offsets, columns, [&](const Block block) {
    for (int64_t head = 0; head < heads; head += layout.heads) {
      const int64_t count = least(layout.heads, heads - head);
      const auto try_size = [&](auto group) {
        if (group.kSize == layout.heads) walk(group, block);
      };
      try_size(Group<1>{layout, heads, channels, head, count, share.spare});
      try_size(Group<2>{layout, heads, channels, head, count, share.spare});
      try_size(Group<4>{layout, heads, channels, head, count, share.spare});
      if constexpr (kLanes >= 8)
        try_size(Group<kLanes>{layout, heads, channels, head, count, share.spare});
      if constexpr (kLanes == 16)
        try_size(Group<kLanes / 2>{layout, heads, channels, head, count, share.spare});
    }
  });
}

}  // namespace
}  // namespace dfnets::cpu
