// Channels never mix, so the whole schedule runs on one slab of channels after another: packed
// into the matrix's node order, filtered while it is in cache, and scattered back.
#include "cpu/filter.h"

#include <bitset>
#include <vector>

#include "cpu/dispatch.h"
#include "cpu/memory.h"
#include "cpu/team.h"
#include "cpu/tiling.h"

namespace dfnets::cpu {
namespace {

constexpr int kChunkBytes = 16 << 10;  // a chunk is still in L1 when its value is used again

// One thread's part in filtering one slab.
template <typename T>
class SlabRun {
 public:
  SlabRun(const FilterCall& call, const Kernels& kernels, const Slab& slab, T* const* slots,
          Range rows, const Tiling& tiling, double* dots)
      : call_(call),
        kernels_(slab_kernels<T>(kernels, slab.width)),
        slab_(slab),
        slots_(slots),
        rows_(rows),
        tiling_(tiling),
        dots_(dots) {}

  void pack_inputs() const {
    for (int input = 0; input < kInputCount; ++input) {
      if (slots_[input]) kernels_.pack(node_rows(call_.inputs[input], rows_), at(input, rows_));
    }
  }

  void run(const Pass& pass) {
    Hop<T> hop{};
    hop.columns = call_.matrix.columns;
    hop.values = static_cast<const T*>(call_.matrix.values);
    hop.gathered_stride = hop.out_stride = slab_.width;
    hop.prefetch_limit = tiling_.prefetch ? call_.matrix.entries - kPrefetchEntries : -1;
    hop.per_channel = call_.feedback.per_channel || call_.feedforward.per_channel;
    const bool used_at_once = pass.emit != kNone || pass.sum || pass.dot.slot != kNone;
    hop.stream = tiling_.stream && !used_at_once && slab_.width == tiling_.width;
    if (pass.gathered.slot != kNone) {
      hop.gathered = slots_[pass.gathered.slot];
      if (pass.gathered.row != kNone || pass.gathered.scale != 1) {
        std::fill_n(scale_, slab_.width, T{0});
        add_factors(pass.gathered, scale_);
        hop.scale = scale_;
      }
    }
    // Terms of one slot, as when the state is x, become one.
    int added_slots[kMostAdded];
    for (const Term& term : pass.added) {
      if (term.slot == kNone) continue;
      const auto t = std::find(added_slots, added_slots + hop.added_count, term.slot) - added_slots;
      if (t == hop.added_count) {
        added_slots[hop.added_count++] = term.slot;
        hop.factors[t] = factors_[t];
        std::fill_n(factors_[t], slab_.width, T{0});
      }
      add_factors(term, factors_[t]);
    }

    const int64_t chunk_rows = kChunkBytes / (sizeof(T) * slab_.width);
    for (int64_t begin = rows_.begin; begin < rows_.end; begin += chunk_rows) {
      const Range chunk{begin, std::min(begin + chunk_rows, rows_.end)};
      hop.offsets = call_.matrix.offsets + begin;
      hop.rows = chunk.size();
      for (int t = 0; t < hop.added_count; ++t) hop.added[t] = at(added_slots[t], chunk);
      hop.out = pass.store == kNone ? unstored_ : at(pass.store, chunk);
      kernels_.hop(hop);
      use(pass, hop.out, chunk);
    }
  }

 private:
  T* at(int slot, Range rows) const { return slots_[slot] + rows.begin * slab_.width; }

  NodeRows<T> node_rows(const Signal& signal, Range rows) const {
    T* data = static_cast<T*>(signal.data) + slab_.batch * signal.batch_stride +
              slab_.first_channel * signal.channel_stride;
    return {data,        signal.node_stride, signal.channel_stride, call_.order + rows.begin,
            rows.size(), slab_.channels};
  }

  void add_factors(const Term& term, T* factors) const {
    for (int c = 0; c < slab_.channels; ++c) {
      factors[c] += coefficient<T>(call_, term, slab_.first_channel + c);
    }
  }

  void use(const Pass& pass, const T* value, Range chunk) const {
    if (pass.emit != kNone) kernels_.unpack(value, node_rows(call_.outputs[pass.emit], chunk));
    if (pass.sum) kernels_.accumulate(value, 1, chunk.size(), at(kSum, chunk));
    if (pass.ramp_weight != 0) {
      kernels_.accumulate(value, static_cast<T>(pass.ramp_weight), chunk.size(), at(kRamp, chunk));
    }
    if (pass.dot.slot != kNone) {
      T partial[kWidest];
      kernels_.dot(value, at(pass.dot.slot, chunk), chunk.size(), partial);
      double* total = dots_ + pass.dot.row * call_.channels + slab_.first_channel;
      for (int c = 0; c < slab_.channels; ++c) total[c] += pass.dot.scale * partial[c];
    }
  }

  const FilterCall& call_;
  const SlabKernels<T>& kernels_;
  const Slab slab_;
  T* const* slots_;
  const Range rows_;
  const Tiling& tiling_;
  double* dots_;
  alignas(64) T scale_[kWidest];
  alignas(64) T factors_[kMostAdded][kWidest];
  alignas(64) T unstored_[kChunkBytes / sizeof(T)];
};

template <typename T>
void filter_as(const FilterCall& call, const Kernels& kernels, int most_threads) {
  const Csr& matrix = call.matrix;
  const Schedule schedule(call);
  const int64_t coefficients = call.feedback.count + call.feedforward.count;
  const int threads = useful_threads(
      most_threads, 1.0 * (matrix.entries + matrix.rows) * call.batches * call.channels *
                        (1.0 * call.steps * call.feedback.count + call.feedforward.count));
  const std::bitset<kSlotCount> used(schedule.slots_used());
  const Tiling tiling =
      choose_tiling(call, sizeof(T), typed<T>(kernels).widest, used.count(), threads);

  // Whole pages and then a few lines, so that the same row of two slots is in different cache sets.
  const int64_t slot_size = ((matrix.rows * tiling.width * sizeof(T) | 4095) + 1 + 576) / sizeof(T);
  const int64_t team_size = slot_size * used.count();
  const Scratch scratch(team_size * (tiling.slab_per_thread ? threads : 1) * sizeof(T));
  const int64_t dot_count = call.coefficient_gradient ? coefficients * call.channels : 0;
  std::vector<double> dots(dot_count * threads);
  for (const Signal& output : call.outputs) {
    if (output.data) {
      prefer_huge_pages(output.data, call.batches * matrix.rows * call.channels * sizeof(T));
    }
  }

  run_checked(kernels, matrix, matrix.rows, call.order, threads, [&](const Team everyone) {
    const Team across_slabs = tiling.slab_per_thread ? everyone : Team{};
    const Team across_rows = tiling.slab_per_thread ? Team{} : everyone;
    T* slots[kSlotCount] = {};
    for (int slot = 0, placed = 0; slot < kSlotCount; ++slot) {
      if (!used[slot]) continue;
      slots[slot] = scratch.as<T>() + across_slabs.rank * team_size + placed++ * slot_size;
    }
    const Range rows = across_rows.share_rows(matrix);
    const Range slabs = across_slabs.share(tiling.slabs.size());
    for (int64_t s = slabs.begin; s < slabs.end; ++s) {
      SlabRun<T> slab(call, kernels, tiling.slabs[s], slots, rows, tiling,
                      dots.data() + everyone.rank * dot_count);
      if (s > slabs.begin) across_rows.wait();
      slab.pack_inputs();
      schedule.for_each_pass([&](const Pass& pass) {
        across_rows.wait();
        slab.run(pass);
      });
    }
  });

  for (int64_t i = 0; i < dot_count; ++i) {
    double total = 0;
    for (int thread = 0; thread < threads; ++thread) total += dots[thread * dot_count + i];
    static_cast<T*>(call.coefficient_gradient)[i] = static_cast<T>(total);
  }
}

}  // namespace

void filter(const FilterCall& call, const Kernels& kernels, int threads) {
  if (call.dtype == kFloat64) {
    filter_as<double>(call, kernels, threads);
  } else {
    filter_as<float>(call, kernels, threads);
  }
}

}  // namespace dfnets::cpu
