// Attention over a sparse pattern, with nothing kept for each entry. docs/kernel.md has the method.
#pragma once

#include "common/dropout.h"
#include "cpu/layers/gathers.h"

namespace dfnets::cpu {
namespace {

// What the walk over columns needs to know of a row, side by side in its record.
enum Field { kShift, kInverse, kMean, kOwn, kFields };

// The steps of attention for one group of heads.
template <typename Group>
class Attending {
  using ByHead = typename Group::ByHead;

 public:
  Attending(const Attention& call, const Group& group) : call_(call), group_(group) {}

  void forward(const Block& whole, float* result, float* shifts) const {
    const Group group = group_;
    float* const weights = stage(kWeights);
    ByHead shift = {}, total = {};  // they carry over between the parts of a long row
    in_parts(whole, [&](const Block block) DFNETS_LAMBDA {
      find_raw_scores(block, call_.by_row, call_.by_column, weights);
      Floats* const flat = registers(kWeights);
      const Rectifier last = rectifier();
      if (call_.score == kAdditive) {
        group.each_register(block, [&](int64_t i) DFNETS_LAMBDA { flat[i] = last.of(flat[i]); });
      }
      const bool continues = block.continues_a_row();
      const ByHead earlier_shift = shift;
      block.each_row([&](int64_t row, int64_t begin, int64_t end) DFNETS_LAMBDA {
        shift = continues ? earlier_shift : ByHead{} - __FLT_MAX__;
        for (int64_t e = begin; e < end; ++e) {
          const ByHead score = group.at(weights, block, e);
          shift = shift < score ? score : shift;
        }
        for (int64_t e = begin; e < end; ++e) group.at(weights, block, e) -= shift;
        group.write(shifts, row, shift);
      });
      group.each_register(block, values_to_fetch(),
                          [&](int64_t i) DFNETS_LAMBDA { flat[i] = exponential(flat[i]); });
      const ByHead earlier = continues ? total * shrinkage(earlier_shift - shift) : ByHead{};
      ByHead inverse = {};
      block.each_row([&](int64_t row, int64_t begin, int64_t end) DFNETS_LAMBDA {
        total = earlier;
        for (int64_t e = begin; e < end; ++e) total += group.at(weights, block, e);
        inverse = 1 / total;
        // Scores that are all -inf give NaN only if the rest of the row has no others.
        if (end < block.offsets[row + 1]) inverse = total == 0 ? total : inverse;
        for (int64_t e = begin; e < end; ++e) group.at(weights, block, e) *= inverse;
      });
      if (continues) rescale(result, block.first_row, earlier * inverse);
      drop(block, kWeights);
      sum_up(block, weights, call_.values, result);
    });
  }

  // With weights w, and d the gradient of each, a score's gradient is w (d - mean), where the mean
  // of d is weighted by w. A row that is too long for the stages is first walked for that alone.
  void row_gradients(const Block& whole, const float* upstream, const float* shifts, float* records,
                     float* of_by_row) const {
    const Group group = group_;
    float *const weights = stage(kWeights), *const of_weights = stage(kOfWeights);
    float *const raw = stage(kRaw), *const row_shifts = stage(kShifts);
    const bool is_long = whole.size() > kMostEntries, is_additive = call_.score == kAdditive;
    ByHead total = {}, weighted = {};
    for (int walks = is_long ? 2 : 1; walks > 0; --walks) {
      in_parts(whole, [&](const Block block) DFNETS_LAMBDA {
        find_raw_scores(block, call_.by_row, call_.by_column, raw);

        block.each_row([&](int64_t row, int64_t begin, int64_t end) DFNETS_LAMBDA {
          const ByHead shift = group.read(shifts, row);
          for (int64_t e = begin; e < end; ++e) group.at(row_shifts, block, e) = shift;
          group.write(records, kFields * row + kShift, shift);
        });
        find_weights(block, values_to_fetch());
        multiply(block, upstream, call_.values, of_weights);
        drop(block, kOfWeights);
        block.each_row([&](int64_t row, int64_t begin, int64_t end) DFNETS_LAMBDA {
          if (!is_long) total = weighted = ByHead{};
          if (!is_long || walks == 2) {
            for (int64_t e = begin; e < end; ++e) {
              total += group.at(weights, block, e);
              weighted += group.at(weights, block, e) * group.at(of_weights, block, e);
            }
          }
          if (walks == 2) return;
          const ByHead inverse = 1 / total, mean = weighted * inverse;
          ByHead sum = {};
          for (int64_t e = begin; e < end; ++e) {
            ByHead& weight = group.at(weights, block, e);
            weight *= inverse * (group.at(of_weights, block, e) - mean) * group.at(raw, block, e);
            sum += weight;
          }
          group.write(records, kFields * row + kInverse, inverse);
          group.write(records, kFields * row + kMean, mean);
          if (!is_additive) return;
          group.write(records, kFields * row + kOwn, group.read(call_.by_row, row));
          group.write(of_by_row, row,
                      block.continues_a_row() ? sum + group.read(of_by_row, row) : sum);
        });
        if (walks == 2 || is_additive) return;
        Gather gather = ends(call_.by_row, call_.by_column, weights);
        gather.result = of_by_row;
        group.weighted_sums(block, gather);
      });
    }
  }

  // The block is one of the transpose.
  void column_gradients(const Block& block, const float* upstream, const float* records,
                        float* of_values, float* of_by_column, float* of_vector,
                        float* of_edge_scores) const {
    const Group group = group_;
    float *const shifts = stage(kShifts), *const inverses = stage(kInverses),
                 *const means = stage(kMeans);
    for (int64_t e = block.begin; e < block.end; ++e) {
      const float* ahead = records + kFields * block.column_ahead(e) * group.heads + group.head;
      DFNETS_UNROLL
      for (int field = 0; field < kFields; ++field) __builtin_prefetch(ahead + field * group.heads);
      const int64_t record = int64_t{kFields} * block.columns[e];
      group.at(shifts, block, e) = group.read(records, record + kShift);
      group.at(inverses, block, e) = group.read(records, record + kInverse);
      group.at(means, block, e) = group.read(records, record + kMean);
    }
    if (call_.score == kAdditive) {
      find_raw_scores(block, call_.by_column, records + kOwn * group.heads, stage(kRaw), kFields);
    } else {
      find_raw_scores(block, call_.by_column, call_.by_row, stage(kRaw));
    }
    find_weights(block, upstream);
    multiply(block, call_.values, upstream, stage(kOfWeights));
    Floats *const weights = registers(kWeights), *const of_scores = registers(kOfWeights);
    Floats *const factors = registers(kShifts), *const rises = registers(kRaw);
    const Floats *const inverse = registers(kInverses), *const mean = registers(kMeans);
    const bool drops = find_factors(block, true);
    group.each_register(block, [&](int64_t i) DFNETS_LAMBDA {
      const Floats weight = weights[i] * inverse[i], factor = drops ? factors[i] : all(1);
      weights[i] = weight * factor;
      of_scores[i] = weight * (factor * of_scores[i] - mean[i]);
      rises[i] *= of_scores[i];
    });
    sum_up(block, stage(kWeights), upstream, of_values);
    float* const of_raw = stage(kRaw);
    // The scale of kDot does not apply to the edges' scores.
    float* const of_added = call_.score == kDot ? stage(kOfWeights) : of_raw;
    for (int64_t e = block.begin; of_edge_scores && e < block.end; ++e) {
      group.write(of_edge_scores, e, group.at(of_added, block, e));
    }
    if (call_.score == kAdditive) {
      block.each_row([&](int64_t column, int64_t begin, int64_t end) DFNETS_LAMBDA {
        ByHead sum = block.continues_a_row() ? group.read(of_by_column, column) : ByHead{};
        for (int64_t e = begin; e < end; ++e) sum += group.at(of_raw, block, e);
        group.write(of_by_column, column, sum);
      });
    } else {
      Gather gather = ends(call_.by_column, call_.by_row, of_raw);
      gather.result = of_by_column ? of_by_column : of_values, gather.adds = !of_by_column;
      gather.of_vector = call_.vector ? of_vector : nullptr;
      group.weighted_sums(block, gather);
    }
  }

 private:
  // Once the weights are found, kShifts holds dropout's factors.
  enum Stage { kRaw, kWeights, kOfWeights, kShifts, kInverses, kMeans };
  static_assert(kMeans < kStages);

  DFNETS_INLINE float* stage(Stage which) const { return group_.stage(which); }
  DFNETS_INLINE Floats* registers(Stage which) const {
    return reinterpret_cast<Floats*>(stage(which));
  }
  DFNETS_INLINE Rectifier rectifier() const { return {call_.is_elu, call_.slope}; }

  const float* values_to_fetch() const {
    return call_.values == call_.by_column ? nullptr : call_.values;
  }

  static ByHead shrinkage(ByHead exponent) {
    for (int h = 0; h < Group::kSize; ++h)
      Group::lane(exponent, h) = exponential(all(Group::lane(exponent, h)))[0];
    return exponent;
  }

  void rescale(float* table, int64_t row, ByHead factors) const {
    float* value = table + (row * group_.heads + group_.head) * group_.channels;
    for (int h = 0; h < group_.count; ++h) {
      for (int64_t c = 0; c < group_.channels; ++c) *value++ *= Group::lane(factors, h);
    }
  }

  Gather ends(const float* own, const float* other, float* stage) const {
    Gather gather = {};
    gather.own = own, gather.other = other, gather.stage = stage;
    gather.vector = call_.vector, gather.rectifier = rectifier();
    return gather;
  }

  void multiply(const Block& block, const float* own, const float* other, float* stage) const {
    Gather gather = {};
    gather.own = own, gather.other = other, gather.stage = stage;
    group_.products(block, gather);
  }

  void sum_up(const Block& block, float* weights, const float* other, float* result) const {
    Gather gather = {};
    gather.other = other, gather.stage = weights, gather.result = result;
    group_.weighted_sums(block, gather);
  }

  // The scores, but for kAdditive before the rectifier, and there with rows of `other` that are
  // `spacing` apart. All walks must find the very same values, or a huge score's weight is far off.
  __attribute__((noinline)) void find_raw_scores(const Block block, const float* own,
                                                 const float* other, float* raw,
                                                 int64_t spacing = 1) const {
    const Group group = group_;
    if (call_.score == kAdditive) {
      block.each_row([&](int64_t row, int64_t begin, int64_t end) DFNETS_LAMBDA {
        const ByHead held = group.read(own, row);
        for (int64_t e = begin; e < end; ++e) {
          __builtin_prefetch(other + spacing * block.column_ahead(e) * group.heads + group.head);
          group.at(raw, block, e) = held + group.read(other, spacing * block.columns[e]);
        }
      });
    } else {
      group.products(block, ends(own, other, raw));
    }
    if (const float scale = call_.scale; call_.score == kDot) {
      Floats* const flat = reinterpret_cast<Floats*>(raw);
      group.each_register(block, [&](int64_t i) DFNETS_LAMBDA { flat[i] *= scale; });
    }
    if (const float* added = call_.edge_scores) {
      for (int64_t e = block.begin; e < block.end; ++e)
        group.at(raw, block, e) += group.read(added, e);
    }
  }

  // From kRaw and kShifts, finds the weights but for their row's total. Leaves in kRaw what a
  // score's gradient is multiplied by on its way to the ends.
  __attribute__((noinline)) void find_weights(const Block block, const float* next) const {
    Floats *const raw = registers(kRaw), *const weights = registers(kWeights);
    const Floats *const shifts = registers(kShifts),
                        scale = all(call_.score == kDot ? call_.scale : 1);
    const Rectifier last = rectifier();
    const bool is_additive = call_.score == kAdditive;
    Group(group_).each_register(block, next, [&](int64_t i) DFNETS_LAMBDA {
      const Floats given = raw[i];
      weights[i] = exponential((is_additive ? last.of(given) : given) - shifts[i]);
      raw[i] = is_additive ? last.rise(given) : scale;
    });
  }

  // Puts what multiplies the softmax's result into kShifts, if anything does. The mask's column is
  // an entry's column times the heads, plus the head.
  __attribute__((noinline)) bool find_factors(const Block block, bool is_transposed) const {
    if (!call_.key && !call_.factors) return false;
    const Group group = group_;
    float* const factors = stage(kShifts);
    if (call_.key) {
      const DropoutMask mask = dropout_mask(call_.key, call_.dropout, false);
      const uint32_t node_factor = static_cast<uint32_t>(group.heads) * mask.column_factor;
      const uint32_t own = is_transposed ? node_factor : mask.row_factor;
      const uint32_t other = is_transposed ? mask.row_factor : node_factor;
      const Words heads =
          (Words(lane_numbers()) + static_cast<uint32_t>(group.head)) * mask.column_factor;
      block.each_row([&](int64_t row, int64_t begin, int64_t end) DFNETS_LAMBDA {
        const Words held = heads + (static_cast<uint32_t>(row) * own + mask.shift);
        for (int64_t e = begin; e < end; ++e) {
          const Words seeds = held + static_cast<uint32_t>(block.columns[e]) * other;
          __builtin_memcpy(&group.at(factors, block, e), &seeds, sizeof(ByHead));
        }
      });
      Floats *const flat = registers(kShifts),
                    kept = all(static_cast<float>(1 / (1 - call_.dropout)));
      group.each_register(block, [&](int64_t i) DFNETS_LAMBDA {
        flat[i] = scrambled(Words(flat[i])) >= mask.threshold ? kept : Floats{};
      });
    }
    if (const float* given = call_.factors) {
      const bool has_mask = call_.key;
      for (int64_t e = block.begin; e < block.end; ++e) {
        ByHead& factor = group.at(factors, block, e);
        factor = has_mask ? factor * group.read(given, e) : group.read(given, e);
      }
    }
    return true;
  }

  DFNETS_INLINE void drop(const Block& block, Stage which) const {
    if (!find_factors(block, false)) return;
    Floats *const flat = registers(which), *const factors = registers(kShifts);
    Group::each_register(block, [&](int64_t i) DFNETS_LAMBDA { flat[i] *= factors[i]; });
  }

  const Attention& call_;
  const Group group_;
};

template <typename Walk>
void attend(Share share, const int64_t* offsets, const int32_t* columns, const Attention& call,
            Walk walk) {
  const Rectifier mixing{call.is_elu, call.slope};
  in_groups(share, offsets, columns, call.heads, call.channels, call.vector ? &mixing : nullptr,
            [&](auto group, const Block& block) { walk(Attending(call, group), block); });
}

int64_t width_of_end(const Attention& call) {
  return call.heads * (call.score == kAdditive ? 1 : call.channels);
}

// `shifts` receives each row's highest score.
void attention(Share share, const int64_t* offsets, const int32_t* columns, Attention call,
               float* result, float* shifts) {
  prepare(share, result, call.heads * call.channels);
  prepare(share, shifts, call.heads);
  attend(share, offsets, columns, call, [&](const auto& attending, const Block& block) {
    attending.forward(block, result, shifts);
  });
}

// `records` is [rows, kFields, heads], and is filled for the next kernel.
void attention_row_gradients(Share share, const int64_t* offsets, const int32_t* columns,
                             Attention call, const float* upstream, const float* shifts,
                             float* records, float* of_by_row) {
  prepare(share, records, kFields * call.heads);
  prepare(share, of_by_row, width_of_end(call));
  attend(share, offsets, columns, call, [&](const auto& attending, const Block& block) {
    attending.row_gradients(block, upstream, shifts, records, of_by_row);
  });
}

// Runs on the transpose, with what there is for each entry in its order. The sums are the vector's
// gradient. Without `of_by_column`, that gradient is added to `of_values`.
void attention_column_gradients(Share share, const int64_t* offsets, const int32_t* rows,
                                Attention call, const float* upstream, const float* records,
                                float* of_values, float* of_by_column, float* of_edge_scores) {
  prepare(share, of_values, call.heads * call.channels);
  prepare(share, of_by_column, width_of_end(call));
  attend(share, offsets, rows, call, [&](const auto& attending, const Block& whole) {
    in_parts(whole, [&](const Block& block) {
      attending.column_gradients(block, upstream, records, of_values, of_by_column, share.sums,
                                 of_edge_scores);
    });
  });
}

}  // namespace
}  // namespace dfnets::cpu
