#include "cpu/memory.h"

#include <cstdint>
#include <new>

#ifdef __linux__
#include <sys/mman.h>
#endif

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
  void* data = nullptr;
  size_t bytes = 0;

  ~Buffer() { release(); }

  void release() {
    free_huge_pages(data, bytes);
    data = nullptr;
    bytes = 0;
  }
};

thread_local Buffer buffer;

std::align_val_t alignment_of(size_t bytes) {
  return std::align_val_t{bytes < kHugePage ? kCacheLine : kHugePage};
}

}  // namespace

Scratch::Scratch(size_t bytes) {
  if (bytes > buffer.bytes) {
    buffer.release();
    buffer.data = allocate_in_huge_pages(bytes);
    buffer.bytes = bytes;
  }
  data_ = buffer.data;
}

Scratch::~Scratch() {
  if (buffer.bytes > kMostKept) buffer.release();
}

void* allocate_in_huge_pages(size_t bytes) {
  void* data = ::operator new(bytes, alignment_of(bytes));
  prefer_huge_pages(data, bytes);
  return data;
}

void free_huge_pages(void* data, size_t bytes) { ::operator delete(data, alignment_of(bytes)); }

void prefer_huge_pages([[maybe_unused]] void* data, [[maybe_unused]] size_t bytes) {
#ifdef MADV_HUGEPAGE
  const auto start = reinterpret_cast<uintptr_t>(data);
  const uintptr_t begin = (start + kHugePage - 1) / kHugePage * kHugePage;
  const uintptr_t end = (start + bytes) / kHugePage * kHugePage;
  if (begin < end) madvise(reinterpret_cast<void*>(begin), end - begin, MADV_HUGEPAGE);
#endif
}

}  // namespace dfnets::cpu
