// Working memory. Faulting in fresh pages costs as much as a hop, so it is reused.
#pragma once

#include <cstddef>
#include <vector>

namespace dfnets::cpu {

// Slabs are made narrower, down to a cache line, until all of them fit into this.
constexpr size_t kScratchBudget = size_t{384} << 20;

// The calling thread's buffer, for the length of one call.
class Scratch {
 public:
  explicit Scratch(size_t bytes);
  ~Scratch();
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;

  template <typename T>
  T* as() const {
    return static_cast<T*>(data_);
  }

 private:
  void* data_;
};

// Asks for huge pages under a large array that is about to be written for the first time.
void prefer_huge_pages(void* data, size_t bytes);

void* allocate_in_huge_pages(size_t bytes);
void free_huge_pages(void* data, size_t bytes);

// Random access to a large table waits less for address translation in huge pages.
template <typename T>
struct HugePageAllocator {
  using value_type = T;
  T* allocate(size_t count) { return static_cast<T*>(allocate_in_huge_pages(count * sizeof(T))); }
  void deallocate(T* data, size_t count) { free_huge_pages(data, count * sizeof(T)); }
  bool operator==(const HugePageAllocator&) const { return true; }
  bool operator!=(const HugePageAllocator&) const { return false; }
};

template <typename T>
using HugeVector = std::vector<T, HugePageAllocator<T>>;

}  // namespace dfnets::cpu
