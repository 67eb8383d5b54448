// Sparse features times a weight matrix, with dropout on the stored values.
#include <cooperative_groups.h>

#include "common/dropout.h"
#include "cuda/api.h"
#include "cuda/launch.cuh"

namespace dfnets::cuda {
namespace {

struct SpmmArguments {
  SpmmCall call;
  Grid grid;
};

template <typename T, int V>
__global__ void __launch_bounds__(kMostThreads, sizeof(T) == 4 ? 2 : 1)
    spmm_kernel(const __grid_constant__ SpmmArguments a) {
  const SpmmCall& call = a.call;
  const DropoutMask mask =
      call.key ? dropout_mask(call.key, call.dropout, call.transposed) : DropoutMask{};
  const auto scale = static_cast<T>(call.key ? 1 / (1 - call.dropout) : 1);
  const auto keep = [&](uint32_t row, uint32_t column) {
    return !call.key || is_kept(mask, row, column);
  };
  RowMemory<T, V>& memory = block_memory<RowMemory<T, V>>();
  const Geometry& geometry = a.grid.geometry;
  prepare_block(call.matrix, a.grid, memory.work);
  if (a.grid.end_phase == 1) return;
  if (a.grid.first_phase == 0) cooperative_groups::this_grid().sync();
  for_each_unit(geometry, [&](const Unit& unit) {
    const auto* first =
        call.dense ? static_cast<const Vector<T, V>*>(call.dense) + unit.vector : nullptr;
    const Gathered<T, V> dense{
        first, static_cast<uint32_t>(geometry.vectors),
        static_cast<uint32_t>(call.dense_rows < INT32_MAX ? call.dense_rows : INT32_MAX)};
    for_each_row(call.matrix, dense, a.grid, unit, memory, keep,
                 [&](uint32_t row, const Vector<T, V>& sum, int) {
                   Vector<T, V> value{};
                   value.add(scale, sum);
                   static_cast<Vector<T, V>*>(call.result)[row * geometry.vectors + unit.vector] =
                       value;
                 });
    __syncthreads();  // the partial sums are read
  });
}

template <typename T, int V>
void spmm_by(const SpmmCall& call, const Context& context) {
  SpmmArguments arguments{call, {}};
  plan_grid(spmm_kernel<T, V>, arguments, call.channels / V, context,
            [](const Geometry&) { return size_t{0}; });
  launch(spmm_kernel<T, V>, arguments, 2, context);
}

template <typename T>
void spmm_as(const SpmmCall& call, const Context& context) {
  constexpr int V = 16 / sizeof(T);
  const auto addresses =
      reinterpret_cast<uintptr_t>(call.dense) | reinterpret_cast<uintptr_t>(call.result);
  if (call.channels % V == 0 && addresses % 16 == 0) {
    spmm_by<T, V>(call, context);
  } else {
    spmm_by<T, 1>(call, context);
  }
}

}  // namespace

void spmm(const SpmmCall& call, const Context& context) {
  const DeviceGuard guard(context.device);
  if (call.dtype == kFloat64) {
    spmm_as<double>(call, context);
  } else {
    spmm_as<float>(call, context);
  }
}

}  // namespace dfnets::cuda
