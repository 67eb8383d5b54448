#pragma once

#include "cpu/kernels.h"

namespace dfnets::cpu {

// Row and column i stand for kept[order[i]]. The caller leaves room for every entry of the matrix.
struct Submatrix {
  int32_t* order;
  int64_t* offsets;
  int32_t* columns;
  double* rows_scaled;
  double* columns_scaled;
};

// Takes the entries of a float64 matrix among `count` distinct nodes, each of which has a `scale`.
void submatrix(const Csr& matrix, const int64_t* kept, const double* scale, int64_t count,
               const Submatrix& out, const Kernels& kernels, int threads);

}  // namespace dfnets::cpu
