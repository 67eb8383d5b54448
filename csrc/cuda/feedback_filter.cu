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
  Packed<T>*
      slots[kSlotCount];  // or null. Each is tile after tile, and a tile is [rows, its lanes]
  // [2 * shares, coefficients, vectors * kPerVector]. The second half is for shared rows, so that
  // it does not matter which block finishes one.
  double* dots;
  int64_t dot_count;
  int64_t passes;
};

template <typename T>
__device__ __forceinline__ Packed<T>* tile_of(const FilterArguments<T>& a, int slot, int tile) {
  if (slot == kNone) return nullptr;
  return a.slots[slot] + tile * a.grid.geometry.lanes * a.call.matrix.rows;
}

__device__ __forceinline__ uint32_t stride_of(const Geometry& geometry, int tile) {
  return 16 * smaller(geometry.vectors - tile * geometry.lanes, geometry.lanes);
}

// What a pass does with a slot. A term is the gathered one, or one of those that are added.
constexpr int kTerms = 1 + kMostAdded;
enum Role : int { kGathered, kFirstAdded, kStored = kTerms, kDotted, kSummed, kRamped, kRoles };

// A pass over one tile, with all that its lanes need. Working that out takes as long as a small
// graph's hop, so a block prepares many jobs at once.
template <typename T>
struct Job {
  Packed<T> factors[kTerms][kMostLanes];
  Column emitted[kMostLanes];
  Packed<T>* tiles[kRoles];  // or null
  double dot_scale;
  int dot_row;
  int emit;
  T ramp_weight;
  Unit unit;
  uint32_t stride;
  int is_plain;
  int ends_phase;
};

// Few enough that two blocks fit into 64 KiB of shared memory, which comes out of the L1 cache.
constexpr int kJobsAtOnce = 8;

template <typename T>
struct FilterMemory {
  RowMemory<T, kPerVector<T>> rows;
  Job<T> jobs[kJobsAtOnce];
  Packed<T> dots[kMostThreads];
};

__device__ __forceinline__ uint32_t checked_node(const FilterCall& call, uint32_t node,
                                                 uint32_t row) {
  return node < static_cast<uint32_t>(call.matrix.rows) ? node : row;
}

__device__ __forceinline__ int64_t grid_thread() {
  return int64_t{blockIdx.x} * blockDim.x + threadIdx.x;
}
__device__ __forceinline__ int64_t grid_threads() { return int64_t{gridDim.x} * blockDim.x; }

template <typename T>
__device__ __forceinline__ void pack_input(const FilterArguments<T>& a, int input,
                                           const Unit& unit) {
  constexpr int V = kPerVector<T>;
  const Geometry& geometry = a.grid.geometry;
  const Signal& signal = a.call.inputs[input];
  const Column column =
      column_of<T, V>(signal, channels_of<V>(unit.vector(geometry), a.call.channels));
  Packed<T>* first = tile_of(a, input, unit.tile) + own_lane(geometry);
  const uint32_t stride = stride_of(geometry, unit.tile);
  const auto rows = static_cast<uint32_t>(a.call.matrix.rows);
  const uint32_t step = geometry.shares * geometry.groups;
  uint32_t row = unit.share * geometry.groups + own_group(geometry);
  const auto node_of = [&](uint32_t own) { return checked_node(a.call, a.call.order[own], own); };
  // Several rows at a time, so that their loads overlap.
  for (; column.is_whole && row + (kInFlight - 1) * step < rows; row += kInFlight * step) {
    Packed<T> values[kInFlight];
#pragma unroll
    for (int i = 0; i < kInFlight; ++i)
      values[i] = load<T, V>(signal, node_of(row + i * step), column);
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) in_row(first, row + i * step, stride) = values[i];
  }
#pragma unroll 1
  for (; row < rows; row += step) {
    in_row(first, row, stride) = load<T, V>(signal, node_of(row), column);
  }
}

template <typename T>
__device__ __forceinline__ void pack_inputs(const FilterArguments<T>& a) {
  const Geometry& geometry = a.grid.geometry;
  for (int64_t i = grid_thread(); i < a.dot_count; i += grid_threads()) a.dots[i] = 0;
  for (Unit unit{first_tile(geometry), own_share(geometry)}; unit.tile < geometry.tiles;
       unit.tile += geometry.tiles_at_once) {
#pragma unroll 1
    for (int input = 0; input < kInputCount; ++input) {
      if (a.slots[input] && unit.is_active(geometry)) pack_input(a, input, unit);
    }
  }
}

// Most passes add at most two terms, and only store the value.
__device__ __forceinline__ bool is_plain(const Pass& pass) {
  const bool only_stores = pass.store != kNone && pass.emit == kNone && pass.dot.slot == kNone &&
                           !pass.sum && pass.ramp_weight == 0;
  return only_stores && pass.added[2].slot == kNone;
}

// A whole warp calls this, with a thread for each term and lane.
template <typename T>
__device__ __forceinline__ void prepare_job(const FilterArguments<T>& a, int64_t number, int tile,
                                            Job<T>& job) {
  static_assert(kTerms * kMostLanes == kWarp);
  constexpr int V = kPerVector<T>;
  const Geometry& geometry = a.grid.geometry;
  const Pass pass = a.schedule.pass_at(number);
  const int lane = threadIdx.x % kMostLanes, which = threadIdx.x % kWarp / kMostLanes;
  Term term = pass.gathered;
#pragma unroll
  for (int t = 0; t < kMostAdded; ++t) {  // an index that varies would move the pass to memory
    if (which == kFirstAdded + t) term = pass.added[t];
  }
  const Channels at = channels_of<V>(tile * geometry.lanes + lane, a.call.channels);
  Packed<T> factors{};
#pragma unroll
  for (int i = 0; i < V; ++i) {
    if (i < at.count) factors.at[i] = coefficient<T>(a.call, term, at.first + i);
  }
  job.factors[which][lane] = factors;
  if (lane == 0) job.tiles[which] = tile_of(a, term.slot, tile);
  if (which != 0) return;
  if (pass.emit != kNone) job.emitted[lane] = column_of<T, V>(a.call.outputs[pass.emit], at);
  if (lane != 0) return;

  job.tiles[kStored] = tile_of(a, pass.store, tile);
  job.tiles[kDotted] = tile_of(a, pass.dot.slot, tile);
  job.tiles[kSummed] = tile_of(a, pass.sum ? kSum : kNone, tile);
  job.tiles[kRamped] = tile_of(a, pass.ramp_weight != 0 ? kRamp : kNone, tile);
  job.dot_scale = pass.dot.scale;
  job.dot_row = pass.dot.row;
  job.emit = pass.emit;
  job.ramp_weight = static_cast<T>(pass.ramp_weight);
  job.unit = {tile, own_share(geometry)};
  job.stride = stride_of(geometry, tile);
  job.is_plain = is_plain(pass);
  const bool is_last_tile = tile + geometry.tiles_at_once >= geometry.tiles;
  job.ends_phase = is_last_tile && number + 2 < a.grid.end_phase;
}

// Prepares the block's next jobs, after `done` of them, and returns their number.
template <typename T>
__device__ __forceinline__ int prepare_jobs(const FilterArguments<T>& a, int64_t done,
                                            Job<T>* jobs) {
  const Geometry& geometry = a.grid.geometry;
  const int first = first_tile(geometry), step = geometry.tiles_at_once;
  const int own_tiles = (geometry.tiles - first + step - 1) / step;
  // Pass i is phase i + 1.
  const int64_t first_pass = a.grid.first_phase > 0 ? a.grid.first_phase - 1 : 0;
  const int64_t passes = smaller(a.grid.end_phase - 1, a.passes) - first_pass;
  const auto count = static_cast<int>(clamped<int64_t>(passes * own_tiles - done, 0, kJobsAtOnce));
  __syncthreads();  // the earlier jobs are done
  for (int index = threadIdx.x / kWarp; index < count; index += blockDim.x / kWarp) {
    const int64_t number = first_pass + (done + index) / own_tiles;
    const int tile = first + static_cast<int>((done + index) % own_tiles) * step;
    prepare_job(a, number, tile, jobs[index]);
  }
  __syncthreads();  // the jobs are written
  return count;
}

// What a pass does with each row; see rows.cuh. The loop of plain passes is compiled without what
// the others need.
template <typename T, bool kIsPlain>
struct PassRows {
  static constexpr int kAdded = kIsPlain ? 2 : kMostAdded;

  struct Ahead {
    Packed<T> added[kAdded];
    uint32_t node;
  };

  const FilterArguments<T>& a;
  const Job<T>& job;
  Packed<T>& dot;
  const int lane;
  const uint32_t stride;

  __device__ __forceinline__ bool has(int role) const { return job.tiles[role] != nullptr; }
  __device__ __forceinline__ Packed<T>& slot(int role, uint32_t row) const {
    return (&in_row(job.tiles[role], row, stride))[lane];
  }
  __device__ __forceinline__ Packed<T> factors(int term) const { return job.factors[term][lane]; }
  __device__ __forceinline__ bool keeps(uint32_t, uint32_t) const { return true; }

  __device__ __forceinline__ Ahead read_ahead(uint32_t row, bool is_needed) const {
    Ahead ahead{};
#pragma unroll
    for (int t = 0; t < kAdded; ++t) {
      if (has(kFirstAdded + t) && is_needed) ahead.added[t] = slot(kFirstAdded + t, row);
    }
    if (!kIsPlain && job.emit != kNone && is_needed) ahead.node = a.call.order[row];
    return ahead;
  }

  __device__ __forceinline__ Packed<T> scaled(const Packed<T>& sum) const {
    Packed<T> value{};
    value.add(factors(kGathered), sum);
    return value;
  }

  __device__ __forceinline__ Packed<T> value(const Packed<T>& sum, const Ahead& ahead) const {
    Packed<T> value = scaled(sum);
#pragma unroll
    for (int t = 0; t < kAdded; ++t) value.add(factors(kFirstAdded + t), ahead.added[t]);
    return value;
  }

  __device__ __forceinline__ void finish(uint32_t row, const Packed<T>& value,
                                         const Ahead& ahead) const {
    if (!kIsPlain && has(kDotted)) dot.add(value, Packed<T>(slot(kDotted, row)));
    write(row, value, ahead.node);
  }

  __device__ __forceinline__ void finish_shared(uint32_t row, const Packed<T>& value,
                                                int first_share) const {
    if (!kIsPlain && has(kDotted)) {
      Packed<T> product{};
      product.add(value, Packed<T>(slot(kDotted, row)));
      record_dot(a.grid.geometry.shares + first_share, product);
    }
    write(row, value, read_ahead(row, true).node);
  }

  __device__ __forceinline__ void record_dot(int place, const Packed<T>& total) const {
    const Geometry& geometry = a.grid.geometry;
    const int64_t coefficients = a.call.feedback.count + a.call.feedforward.count;
    const int64_t vector =
        (place * coefficients + job.dot_row) * geometry.vectors + job.unit.vector(geometry);
    double* own = a.dots + vector * kPerVector<T>;
    for (int i = 0; i < kPerVector<T>; ++i) own[i] += job.dot_scale * total.at[i];
  }

  __device__ __forceinline__ void write(uint32_t row, const Packed<T>& value, uint32_t node) const {
    if (kIsPlain || has(kStored)) slot(kStored, row) = value;
    if (kIsPlain) return;
    const auto accumulate = [&](int role, T weight) {
      Packed<T> total = slot(role, row);
      total.add(weight, value);
      slot(role, row) = total;
    };
    if (has(kSummed)) accumulate(kSummed, 1);
    if (has(kRamped)) accumulate(kRamped, job.ramp_weight);
    if (job.emit != kNone) {
      const Column column = job.emitted[lane];
      store(a.call.outputs[job.emit], checked_node(a.call, node, row), column, value);
    }
  }
};

template <typename T, bool kIsPlain>
__device__ __forceinline__ void run_job(const FilterArguments<T>& a, const Job<T>& job,
                                        FilterMemory<T>& memory) {
  const Geometry& geometry = a.grid.geometry;
  const int lane = own_lane(geometry);
  const PassRows<T, kIsPlain> rows{a, job, memory.dots[threadIdx.x], lane, job.stride};
  const Gathered<T, kPerVector<T>> dense{
      rows.has(kGathered) ? job.tiles[kGathered] + lane : nullptr, rows.stride,
      static_cast<uint32_t>(a.call.matrix.rows)};
  if (!kIsPlain) rows.dot = {};
  for_each_row(a.call.matrix, dense, a.grid, job.unit, memory.rows, rows);
  if (kIsPlain || !rows.has(kDotted)) return;
  const Packed<T> total = block_sum(rows.dot, geometry.lanes, memory.rows);
  if (own_group(geometry) == 0 && job.unit.is_active(geometry)) {
    rows.record_dot(job.unit.share, total);
  }
  __syncthreads();  // the partial sums are read
}

// A warp for each coefficient and channel.
template <typename T>
__device__ __forceinline__ void add_up_dots(const FilterArguments<T>& a) {
  const int64_t coefficients = a.call.feedback.count + a.call.feedforward.count;
  const int64_t width = int64_t{a.grid.geometry.vectors} * kPerVector<T>;
  const int64_t per_batch = width / a.call.batches;
  const int lane = threadIdx.x % kWarp;
  for (int64_t i = grid_thread() / kWarp; i < coefficients * a.call.channels;
       i += grid_threads() / kWarp) {
    const int64_t row = i / a.call.channels, channel = i % a.call.channels;
    Vector<double, 1> total{};
    for (int64_t column = channel; column < width; column += per_batch) {
      for (int share = lane; share < 2 * a.grid.geometry.shares; share += kWarp) {
        total.at[0] += a.dots[(share * coefficients + row) * width + column];
      }
    }
    for (int distance = 1; distance < kWarp; distance *= 2) total.add(total.across(distance));
    if (lane == 0) static_cast<T*>(a.call.coefficient_gradient)[i] = static_cast<T>(total.at[0]);
  }
}

template <typename T>
__global__ void __launch_bounds__(kMostThreads, kBlocksPerProcessor)
    filter_kernel(const __grid_constant__ FilterArguments<T> a) {
  FilterMemory<T>& memory = block_memory<FilterMemory<T>>();
  const bool packs = a.grid.first_phase == 0;
  if (packs) pack_inputs(a);
  prepare_block(a.call.matrix, a.grid, memory.rows);
  if (packs && a.grid.end_phase > 1) cooperative_groups::this_grid().sync();

  for (int64_t done = 0;; done += kJobsAtOnce) {
    const int count = prepare_jobs(a, done, memory.jobs);
#pragma unroll 1
    for (const Job<T>* job = memory.jobs; job < memory.jobs + count; ++job) {
      if (job->is_plain) {
        run_job<T, true>(a, *job, memory);
      } else {
        run_job<T, false>(a, *job, memory);
      }
      if (job->ends_phase) cooperative_groups::this_grid().sync();
    }
    if (count < kJobsAtOnce) break;
  }
  if (a.grid.end_phase > 1 + a.passes) add_up_dots(a);
}

template <typename T>
void filter_as(const FilterCall& call, const Context& context) {
  FilterArguments<T> a{call, Schedule(call), {}, {}, nullptr, 0, 0};
  a.passes = a.schedule.size();
  const int64_t vectors = call.batches * divide_up(call.channels, kPerVector<T>);
  const int64_t coefficients =
      call.coefficient_gradient ? call.feedback.count + call.feedforward.count : 0;
  const unsigned used = a.schedule.slots_used();
  // Whole cache lines, so that every slot starts on one.
  const int64_t slot_size = divide_up(call.matrix.rows * vectors, kMostLanes) * kMostLanes;
  const auto bytes_for = [&](const Geometry& geometry) {
    a.dot_count = 2 * geometry.shares * coefficients * vectors * kPerVector<T>;
    return __builtin_popcount(used) * slot_size * sizeof(Packed<T>) + a.dot_count * sizeof(double);
  };
  auto* next = static_cast<Packed<T>*>(
      plan_grid(filter_kernel<T>, a, call.matrix.rows, vectors, context, bytes_for));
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
