// What a caller may tell the CPU kernel about a call, to save work within it or after it.
#pragma once

#include <vector>

#include "cpu/team.h"

namespace dfnets::cpu {

struct Shortcuts {
  // What `pattern_scale` gave for the matrix, or 0. It is used in float32.
  double pattern_scale;
  // For a symmetric matrix, the only nodes whose result is read or, in backward, whose upstream
  // gradient is not zero. The other rows of those arrays are not touched. Null for all nodes.
  const int64_t* nodes;
  int64_t node_count;
  const void* bias;  // if given, a value for each channel that is added to the result
  bool bfloat16;     // float32 slabs may be stored as bfloat16
};

// s = 1 or -1 if each float32 entry (i, j) is s / sqrt(n_i n_j) for the rows' lengths n, as in the
// normalised form of a graph without weights. Otherwise 0.
double pattern_scale(const Csr& matrix, const Kernels& kernels);

// Element k has the rows within k hops of the shortcuts' nodes, for as long as skipping the others
// pays. It is empty without nodes.
std::vector<std::vector<Range>> rows_in_reach(const FilterCall& call, const Shortcuts& shortcuts,
                                              const Kernels& kernels);

}  // namespace dfnets::cpu
