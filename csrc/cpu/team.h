// The threads of one parallel region, and how they share a matrix.
#pragma once

#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <stdexcept>

#include "cpu/kernels.h"

#ifdef _OPENMP
#include <omp.h>
#endif

namespace dfnets::cpu {

struct Range {
  int64_t begin, end;
  int64_t size() const { return end - begin; }
};

struct Team {
  int rank = 0;
  int size = 1;

  void wait() const {
#ifdef _OPENMP
    if (size > 1) {
#pragma omp barrier
    }
#endif
  }

  Range share(int64_t count) const { return {count * rank / size, count * (rank + 1) / size}; }

  // Rows of about equal cost for each member, where a row costs its entries and a few more.
  Range share_rows(const Csr& matrix) const {
    constexpr int64_t kRowCost = 3;
    const auto first_row_from = [&](int64_t cost) {
      Range search{0, matrix.rows};
      while (search.size() > 0) {
        const int64_t middle = search.begin + search.size() / 2;
        const bool before = matrix.offsets[middle] + kRowCost * middle < cost;
        search = before ? Range{middle + 1, search.end} : Range{search.begin, middle};
      }
      return search.begin;
    };
    const Range cost = share(matrix.entries + kRowCost * matrix.rows);
    return {first_row_from(cost.begin), first_row_from(cost.end)};
  }
};

// Waking a thread costs more than it saves on fewer multiply-adds than this.
inline int useful_threads(int threads, double multiply_adds) {
  constexpr double kPerThread = 1 << 16;
  return static_cast<int>(std::max(1.0, std::min<double>(threads, multiply_adds / kPerThread)));
}

// A forked child inherits OpenMP's record of the calling thread's team, but not the team's threads,
// and would wait for them for ever. It therefore works alone.
inline int startable_threads(int threads) {
  if (threads <= 1) return 1;
  thread_local const auto process_of_team = getpid();
  return process_of_team == getpid() ? threads : 1;
}

// Runs work(team), which must not throw, on up to `threads` threads.
template <typename Work>
void run_team([[maybe_unused]] int threads, Work work) {
#ifdef _OPENMP
#pragma omp parallel num_threads(startable_threads(threads))
  work(Team{omp_get_thread_num(), omp_get_num_threads()});
#else
  work(Team{});
#endif
}

// The same, after checking the indices, since tensors can be edited in place at any time. `order`
// may be null.
template <typename Work>
void run_checked(const Kernels& kernels, const Csr& matrix, int64_t column_count,
                 const int32_t* order, int threads, Work work) {
  const auto limit = [](int64_t count) {
    return static_cast<uint32_t>(std::min<int64_t>(count, int64_t{1} << 31));
  };
  std::atomic<bool> valid = matrix.offsets[0] == 0 && matrix.offsets[matrix.rows] == matrix.entries;
  run_team(threads, [&](const Team team) {
    const Range rows = team.share(matrix.rows), entries = team.share(matrix.entries);
    if (!kernels.ascending(matrix.offsets + rows.begin, rows.size() + 1) ||
        !kernels.all_below(matrix.columns + entries.begin, entries.size(), limit(column_count)) ||
        (order && !kernels.all_below(order + rows.begin, rows.size(), limit(matrix.rows)))) {
      valid = false;
    }
    team.wait();
    if (valid) work(team);
  });
  if (!valid) {
    throw std::invalid_argument(
        "the sparse matrix has an index or a row offset out of range; build it again instead of "
        "editing its tensors");
  }
}

}  // namespace dfnets::cpu
