// Sparse features times a weight matrix, with dropout on the stored values.
#include "common/dropout.h"
#include "cuda/api.h"
#include "cuda/launch.cuh"

namespace dfnets::cuda {
namespace {

struct ProductArguments {
  ProductCall call;
  Geometry geometry;
};

template <typename T, int V>
__global__ void __launch_bounds__(kMostThreads, sizeof(T) == 4 ? 2 : 1)
    product_kernel(const __grid_constant__ ProductArguments a) {
  const ProductCall& call = a.call;
  const DropoutMask mask =
      call.key ? dropout_mask(call.key, call.dropout, call.transposed) : DropoutMask{};
  const auto scale = static_cast<T>(call.key ? 1 / (1 - call.dropout) : 1);
  const auto keep = [&](uint32_t row, uint32_t column) {
    return !call.key || is_kept(mask, row, column);
  };
  RowMemory<T, V>& memory = block_memory<RowMemory<T, V>>();
  for_each_unit(a.geometry, [&](const Unit& unit) {
    const auto* first =
        call.dense ? static_cast<const Vector<T, V>*>(call.dense) + unit.vector : nullptr;
    const Gathered<T, V> dense{
        first, a.geometry.vectors,
        static_cast<uint32_t>(call.dense_rows < INT32_MAX ? call.dense_rows : INT32_MAX)};
    for_each_row(call.matrix, dense, a.geometry, unit, memory, keep,
                 [&](uint32_t row, const Vector<T, V>& sum) {
                   Vector<T, V> value{};
                   value.add(scale, sum);
                   static_cast<Vector<T, V>*>(call.result)[row * a.geometry.vectors + unit.vector] =
                       value;
                 });
  });
}

template <typename T, int V>
void product_by(const ProductCall& call, const Context& context) {
  const Capacity room = capacity(product_kernel<T, V>, context.device);
  const ProductArguments arguments{call, plan_geometry(call.matrix.rows, call.channels / V, room)};
  check(launch(product_kernel<T, V>, arguments, context.stream, false), "launch its kernel");
}

template <typename T>
void product_as(const ProductCall& call, const Context& context) {
  constexpr int V = 16 / sizeof(T);
  const auto addresses =
      reinterpret_cast<uintptr_t>(call.dense) | reinterpret_cast<uintptr_t>(call.result);
  if (call.channels % V == 0 && addresses % 16 == 0) {
    product_by<T, V>(call, context);
  } else {
    product_by<T, 1>(call, context);
  }
}

}  // namespace

void product(const ProductCall& call, const Context& context) {
  const DeviceGuard guard(context.device);
  if (call.dtype == kFloat64) {
    product_as<double>(call, context);
  } else {
    product_as<float>(call, context);
  }
}

}  // namespace dfnets::cuda
