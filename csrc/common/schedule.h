// Turns a call into passes over the rows. Backends only know how to run one pass.
// docs/kernel.md derives the formulas.
#pragma once

#include "common/arguments.h"

namespace dfnets {

// Node-by-channel buffers. The first kInputCount hold the inputs and are only read.
enum Slot : int { kEven = kInputCount, kOdd, kIterate, kSum, kRamp, kSlotCount };

// scale * coefficients[row] * slot, where the feedforward rows follow the feedback rows and
// row kNone stands for 1.
struct Term {
  int slot = kNone;
  int row = kNone;
  double scale = 1;
};

constexpr int kMostAdded = 3;

// value = matrix @ gathered + sum(added), row by row. Each use of the value is optional.
struct Pass {
  Term gathered;
  Term added[kMostAdded];
  int store = kNone;       // slot = value
  int emit = kNone;        // output = value
  bool sum = false;        // kSum += value
  double ramp_weight = 0;  // kRamp += ramp_weight * value
  Term dot;                // coefficient_gradient[row] += scale * <value, slot>
};

enum Polynomial : int { kIdentity, kFeedback, kFeedforward };  // I, P and Q

struct Operand {
  int slot = kNone;
  Polynomial polynomial = kIdentity;
  double scale = 1;
};

// Either `repeats` times u = A u + B v, for the operands' polynomials A and B, or, if `against`
// is a slot, the gradient of <A u, against> in the coefficients of A.
struct Stage {
  Operand u, v;
  int store = kNone;
  int emit = kNone;
  int64_t repeats = 1;
  bool sums = false;
  bool ramps = false;
  int against = kNone;
};

class Schedule {
 public:
  explicit Schedule(const FilterCall& call)
      : feedback_order_(call.feedback.count),
        feedforward_order_(call.feedforward.count - 1),
        chebyshev_scale_(call.chebyshev_scale) {
    const int64_t steps = feedback_order_ == 0 ? 1 : call.steps;
    const int state = call.inputs[kState].data ? kState : kX;
    if (call.inputs[kUpstream].data) {
      plan_backward(call, steps, state);
    } else {
      plan_forward(steps, kX, state);
    }
  }

  int64_t size() const {
    int64_t passes = 0;
    for (int s = 0; s < stage_count_; ++s) passes += stages_[s].repeats * pass_count(stages_[s]);
    return passes;
  }

  DFNETS_SHARED Pass pass_at(int64_t index) const {
    const Stage* stage = stages_;
    for (; index >= stage->repeats * pass_count(*stage); ++stage) {
      index -= stage->repeats * pass_count(*stage);
    }
    const int count = pass_count(*stage), place = static_cast<int>(index % count);
    return stage->against == kNone ? horner_pass(*stage, index / count, count - 1 - place)
                                   : moment_pass(*stage, place + lowest_power(stage->u));
  }

  template <typename Run>
  void for_each_pass(Run&& run) const {
    for (int64_t index = 0, passes = size(); index < passes; ++index) run(pass_at(index));
  }

  // Bit s is set if any pass touches slot s.
  unsigned slots_used() const {
    Schedule brief = *this;
    for (Stage& stage : brief.stages_) stage.repeats = stage.repeats < 3 ? stage.repeats : 3;
    unsigned used = 0;
    const auto mark = [&](int slot) { used |= slot == kNone ? 0u : 1u << slot; };
    brief.for_each_pass([&](const Pass& pass) {
      mark(pass.gathered.slot);
      for (const Term& term : pass.added) mark(term.slot);
      mark(pass.store);
      mark(pass.dot.slot);
    });
    return used;
  }

 private:
  static constexpr int kMostStages = 10;

  Stage& add(Operand u, Operand v = {}) {
    Stage& stage = stages_[stage_count_++];
    stage.u = u;
    stage.v = v;
    return stage;
  }

  // Without feedback P is zero, and the operand drops out.
  Operand fed_back(int slot) const {
    return feedback_order_ ? Operand{slot, kFeedback} : Operand{};
  }

  void plan_forward(int64_t steps, int x, int state) {
    // Folding Q x into every step reads x on q more hops, each about a quarter of a product.
    const double p = feedback_order_, q = feedforward_order_, t = static_cast<double>(steps);
    Operand forcing{x, kFeedforward};
    if (q + t * p < t * ((p > q ? p : q) + q / 4) && steps > 1) {
      add(forcing).store = kSum;
      forcing = {kSum, kIdentity};
    }
    Stage& recursion = add(fed_back(state), forcing);
    recursion.repeats = steps;
    recursion.emit = kResult;
  }

  // With k_t = P'^t g: last = k_(T-1), sum = k_0 + ... + k_(T-1), ramp = sum of t k_(t-1), t < T.
  void plan_backward(const FilterCall& call, int64_t steps, int state) {
    const bool coefficients = call.coefficient_gradient != nullptr;
    const bool x = call.outputs[kResult].data != nullptr;
    // Started from x, the filter is one polynomial, so its transpose is the same recursion.
    if (x && state == kX && !coefficients) return plan_forward(steps, kUpstream, kUpstream);
    int last = kUpstream, sum = kUpstream;
    if (steps > 1) {
      if (x || coefficients) add({kUpstream}).store = kSum;
      if (coefficients) add({kUpstream}).store = kRamp;
      Stage& chain = add({kUpstream, kFeedback});
      chain.repeats = steps - 1;
      chain.store = last = kIterate;
      chain.sums = x || coefficients;
      chain.ramps = coefficients;
      sum = kSum;
    }
    if (x) add(state == kX ? fed_back(last) : Operand{}, {sum, kFeedforward}).emit = kResult;
    if (call.outputs[kStateGradient].data) add(fed_back(last)).emit = kStateGradient;
    if (!coefficients) return;
    add({sum, kFeedforward}).against = kX;
    if (feedback_order_ == 0) return;
    add({last, kFeedback, static_cast<double>(steps)}).against = state;
    if (steps > 1) {
      add({kRamp, kFeedforward}).store = kSum;
      add({kSum, kFeedback}).against = kX;
    }
  }

  DFNETS_SHARED int lowest_power(const Operand& operand) const {
    return operand.polynomial == kFeedback ? 1 : 0;
  }

  DFNETS_SHARED int degree(const Operand& operand) const {
    if (operand.slot == kNone || operand.polynomial == kIdentity) return 0;
    return operand.polynomial == kFeedback ? feedback_order_ : feedforward_order_;
  }

  DFNETS_SHARED int degree(const Stage& stage) const {
    return degree(stage.u) > degree(stage.v) ? degree(stage.u) : degree(stage.v);
  }

  // A lone leading term is gathered straight from its operand, which saves a pass.
  DFNETS_SHARED int pass_count(const Stage& stage) const {
    if (stage.against != kNone) return degree(stage.u) + 1 - lowest_power(stage.u);
    return degree(stage) + (degree(stage.u) == degree(stage.v) ? 1 : 0);
  }

  DFNETS_SHARED Term term(const Operand& operand, int power) const {
    if (operand.slot == kNone || power < lowest_power(operand) || power > degree(operand)) {
      return {};
    }
    if (operand.polynomial == kIdentity) return {operand.slot, kNone, operand.scale};
    if (operand.polynomial == kFeedback) return {operand.slot, power - 1, -operand.scale};
    return {operand.slot, feedback_order_ + power, operand.scale};
  }

  DFNETS_SHARED static int alternating(int64_t index) {
    return kEven + static_cast<int>(index & 1);
  }

  // A one-pass step gathers the previous iterate, so it cannot overwrite it.
  DFNETS_SHARED int iterate_slot(const Stage& stage, int64_t repeat) const {
    return pass_count(stage) == 1 ? alternating(repeat) : static_cast<int>(kIterate);
  }

  // b_j = L b_(j+1) + a_j u + c_j v; b_0 is the stage's value. In the Chebyshev basis (Clenshaw)
  // the product is doubled for j > 0, and b_(j+2), which b_j is about to overwrite, is subtracted.
  DFNETS_SHARED Pass horner_pass(const Stage& stage, int64_t repeat, int power) const {
    Operand u = stage.u;
    if (repeat > 0) u.slot = iterate_slot(stage, repeat - 1);
    const auto partial = [&](int j) {
      if (j < pass_count(stage)) return Term{alternating(j)};
      return j > degree(stage) ? Term{} : degree(u) == j ? term(u, j) : term(stage.v, j);
    };
    Pass pass;
    pass.gathered = partial(power + 1);
    if (chebyshev_scale_ != 0) {
      pass.gathered.scale *= power > 0 ? 2 * chebyshev_scale_ : chebyshev_scale_;
      pass.added[2] = partial(power + 2);
      pass.added[2].scale *= -1;
    }
    pass.added[0] = term(u, power);
    pass.added[1] = term(stage.v, power);
    if (power > 0) {
      pass.store = alternating(power);
      return pass;
    }
    const bool final = repeat + 1 == stage.repeats;
    pass.store = final ? stage.store : iterate_slot(stage, repeat);
    pass.emit = final ? stage.emit : kNone;
    pass.sum = stage.sums;
    pass.ramp_weight = stage.ramps && !final ? static_cast<double>(repeat + 2) : 0;
    return pass;
  }

  // w_j is the j-th basis polynomial times u; coefficient j gets <w_j, against>.
  DFNETS_SHARED Pass moment_pass(const Stage& stage, int power) const {
    Pass pass;
    if (power == 0) {
      pass.added[0].slot = stage.u.slot;
    } else {
      const auto earlier = [&](int j) { return j == 0 ? stage.u.slot : alternating(j); };
      pass.gathered.slot = earlier(power - 1);
      if (chebyshev_scale_ != 0) {
        pass.gathered.scale = power > 1 ? 2 * chebyshev_scale_ : chebyshev_scale_;
        if (power > 1) pass.added[0] = {earlier(power - 2), kNone, -1};
      }
      if (power < degree(stage.u)) pass.store = alternating(power);
    }
    pass.dot = term(stage.u, power);
    pass.dot.slot = stage.against;
    return pass;
  }

  int feedback_order_;
  int feedforward_order_;
  double chebyshev_scale_;
  int stage_count_ = 0;
  Stage stages_[kMostStages];
};

// The factor of a term in one channel.
template <typename T>
DFNETS_SHARED T coefficient(const FilterCall& call, const Term& term, int64_t channel) {
  if (term.row == kNone) return static_cast<T>(term.scale);
  const bool is_feedback = term.row < call.feedback.count;
  const Coefficients& table = is_feedback ? call.feedback : call.feedforward;
  const int64_t row = is_feedback ? term.row : term.row - call.feedback.count;
  const int64_t at = table.per_channel ? row * call.channels + channel : row;
  return static_cast<T>(term.scale) * static_cast<const T*>(table.data)[at];
}

}  // namespace dfnets
