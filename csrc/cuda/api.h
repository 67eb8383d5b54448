// What the CUDA module offers. This header needs no CUDA toolkit.
#pragma once

#include <cstddef>
#include <functional>

#include "common/arguments.h"

namespace dfnets::cuda {

struct Context {
  int device;
  void* stream;
  // Device memory, 16-byte aligned, that stays valid until the stream has run this call.
  std::function<void*(size_t)> allocate;
  bool cooperative;  // false forces a launch per hop
};

// Both only enqueue work, and throw std::runtime_error if that fails.
void feedback_filter(const FilterCall& call, const Context& context);
void spmm(const SpmmCall& call, const Context& context);

}  // namespace dfnets::cuda
