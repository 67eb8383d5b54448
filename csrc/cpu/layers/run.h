// Runs a layer kernel on several threads.
#pragma once

#include "cpu/layers/table.h"
#include "cpu/memory.h"
#include "cpu/team.h"

namespace dfnets::cpu {

struct LayerCall {
  Csr matrix;            // the sparse matrix whose rows are shared, or without offsets just a count
  int64_t column_count;  // of that matrix
  double work;           // about the number of multiply-adds
  float* sums;
  int64_t sum_count;
  int64_t spare_count;  // for each thread
};

// The threads' sums are added in a fixed order, so a result depends only on their number.
template <typename Kernel>
void run_layer(const LayerCall& call, const Kernels& kernels, int most_threads, Kernel kernel) {
  const auto whole_lines = [](int64_t count) { return (count + 15) / 16 * 16; };
  const int threads = useful_threads(most_threads, call.work);
  const int64_t own = whole_lines(call.sum_count) + whole_lines(call.spare_count);
  const Scratch scratch(threads * own * sizeof(float));
  const Csr& matrix = call.matrix;
  const auto work = [&](const Team team) {
    float* sums = scratch.as<float>() + team.rank * own;
    std::fill_n(sums, call.sum_count, 0.f);
    const Range rows = matrix.offsets ? team.share_rows(matrix) : team.share(matrix.rows);
    kernel(Share{rows.begin, rows.end, sums, sums + whole_lines(call.sum_count)});
    if (call.sum_count == 0) return;
    team.wait();
    const Range part = team.share(call.sum_count);
    std::copy_n(scratch.as<float>() + part.begin, part.size(), call.sums + part.begin);
    for (int other = 1; other < team.size; ++other) {
      const float* added = scratch.as<float>() + other * own;
      for (int64_t i = part.begin; i < part.end; ++i) call.sums[i] += added[i];
    }
  };
  if (!matrix.offsets) return run_team(threads, work);
  run_checked(kernels, matrix, call.column_count, nullptr, threads, work);
}

}  // namespace dfnets::cpu
