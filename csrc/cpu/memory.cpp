#include "cpu/memory.h"

#include <sys/mman.h>

#include <cstdint>
#include <cstdlib>
#include <memory>
#include <new>

namespace dfnets::cpu {
namespace {

constexpr size_t kCacheLine = 64;
constexpr size_t kHugePage = size_t{2} << 20;
#ifdef __SANITIZE_ADDRESS__
constexpr size_t kMostKept = 0;  // a larger, reused buffer would hide overruns
#else
// For the thread's next call. A call that needs more takes so long that page faults do not count.
constexpr size_t kMostKept = size_t{320} << 20;
#endif

struct Buffer {
  std::unique_ptr<void, void (*)(void*)> data{nullptr, std::free};
  size_t bytes = 0;
};

thread_local Buffer buffer;

}  // namespace

Scratch::Scratch(size_t bytes) {
  if (bytes > buffer.bytes) {
    buffer = {};
    buffer.data.reset(allocate_in_huge_pages(bytes));
    buffer.bytes = bytes;
  }
  data_ = buffer.data.get();
}

Scratch::~Scratch() {
  if (buffer.bytes > kMostKept) buffer = {};
}

void* allocate_in_huge_pages(size_t bytes) {
  void* data = nullptr;
  if (posix_memalign(&data, bytes < kHugePage ? kCacheLine : kHugePage, bytes) != 0) {
    throw std::bad_alloc();
  }
  prefer_huge_pages(data, bytes);
  return data;
}

void prefer_huge_pages([[maybe_unused]] void* data, [[maybe_unused]] size_t bytes) {
#ifdef MADV_HUGEPAGE
  const auto start = reinterpret_cast<uintptr_t>(data);
  const uintptr_t begin = (start + kHugePage - 1) / kHugePage * kHugePage;
  const uintptr_t end = (start + bytes) / kHugePage * kHugePage;
  if (begin < end) madvise(reinterpret_cast<void*>(begin), end - begin, MADV_HUGEPAGE);
#endif
}

}  // namespace dfnets::cpu
