// Just enough of CUDA to run csrc/cuda on the host, with a host thread for each GPU thread, so that
// the sanitizers see every access. SHIM_THREADS, SHIM_PROCESSORS and SHIM_COOPERATIVE set the GPU.
#pragma once

#include <pthread.h>

#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <thread>
#include <vector>

#define __global__
#define __device__
#define __forceinline__ inline
#define __grid_constant__
#define __launch_bounds__(...)
#define __builtin_assume(...)

struct dim3 {
  unsigned x;
  dim3(unsigned size = 1) : x(size) {}
};
inline thread_local dim3 threadIdx, blockIdx, blockDim, gridDim;

namespace shim {

// Threads that can wait for one another and trade values.
class Party {
 public:
  explicit Party(unsigned size)
      : values_{std::vector<uint64_t>(size), std::vector<uint64_t>(size)}, turns_(size) {
    pthread_barrier_init(&barrier_, nullptr, size);
  }
  ~Party() { pthread_barrier_destroy(&barrier_); }
  void wait() { pthread_barrier_wait(&barrier_); }

  // Everyone's values. Two tables take turns, so that one barrier is enough.
  const std::vector<uint64_t>& trade(unsigned member, uint64_t value) {
    std::vector<uint64_t>& table = values_[turns_[member]++ & 1];
    table[member] = value;
    wait();
    return table;
  }

 private:
  pthread_barrier_t barrier_;
  std::vector<uint64_t> values_[2];
  std::vector<unsigned> turns_;
};

inline thread_local Party *warp, *block, *grid;
inline thread_local std::vector<unsigned char>* memory;

inline int setting(const char* name) { return std::atoi(std::getenv(name)); }

inline void require(bool holds) {
  if (!holds) std::abort();
}

template <typename Arguments>
void run(void (*kernel)(Arguments), dim3 blocks, dim3 threads, void** arguments, bool cooperative) {
  require(blocks.x > 0 && threads.x > 0 && threads.x % 32 == 0);
  const Arguments copy = *static_cast<Arguments*>(arguments[0]);
  Party everyone(blocks.x * threads.x);
  std::deque<Party> parties;
  std::deque<std::vector<unsigned char>> memories;
  std::vector<std::thread> running;
  for (unsigned b = 0; b < blocks.x; ++b) {
    Party* own_block = &parties.emplace_back(threads.x);
    auto* own_memory = &memories.emplace_back(48 * 1024, 0xff);
    for (unsigned t = 0; t < threads.x; ++t) {
      Party* own_warp = t % 32 == 0 ? &parties.emplace_back(32) : &parties.back();
      running.emplace_back([=, &everyone, &copy] {
        threadIdx = t, blockIdx = b, blockDim = threads, gridDim = blocks;
        warp = own_warp, block = own_block, grid = cooperative ? &everyone : nullptr;
        memory = own_memory;
        kernel(copy);
      });
    }
  }
  for (std::thread& thread : running) thread.join();
}

}  // namespace shim

template <typename Memory>
Memory& block_memory() {
  shim::require(sizeof(Memory) <= shim::memory->size());
  return *reinterpret_cast<Memory*>(shim::memory->data());
}

inline void __syncthreads() { shim::block->wait(); }

// ThreadSanitizer knows no fences, so the count itself orders the accesses around it.
inline void __threadfence() {}

inline unsigned atomicInc(unsigned* count, unsigned most) {
  unsigned seen = __atomic_load_n(count, __ATOMIC_RELAXED);
  while (!__atomic_compare_exchange_n(count, &seen, seen >= most ? 0 : seen + 1, false,
                                      __ATOMIC_ACQ_REL, __ATOMIC_RELAXED)) {
  }
  return seen;
}

template <typename T>
T __shfl_xor_sync(unsigned mask, T value, int distance) {
  shim::require(mask == 0xffffffffu);
  uint64_t bits = 0;
  std::memcpy(&bits, &value, sizeof value);
  bits = shim::warp->trade(threadIdx.x % 32, bits).at(threadIdx.x % 32 ^ distance);
  std::memcpy(&value, &bits, sizeof value);
  return value;
}

using cudaStream_t = void*;
enum cudaError_t { cudaSuccess, cudaErrorCooperativeLaunchTooLarge };
enum cudaDeviceAttr {
  cudaDevAttrMaxThreadsPerBlock,
  cudaDevAttrMultiProcessorCount,
  cudaDevAttrCooperativeLaunch
};

inline cudaError_t cudaGetLastError() { return cudaSuccess; }
inline const char* cudaGetErrorString(cudaError_t) { return "too many blocks"; }
inline cudaError_t cudaSetDevice(int) { return cudaSuccess; }

inline cudaError_t cudaGetDevice(int* device) {
  *device = 0;
  return cudaSuccess;
}

inline cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr which, int) {
  const char* names[] = {"SHIM_THREADS", "SHIM_PROCESSORS", "SHIM_COOPERATIVE"};
  *value = shim::setting(names[which]);
  return cudaSuccess;
}

template <typename Kernel>
cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessor(int* blocks, Kernel, int, size_t) {
  *blocks = 1;
  return cudaSuccess;
}

template <typename Kernel>
cudaError_t cudaLaunchKernel(Kernel kernel, dim3 grid, dim3 block, void** arguments, size_t,
                             cudaStream_t) {
  shim::run(kernel, grid, block, arguments, false);
  return cudaSuccess;
}

// SHIM_COOPERATIVE is 0 for a GPU without such launches, and 2 for one that turns them down.
template <typename Kernel>
cudaError_t cudaLaunchCooperativeKernel(Kernel kernel, dim3 grid, dim3 block, void** arguments,
                                        size_t, cudaStream_t) {
  shim::require(shim::setting("SHIM_COOPERATIVE") != 0);
  shim::require(static_cast<int>(grid.x) <= shim::setting("SHIM_PROCESSORS"));
  if (shim::setting("SHIM_COOPERATIVE") == 2) return cudaErrorCooperativeLaunchTooLarge;
  shim::run(kernel, grid, block, arguments, true);
  return cudaSuccess;
}
