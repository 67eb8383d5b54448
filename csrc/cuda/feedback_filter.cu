// The whole recursion as phases with a grid barrier between them: packing the inputs into the
// matrix's node order, the schedule's passes, and adding up the coefficients' gradients.
#include <cooperative_groups.h>

#include <utility>

#include "common/schedule.h"
#include "cuda/api.h"
#include "cuda/launch.cuh"
#include "cuda/signals.cuh"

namespace dfnets::cuda {
namespace {

template <typename T>
constexpr int kPerVector = 16 / sizeof(T);

template <typename T>
using Packed = Vector<T, kPerVector<T>>;

template <typename T>
struct FilterArguments {
  FilterCall call;
  Schedule schedule;
  Grid grid;
  Packed<T>* slots[kSlotCount];  // [rows, vectors] each, or null
  // [2 * shares, coefficients, vectors * kPerVector]. The second half is for shared rows, so that
  // it does not matter which block finishes one.
  double* dots;
  int64_t dot_count;
  int64_t passes;
};

// What many threads share, or one seldom needs, lives here and not in registers.
template <typename T>
struct FilterMemory {
  RowMemory<T, kPerVector<T>> rows;
  Packed<T> factors[1 + kMostAdded][kMostLanes];  // of the gathered term, then of the added ones
  Channels channels[kMostLanes];
  Packed<T> dots[kMostThreads];
  Pass passes[2];  // the next is worked out while this one runs
};

__device__ __forceinline__ int64_t node_of(const FilterCall& call, int64_t row) {
  const auto node = static_cast<uint32_t>(call.order[row]);
  return node < call.matrix.rows ? node : row;
}

__device__ __forceinline__ int64_t grid_thread() {
  return int64_t{blockIdx.x} * blockDim.x + threadIdx.x;
}
__device__ __forceinline__ int64_t grid_threads() { return int64_t{gridDim.x} * blockDim.x; }

template <typename T>
__device__ __forceinline__ void pack_inputs(const FilterArguments<T>& a) {
  for (int64_t i = grid_thread(); i < a.dot_count; i += grid_threads()) a.dots[i] = 0;
  const int groups = a.grid.geometry.groups;
  for_each_unit(a.grid.geometry, [&](const Unit& unit) {
    if (!unit.active) return;
    const Channels at = channels_of<kPerVector<T>>(unit.vector, a.call.channels);
    for (int64_t row = unit.share * groups + threadIdx.x / a.grid.geometry.lanes;
         row < a.call.matrix.rows; row += a.grid.geometry.shares * groups) {
      const int64_t node = node_of(a.call, row);
      for (int input = 0; input < kInputCount; ++input) {
        if (!a.slots[input]) continue;
        a.slots[input][row * a.grid.geometry.vectors + unit.vector] =
            load<T, kPerVector<T>>(a.call.inputs[input], node, at);
      }
    }
  });
}

template <typename T>
__device__ __forceinline__ void share_factors(const FilterArguments<T>& a, const Pass& pass,
                                              const Unit& unit, FilterMemory<T>& memory) {
  const int lane = threadIdx.x & (a.grid.geometry.lanes - 1),
            which = threadIdx.x / a.grid.geometry.lanes;
  if (which <= kMostAdded) {
    const Term& term = which == 0 ? pass.gathered : pass.added[which - 1];
    const Channels at = channels_of<kPerVector<T>>(unit.vector, a.call.channels);
    if (which == 0) memory.channels[lane] = at;
    for (int i = 0; i < kPerVector<T>; ++i) {
      memory.factors[which][lane].at[i] =
          i < at.count ? coefficient<T>(a.call, term, at.first + i) : 0;
    }
  }
  __syncthreads();  // the factors are written
}

template <typename T>
__device__ __forceinline__ void run_pass(const FilterArguments<T>& a, const Pass& pass,
                                         const Unit& unit, FilterMemory<T>& memory) {
  constexpr int V = kPerVector<T>;
  const Geometry& geometry = a.grid.geometry;
  const int lane = threadIdx.x & (geometry.lanes - 1);
  share_factors(a, pass, unit, memory);

  const auto record_dot = [&](int place, const Packed<T>& total) {
    const int64_t coefficients = a.call.feedback.count + a.call.feedforward.count;
    double* own =
        a.dots + ((place * coefficients + pass.dot.row) * geometry.vectors + unit.vector) * V;
    for (int i = 0; i < V; ++i) own[i] += pass.dot.scale * total.at[i];
  };
  Packed<T>& dot = memory.dots[threadIdx.x] = {};
  const auto finish = [&](uint32_t row, const Packed<T>& sum, int shared_from) {
    const int64_t own = row * geometry.vectors + unit.vector;
    Packed<T> value{};
    value.add(memory.factors[0][lane], sum);
#pragma unroll
    for (int t = 0; t < kMostAdded; ++t) {
      const int slot = pass.added[t].slot;
      if (slot != kNone) value.add(memory.factors[1 + t][lane], Packed<T>(a.slots[slot][own]));
    }
    const auto accumulate = [&](int slot, T weight) {
      Packed<T> total = a.slots[slot][own];
      total.add(weight, value);
      a.slots[slot][own] = total;
    };
    if (pass.dot.slot != kNone && shared_from == kNone) {
      dot.add(value, Packed<T>(a.slots[pass.dot.slot][own]));
    } else if (pass.dot.slot != kNone) {
      Packed<T> product{};
      product.add(value, Packed<T>(a.slots[pass.dot.slot][own]));
      record_dot(geometry.shares + shared_from, product);
    }
    if (pass.store != kNone) a.slots[pass.store][own] = value;
    if (pass.sum) accumulate(kSum, 1);
    if (pass.ramp_weight != 0) accumulate(kRamp, static_cast<T>(pass.ramp_weight));
    if (pass.emit != kNone)
      store(a.call.outputs[pass.emit], node_of(a.call, row), memory.channels[lane], value);
  };
  const Gathered<T, V> dense{
      pass.gathered.slot == kNone ? nullptr : a.slots[pass.gathered.slot] + unit.vector,
      static_cast<uint32_t>(geometry.vectors), static_cast<uint32_t>(a.call.matrix.rows)};
  for_each_row(
      a.call.matrix, dense, a.grid, unit, memory.rows, [](uint32_t, uint32_t) { return true; },
      finish);

  if (pass.dot.slot != kNone) {
    const Packed<T> total = block_sum(dot, geometry.lanes, memory.rows);
    if (static_cast<int>(threadIdx.x) < geometry.lanes && unit.active)
      record_dot(unit.share, total);
  }
  __syncthreads();  // the factors, the pass and the partial sums are read
}

template <typename T>
__device__ __forceinline__ void add_up_dots(const FilterArguments<T>& a) {
  const int64_t coefficients = a.call.feedback.count + a.call.feedforward.count;
  const int64_t width = a.grid.geometry.vectors * kPerVector<T>, per_batch = width / a.call.batches;
  for (int64_t i = grid_thread(); i < coefficients * a.call.channels; i += grid_threads()) {
    const int64_t row = i / a.call.channels, channel = i % a.call.channels;
    double total = 0;
    for (int64_t column = channel; column < width; column += per_batch) {
      for (int share = 0; share < 2 * a.grid.geometry.shares; ++share) {
        total += a.dots[(share * coefficients + row) * width + column];
      }
    }
    static_cast<T*>(a.call.coefficient_gradient)[i] = static_cast<T>(total);
  }
}

template <typename T>
__global__ void __launch_bounds__(kMostThreads, sizeof(T) == 4 ? 2 : 1)
    filter_kernel(const __grid_constant__ FilterArguments<T> a) {
  FilterMemory<T>& memory = block_memory<FilterMemory<T>>();
  prepare_block(a.call.matrix, a.grid, memory.rows.work);
  // The phase before the first only works out the first one's pass.
  for (int64_t phase = a.grid.first_phase - 1; phase < a.grid.end_phase; ++phase) {
    if (threadIdx.x == blockDim.x - 1 && phase >= 0 && phase < a.passes) {
      memory.passes[phase & 1] = a.schedule.pass_at(phase);
    }
    if (phase < a.grid.first_phase) {
      __syncthreads();  // the pass is written
      continue;
    }
    if (phase == 0) {
      pack_inputs(a);
    } else if (phase <= a.passes) {
      const Pass& pass = memory.passes[(phase - 1) & 1];
      for_each_unit(a.grid.geometry, [&](const Unit& unit) { run_pass(a, pass, unit, memory); });
    } else {
      add_up_dots(a);
    }
    if (phase + 1 < a.grid.end_phase) cooperative_groups::this_grid().sync();
  }
}

template <typename T>
void filter_as(const FilterCall& call, const Context& context) {
  FilterArguments<T> a{call, Schedule(call), {}, {}, nullptr, 0, 0};
  a.passes = a.schedule.size();
  const int64_t vectors = call.batches * divide_up(call.channels, kPerVector<T>);
  const int64_t coefficients =
      call.coefficient_gradient ? call.feedback.count + call.feedforward.count : 0;
  const unsigned used = a.schedule.slots_used();
  const int64_t slot_size = call.matrix.rows * vectors;
  void* memory = plan_grid(filter_kernel<T>, a, vectors, context, [&](const Geometry& geometry) {
    a.dot_count = 2 * geometry.shares * coefficients * vectors * kPerVector<T>;
    return __builtin_popcount(used) * slot_size * sizeof(Packed<T>) + a.dot_count * sizeof(double);
  });
  auto* next = static_cast<Packed<T>*>(memory);
  for (int slot = 0; slot < kSlotCount; ++slot) {
    if (used >> slot & 1) a.slots[slot] = std::exchange(next, next + slot_size);
  }
  a.dots = reinterpret_cast<double*>(next);
  launch(filter_kernel<T>, a, 1 + a.passes + (coefficients ? 1 : 0), context);
}

}  // namespace

void feedback_filter(const FilterCall& call, const Context& context) {
  const DeviceGuard guard(context.device);
  if (call.dtype == kFloat64) {
    filter_as<double>(call, context);
  } else {
    filter_as<float>(call, context);
  }
}

}  // namespace dfnets::cuda
