// Chooses among the compiled instruction sets at run time.
#pragma once

#include <string>
#include <type_traits>
#include <vector>

#include "cpu/kernels.h"

namespace dfnets::cpu {

// The names that this machine can run, best first.
std::vector<std::string> instruction_sets();

// Throws std::invalid_argument for any other name.
const Kernels& kernels_for(const std::string& instruction_set);

template <typename T>
const TypedKernels<T>& typed(const Kernels& kernels) {
  if constexpr (std::is_same_v<T, float>) {
    return kernels.float32;
  } else {
    return kernels.float64;
  }
}

template <typename T>
const SlabKernels<T>& slab_kernels(const Kernels& kernels, int width, bool bfloat16 = false) {
  if constexpr (sizeof(T) == 4) {
    if (bfloat16) return kernels.bfloat16_by_log2_width[__builtin_ctz(width)];
  }
  return typed<T>(kernels).by_log2_width[__builtin_ctz(width)];
}

}  // namespace dfnets::cpu
