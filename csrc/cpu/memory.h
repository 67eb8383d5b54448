// Working memory. Faulting in fresh pages costs as much as a hop, so it is reused.
#pragma once

#include <cstddef>

namespace dfnets::cpu {

// A buffer up to this size is kept for the thread's next call.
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

}  // namespace dfnets::cpu
