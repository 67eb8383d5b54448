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

// What the product does with each row; see rows.cuh.
template <typename T, int V>
struct ProductRows {
  struct Ahead {};

  bool drops;
  DropoutMask mask;
  T scale;
  Vector<T, V>* first;  // this lane's vector of the result's first row
  uint32_t stride;

  __device__ __forceinline__ bool keeps(uint32_t row, uint32_t column) const {
    return !drops || is_kept(mask, row, column);
  }
  __device__ __forceinline__ Ahead read_ahead(uint32_t, bool) const { return {}; }
  __device__ __forceinline__ Vector<T, V> scaled(const Vector<T, V>& sum) const {
    Vector<T, V> value{};
    value.add(scale, sum);
    return value;
  }
  __device__ __forceinline__ Vector<T, V> value(const Vector<T, V>& sum, Ahead) const {
    return scaled(sum);
  }
  __device__ __forceinline__ void finish(uint32_t row, const Vector<T, V>& value, Ahead) const {
    in_row(first, row, stride) = value;
  }
  __device__ __forceinline__ void finish_shared(uint32_t row, const Vector<T, V>& value,
                                                int) const {
    finish(row, value, {});
  }
};

template <typename T, int V>
__global__ void __launch_bounds__(kMostThreads, kBlocksPerProcessor)
    spmm_kernel(const __grid_constant__ SpmmArguments a) {
  const SpmmCall& call = a.call;
  const Geometry& geometry = a.grid.geometry;
  RowMemory<T, V>& memory = block_memory<RowMemory<T, V>>();
  prepare_block(call.matrix, a.grid, memory);
  if (a.grid.end_phase == 1) return;
  if (a.grid.first_phase == 0) cooperative_groups::this_grid().sync();

  const bool drops = call.key != nullptr;
  const DropoutMask mask =
      drops ? dropout_mask(call.key, call.dropout, call.transposed) : DropoutMask{};
  const auto scale = static_cast<T>(drops ? 1 / (1 - call.dropout) : 1);
  const auto stride = static_cast<uint32_t>(geometry.vectors * sizeof(Vector<T, V>));
  const auto dense_rows = static_cast<uint32_t>(clamped<int64_t>(call.dense_rows, 0, INT32_MAX));
  for (Unit unit{first_tile(geometry), own_share(geometry)}; unit.tile < geometry.tiles;
       unit.tile += geometry.tiles_at_once) {
    const int vector = unit.vector(geometry);
    const auto* first =
        call.dense ? static_cast<const Vector<T, V>*>(call.dense) + vector : nullptr;
    ProductRows<T, V> rows{drops, mask, scale, static_cast<Vector<T, V>*>(call.result) + vector,
                           stride};
    for_each_row(call.matrix, Gathered<T, V>{first, stride, dense_rows}, a.grid, unit, memory,
                 rows);
  }
}

template <typename T, int V>
void spmm_by(const SpmmCall& call, const Context& context) {
  SpmmArguments arguments{call, {}};
  plan_grid(spmm_kernel<T, V>, arguments, call.dense_rows, call.channels / V, context,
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
