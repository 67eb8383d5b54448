#pragma once

#include "cpu/kernels.h"

namespace dfnets::cpu {

// Writes the nodes to `order` so that those of a community are neighbours in memory, at every
// scale. Only the pattern of the square `matrix` is read.
void community_order(const Csr& matrix, const Kernels& kernels, int32_t* order);

}  // namespace dfnets::cpu
