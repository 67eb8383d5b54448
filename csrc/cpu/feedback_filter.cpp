// Channels never mix, so the whole schedule runs on one slab of channels after another: packed
// into the matrix's node order, filtered while it is in cache, and scattered back.
#include "cpu/feedback_filter.h"

#include <bitset>
#include <vector>

#include "cpu/dispatch.h"
#include "cpu/memory.h"
#include "cpu/team.h"
#include "cpu/tiling.h"

namespace dfnets::cpu {
namespace {

constexpr int kChunkBytes = 16 << 10;  // a chunk is still in L1 when its value is used again

// What all slabs of a call share.
struct Job {
  const FilterCall& call;
  const Schedule& schedule;
  const Tiling& tiling;
  double pattern_scale;  // unless it is 0, slabs hold each row divided by the root of its length
  std::vector<std::vector<Range>> reach;
  const void* bias;
  bool bfloat16;
};

// One thread's part in filtering one slab.
template <typename T>
class SlabRun {
 public:
  SlabRun(const Job& job, const Kernels& kernels, const Slab& slab, T* const* slots, Range rows,
          double* dots)
      : job_(job),
        call_(job.call),
        stride_(job.bfloat16 && slab.width >= kLeastBfloat16Width ? slab.width / 2 : slab.width),
        kernels_(slab_kernels<T>(kernels, slab.width, stride_ < slab.width)),
        slab_(slab),
        slots_(slots),
        rows_(rows),
        dots_(dots) {
    std::fill_n(bias_, slab.width, T{0});
    if (job.bias) {
      std::copy_n(static_cast<const T*>(job.bias) + slab.first_channel, slab.channels, bias_);
    }
  }

  // Forward, a pass needs only the rows that can still reach the wanted nodes. Backward, it is zero
  // in those that their gradient has not yet reached.
  void filter(const Team team) {
    const bool backward = call_.inputs[kUpstream].data;
    const int64_t passes = job_.schedule.size();
    if (backward) clear_beyond(0, kUpstream);
    for (int input = 0; input < kInputCount; ++input) {
      if (!slots_[input]) continue;
      // In backward, x and the state enter only inner products, where the two roots cancel.
      const bool is_filtered = !backward || input == kUpstream;
      const int64_t hops = input == kUpstream ? 0 : backward ? kAnyHops : passes;
      within(hops, [&](Range rows) {
        kernels_.pack(node_rows(call_.inputs[input], rows, is_filtered), at(input, rows));
      });
    }
    for (int64_t index = 0, hops = 0; index < passes; ++index) {
      const Pass pass = job_.schedule.pass_at(index);
      hops += pass.gathered.slot != kNone;
      team.wait();
      const int64_t reach = !backward ? passes - 1 - index : pass.emit == kNone ? hops : kAnyHops;
      if (backward && pass.store != kNone) clear_beyond(reach, pass.store);
      run(pass, reach);
    }
  }

 private:
  static constexpr int64_t kAnyHops = INT64_MAX;

  // Visits this thread's rows, or at least those within `hops` of the wanted nodes.
  template <typename Visit>
  void within(int64_t hops, Visit visit) const {
    if (hops >= static_cast<int64_t>(job_.reach.size())) return visit(rows_);
    for (const Range near : job_.reach[hops]) {
      const Range own{std::max(near.begin, rows_.begin), std::min(near.end, rows_.end)};
      if (own.size() > 0) visit(own);
    }
  }

  bool has_wanted(Range rows) const {
    if (job_.reach.empty()) return true;
    const std::vector<Range>& wanted = job_.reach[0];
    const auto next = std::partition_point(wanted.begin(), wanted.end(),
                                           [&](Range run) { return run.end <= rows.begin; });
    return next != wanted.end() && next->begin < rows.end;
  }

  // Once is enough, since later passes reach further. A slot that no pass uses has no memory.
  void clear_beyond(int64_t hops, int slot) {
    if (!slots_[slot] || cleared_[slot] || hops >= static_cast<int64_t>(job_.reach.size())) return;
    std::fill_n(at(slot, rows_), rows_.size() * stride_, T{0});
    cleared_[slot] = true;
  }

  void run(const Pass& pass, int64_t hops) {
    const Tiling& tiling = job_.tiling;
    Hop<T> hop{};
    hop.columns = call_.matrix.columns;
    hop.values = static_cast<const T*>(call_.matrix.values);
    hop.averages = job_.pattern_scale != 0;
    hop.gathered_stride = hop.out_stride = stride_;
    hop.prefetch_limit = tiling.prefetch ? call_.matrix.entries - kPrefetchEntries : -1;
    hop.per_channel = call_.feedback.per_channel || call_.feedforward.per_channel;
    const bool used_at_once = pass.emit != kNone || pass.sum || pass.dot.slot != kNone;
    hop.stream = tiling.stream && !used_at_once && slab_.width == tiling.width;
    if (pass.gathered.slot != kNone) {
      hop.gathered = slots_[pass.gathered.slot];
      Term gathered = pass.gathered;
      if (job_.pattern_scale) gathered.scale *= job_.pattern_scale;
      std::fill_n(scale_, slab_.width, T{0});
      add_factors(gathered, scale_);
      hop.scale = scale_;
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

    const int64_t chunk_rows = kChunkBytes / (sizeof(T) * stride_);
    const bool adds_upstream = hop.added_count == 1 && added_slots[0] == kUpstream;
    within(hops, [&](Range rows) {
      for (int64_t begin = rows.begin; begin < rows.end; begin += chunk_rows) {
        const Range chunk{begin, std::min(begin + chunk_rows, rows.end)};
        if (adds_upstream) hop.added_count = has_wanted(chunk);
        hop.offsets = call_.matrix.offsets + begin;
        hop.rows = chunk.size();
        for (int t = 0; t < hop.added_count; ++t) hop.added[t] = at(added_slots[t], chunk);
        hop.out = pass.store == kNone ? unstored_ : at(pass.store, chunk);
        kernels_.hop(hop);
        use(pass, hop.out, chunk);
      }
    });
  }

  T* at(int slot, Range rows) const { return slots_[slot] + rows.begin * stride_; }

  NodeRows<T> node_rows(const Signal& signal, Range rows, bool divides) const {
    T* data = static_cast<T*>(signal.data) + slab_.batch * signal.batch_stride +
              slab_.first_channel * signal.channel_stride;
    return {data,
            signal.node_stride,
            signal.channel_stride,
            call_.order + rows.begin,
            rows.size(),
            slab_.channels,
            job_.pattern_scale ? call_.matrix.offsets + rows.begin : nullptr,
            divides,
            false};
  }

  bool streams_to(const Signal& output) const {
    const int64_t row_bytes = call_.channels * sizeof(T);
    const bool is_dense = output.channel_stride == 1 && output.node_stride == call_.channels;
    const bool is_lines =
        slab_.channels == slab_.width && slab_.width * sizeof(T) % kCacheLine == 0;
    const void* batch = static_cast<T*>(output.data) + slab_.batch * output.batch_stride;
    return is_dense && is_lines && should_stream(batch, call_.matrix.rows, row_bytes);
  }

  void add_factors(const Term& term, T* factors) const {
    for (int c = 0; c < slab_.channels; ++c) {
      factors[c] += coefficient<T>(call_, term, slab_.first_channel + c);
    }
  }

  void use(const Pass& pass, const T* value, Range chunk) const {
    if (pass.emit != kNone) {
      NodeRows<T> to = node_rows(call_.outputs[pass.emit], chunk, false);
      to.stream = streams_to(call_.outputs[pass.emit]);
      kernels_.unpack(value, bias_, to);
    }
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

  const Job& job_;
  const FilterCall& call_;
  const int stride_;  // of a slab's rows
  const SlabKernels<T>& kernels_;
  const Slab slab_;
  T* const* slots_;
  const Range rows_;
  double* dots_;
  std::bitset<kSlotCount> cleared_;
  alignas(64) T bias_[kWidest];
  alignas(64) T scale_[kWidest];
  alignas(64) T factors_[kMostAdded][kWidest];
  alignas(64) T unstored_[kChunkBytes / sizeof(T)];
};

template <typename T>
void filter_as(const FilterCall& call, const Shortcuts& shortcuts, const Kernels& kernels,
               int most_threads) {
  const Csr& matrix = call.matrix;
  const Schedule schedule(call);
  const int64_t coefficients = call.feedback.count + call.feedforward.count;
  const int threads = useful_threads(
      most_threads, 1.0 * (matrix.entries + matrix.rows) * call.batches * call.channels *
                        (1.0 * call.steps * call.feedback.count + call.feedforward.count));
  const std::bitset<kSlotCount> used(schedule.slots_used());
  const bool bfloat16 =
      shortcuts.bfloat16 && sizeof(T) == 4 && call.channels > kLeastBfloat16Width / 2;
  const int value_bytes = bfloat16 ? 2 : sizeof(T);
  const Tiling tiling =
      choose_tiling(call, value_bytes, typed<T>(kernels).widest, used.count(), threads);
  const Job job{call,
                schedule,
                tiling,
                sizeof(T) == 4 ? shortcuts.pattern_scale : 0,
                rows_in_reach(call, shortcuts, kernels),
                shortcuts.bias,
                bfloat16};

  // Whole pages and then a few lines, so that the same row of two slots is in different cache sets.
  const int64_t slot_size =
      ((matrix.rows * tiling.width * value_bytes | 4095) + 1 + 576) / sizeof(T);
  const int64_t team_size = slot_size * used.count();
  const Scratch scratch(team_size * (tiling.slab_per_thread ? threads : 1) * sizeof(T));
  const int64_t dot_count = call.coefficient_gradient ? coefficients * call.channels : 0;
  std::vector<double> dots(dot_count * threads);
  for (const Signal& output : call.outputs) {
    if (output.data && (job.reach.empty() || call.inputs[kUpstream].data)) {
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
      SlabRun<T> slab(job, kernels, tiling.slabs[s], slots, rows,
                      dots.data() + everyone.rank * dot_count);
      if (s > slabs.begin) across_rows.wait();
      slab.filter(across_rows);
    }
  });

  for (int64_t i = 0; i < dot_count; ++i) {
    double total = 0;
    for (int thread = 0; thread < threads; ++thread) total += dots[thread * dot_count + i];
    static_cast<T*>(call.coefficient_gradient)[i] = static_cast<T>(total);
  }
}

}  // namespace

void feedback_filter(const FilterCall& call, const Shortcuts& shortcuts, const Kernels& kernels,
                     int threads) {
  if (call.dtype == kFloat64) {
    filter_as<double>(call, shortcuts, kernels, threads);
  } else {
    filter_as<float>(call, shortcuts, kernels, threads);
  }
}

}  // namespace dfnets::cpu
