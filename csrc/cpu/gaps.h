// Inpainting of one signal by conjugate gradients, with a proof of its error.
#pragma once

#include "cpu/kernels.h"

namespace dfnets::cpu {

// For each node n = nodes[i], weights[i] * y[n] = sources[i] + (W y)[n]. The other nodes keep their
// values. W is a symmetric float64 matrix with no negative entry, and the nodes ascend.
struct Gaps {
  const int64_t* nodes;
  const double* weights;
  const double* sources;
  int64_t count;
  double relative_error;  // of W's entries and the weights
  double weight_error;    // absolute, on top of that
};

struct Filling {
  int64_t steps;
  double error;  // bounds |y - exact| / |exact| over the gaps; infinite if nothing could be proven
};

// Improves y, which has a value for every node, until its error is likely to be within `tolerance`.
Filling fill_gaps(const Csr& matrix, const Gaps& gaps, double tolerance, int64_t most_steps,
                  double* y, const Kernels& kernels, int threads);

}  // namespace dfnets::cpu
