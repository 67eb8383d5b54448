// The threads of one parallel region, and how they share a matrix.
#pragma once

#include <algorithm>
#include <functional>

#include "cpu/kernels.h"

namespace dfnets::cpu {

struct Range {
  int64_t begin, end;
  int64_t size() const { return end - begin; }
};

class Barrier;

struct Team {
  int rank = 0;
  int size = 1;
  Barrier* barrier = nullptr;

  // Returns once all members have called it.
  void wait() const;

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

// The type of torch_parallel_for, in torch's stable C interface. It cuts a range into pieces of at
// least `grain`, and runs each on a thread. Here the pieces must all run at the same time.
using ParallelFor = int32_t (*)(int64_t begin, int64_t end, int64_t grain,
                                void (*piece)(int64_t begin, int64_t end, void* context),
                                void* context);

// Until this is called, every team has one member. A team with more members than `cores`, the
// number that the process has to itself, yields them while it waits.
void borrow_threads(ParallelFor parallel_for, int cores);

using Work = std::function<void(Team)>;

// Runs work(team), which must not throw, on up to `threads` threads.
void run_team(int threads, const Work& work);

// The same, after checking the indices, since tensors can be edited in place at any time. `order`
// may be null.
void run_checked(const Kernels& kernels, const Csr& matrix, int64_t column_count,
                 const int32_t* order, int threads, const Work& work);

}  // namespace dfnets::cpu
