// Plans and checks launches.
#pragma once

#include <cuda_runtime.h>

#include <algorithm>
#include <map>
#include <mutex>
#include <stdexcept>
#include <string>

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

inline int64_t divide_up(int64_t count, int64_t size) { return (count + size - 1) / size; }

inline Geometry plan_geometry(int64_t rows, int64_t vectors, const Capacity& capacity) {
  if (rows > INT32_MAX) throw std::invalid_argument("the matrix has 2^31 rows or more");
  Geometry geometry{};
  geometry.vectors = vectors;
  geometry.lanes = 1;
  while (geometry.lanes < vectors && geometry.lanes < kMostLanes) geometry.lanes *= 2;
  geometry.tiles = divide_up(vectors, geometry.lanes);
  const int64_t useful = divide_up(rows * geometry.lanes, capacity.threads);
  geometry.shares =
      static_cast<int>(std::max<int64_t>(1, std::min(capacity.blocks / geometry.tiles, useful)));
  geometry.blocks =
      static_cast<int>(std::min<int64_t>(capacity.blocks, geometry.tiles * geometry.shares));
  geometry.threads = capacity.threads;
  return geometry;
}

template <typename Arguments>
cudaError_t launch(void (*kernel)(Arguments), Arguments arguments, void* stream, bool cooperative) {
  void* pointers[] = {&arguments};
  const dim3 grid(arguments.geometry.blocks), block(arguments.geometry.threads);
  const auto queue = static_cast<cudaStream_t>(stream);
  return cooperative ? cudaLaunchCooperativeKernel(kernel, grid, block, pointers, 0, queue)
                     : cudaLaunchKernel(kernel, grid, block, pointers, 0, queue);
}

}  // namespace dfnets::cuda
