// Whether an entry is kept cannot be foreseen, so no loop here branches on it.
#include "cpu/submatrix.h"

#include <numeric>
#include <vector>

#include "cpu/team.h"

namespace dfnets::cpu {
namespace {

constexpr int64_t kWindow = 1024;
constexpr int32_t kLongest = 15;

// Rows of one length run fastest together. Sorting within windows keeps neighbours near.
void sort_by_length(const int32_t* lengths, Range window, int32_t* order) {
  int64_t next[kLongest + 2] = {window.begin};
  for (int64_t i = window.begin; i < window.end; ++i) ++next[std::min(lengths[i], kLongest) + 1];
  std::partial_sum(next, next + kLongest + 1, next);
  for (int64_t i = window.begin; i < window.end; ++i) {
    order[next[std::min(lengths[i], kLongest)]++] = static_cast<int32_t>(i);
  }
}

}  // namespace

void submatrix(const Csr& matrix, const int64_t* kept, const double* scale, int64_t count,
               const Submatrix& out, const Kernels& kernels, int threads) {
  std::vector<int32_t> places(matrix.rows, kNone), lengths(count);
  for (int64_t i = 0; i < count; ++i) places.at(kept[i]) = 0;
  const auto* values = static_cast<const double*>(matrix.values);
  threads = useful_threads(threads, matrix.entries);
  run_checked(kernels, matrix, matrix.rows, nullptr, threads, [&](const Team team) {
    const Range windows = team.share((count + kWindow - 1) / kWindow);
    const Range own{windows.begin * kWindow, std::min(windows.end * kWindow, count)};
    for (int64_t i = own.begin; i < own.end; ++i) {
      int32_t length = 0;
      for (int64_t entry = matrix.offsets[kept[i]]; entry < matrix.offsets[kept[i] + 1]; ++entry) {
        length += places[matrix.columns[entry]] != kNone;
      }
      lengths[i] = length;
    }
    for (int64_t first = own.begin; first < own.end; first += kWindow) {
      sort_by_length(lengths.data(), {first, std::min(first + kWindow, count)}, out.order);
    }
    team.wait();
    if (team.rank == 0) {
      out.offsets[0] = 0;
      for (int32_t row = 0; row < count; ++row) {
        places[kept[out.order[row]]] = row;
        out.offsets[row + 1] = out.offsets[row] + lengths[out.order[row]];
      }
    }
    team.wait();
    for (int64_t row = own.begin; row < own.end; ++row) {
      const int64_t begin = out.offsets[row], end = out.offsets[row + 1];
      for (int64_t at = begin, entry = matrix.offsets[kept[out.order[row]]]; at < end; ++entry) {
        out.columns[at] = places[matrix.columns[entry]];
        out.rows_scaled[at] = values[entry];
        at += out.columns[at] != kNone;
      }
      for (int64_t at = begin; at < end; ++at) {
        out.columns_scaled[at] = out.rows_scaled[at] * scale[out.order[out.columns[at]]];
        out.rows_scaled[at] *= scale[out.order[row]];
      }
    }
  });
}

}  // namespace dfnets::cpu
