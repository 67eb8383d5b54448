// Runs a layer kernel on several threads.
#pragma once

#include "cpu/layers/table.h"
#include "cpu/memory.h"
#include "cpu/team.h"

namespace dfnets::cpu {

struct LayerCall {
  int64_t rows;
  const int64_t* offsets;  // if rows are those of a sparse matrix, and so differ in their cost
  double work;             // about the number of multiply-adds
  float* sums;
  int64_t sum_count;
  int64_t spare_count;  // for each thread
};

// The threads' sums are added in a fixed order, so a result depends only on their number.
template <typename Kernel>
void run_layer(const LayerCall& call, int most_threads, Kernel kernel) {
  const auto whole_lines = [](int64_t count) { return (count + 15) / 16 * 16; };
  const int threads = useful_threads(most_threads, call.work);
  const int64_t own = whole_lines(call.sum_count) + whole_lines(call.spare_count);
  const Scratch scratch(threads * own * sizeof(float));
  run_team(threads, [&](const Team team) {
    float* sums = scratch.as<float>() + team.rank * own;
    std::fill_n(sums, call.sum_count, 0.f);
    const Range rows =
        call.offsets
            ? team.share_rows({call.offsets, nullptr, nullptr, call.rows, call.offsets[call.rows]})
            : team.share(call.rows);
    kernel(Share{rows.begin, rows.end, sums, sums + whole_lines(call.sum_count)});
    if (call.sum_count == 0) return;
    team.wait();
    const Range part = team.share(call.sum_count);
    std::copy_n(scratch.as<float>() + part.begin, part.size(), call.sums + part.begin);
    for (int other = 1; other < team.size; ++other) {
      const float* added = scratch.as<float>() + other * own;
      for (int64_t i = part.begin; i < part.end; ++i) call.sums[i] += added[i];
    }
  });
}

}  // namespace dfnets::cpu
