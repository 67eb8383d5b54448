// Plans and checks launches.
#pragma once

#include <cuda_runtime.h>

#include <algorithm>
#include <map>
#include <mutex>
#include <stdexcept>
#include <string>

#include "cuda/api.h"
#include "cuda/rows.cuh"

namespace dfnets::cuda {

inline void check(cudaError_t status, const char* action) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // or the next call would report it again
  throw std::runtime_error(std::string("dfnets could not ") + action + ": " +
                           cudaGetErrorString(status) +
                           ". If this is the first call, rebuild dfnets with an nvcc that suits "
                           "this GPU and driver, or use backend='reference'.");
}

class DeviceGuard {
 public:
  explicit DeviceGuard(int device) : device_(device) {
    check(cudaGetDevice(&previous_), "find the current GPU");
    check(cudaSetDevice(device), "select the GPU");
  }
  ~DeviceGuard() {
    if (previous_ != device_) cudaSetDevice(previous_);
  }
  DeviceGuard(const DeviceGuard&) = delete;
  DeviceGuard& operator=(const DeviceGuard&) = delete;

 private:
  int device_;
  int previous_ = 0;
};

struct Capacity {
  int threads;
  int blocks;  // that can be resident at once, which a grid barrier needs
  bool cooperative;
};

// Of the current device, asked once for each kernel.
template <typename Arguments>
Capacity capacity(void (*kernel)(Arguments), int device) {
  static std::mutex mutex;
  static std::map<std::pair<void (*)(Arguments), int>, Capacity> known;
  const std::lock_guard<std::mutex> lock(mutex);
  const auto found = known.find({kernel, device});
  if (found != known.end()) return found->second;

  const auto attribute = [&](cudaDeviceAttr which) {
    int value = 0;
    check(cudaDeviceGetAttribute(&value, which, device), "query the GPU");
    return value;
  };
  const int threads = std::min(kMostThreads, attribute(cudaDevAttrMaxThreadsPerBlock));
  int per_processor = 0;
  check(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&per_processor, kernel, threads, 0),
        "load its kernel");
  const int blocks = std::max(1, per_processor * attribute(cudaDevAttrMultiProcessorCount));
  return known[{kernel, device}] = {threads, blocks, attribute(cudaDevAttrCooperativeLaunch) != 0};
}

// Plans `arguments.grid`, and returns bytes_for(geometry) of memory for the kernel's own use.
template <typename Arguments, typename Bytes>
void* plan_grid(void (*kernel)(Arguments), Arguments& arguments, int64_t gathered_rows,
                int64_t vectors, const Context& context, Bytes bytes_for) {
  const Capacity room = capacity(kernel, context.device);
  Grid& grid = arguments.grid;
  grid.geometry =
      plan_geometry(arguments.call.matrix, gathered_rows, vectors, room.threads, room.blocks);
  const size_t places = size_t{kMostLanes} * grid.geometry.tiles * grid.geometry.shares;
  const size_t part_bytes = 2 * 16 * places;
  // The kernel's own memory comes first, where it is aligned as the allocation is.
  const size_t own_bytes = divide_up(bytes_for(grid.geometry), 16) * 16;
  auto* memory =
      static_cast<char*>(context.allocate(own_bytes + part_bytes + sizeof(unsigned) * places));
  grid.parts = memory + own_bytes;
  grid.arrivals = reinterpret_cast<unsigned*>(memory + own_bytes + part_bytes);
  return memory;
}

// One launch with grid barriers between the phases, or else a launch for each.
template <typename Arguments>
void launch(void (*kernel)(Arguments), Arguments arguments, int64_t phases,
            const Context& context) {
  void* pointers[] = {&arguments};
  Grid& grid = arguments.grid;
  const dim3 blocks(grid.geometry.tiles_at_once * grid.geometry.shares);
  const dim3 threads(grid.geometry.threads);
  const auto stream = static_cast<cudaStream_t>(context.stream);
  grid.end_phase = phases;
  if (context.cooperative && capacity(kernel, context.device).cooperative) {
    const auto status = cudaLaunchCooperativeKernel(kernel, blocks, threads, pointers, 0, stream);
    // A GPU that is shared may have less room than the occupancy query says.
    if (status != cudaErrorCooperativeLaunchTooLarge) return check(status, "launch its kernel");
    cudaGetLastError();
  }
  for (grid.first_phase = 0; grid.first_phase < phases; ++grid.first_phase) {
    grid.end_phase = grid.first_phase + 1;
    check(cudaLaunchKernel(kernel, blocks, threads, pointers, 0, stream), "launch its kernel");
  }
}

}  // namespace dfnets::cuda
