#pragma once

#include "cpu/kernels.h"

namespace dfnets::cpu {

// Multiplies a rectangular sparse matrix, less its dropped entries, by a dense one.
void spmm(const SpmmCall& call, const Kernels& kernels, int threads);

}  // namespace dfnets::cpu
