#include "cpu/shortcuts.h"

#include <cmath>
#include <stdexcept>

namespace dfnets::cpu {

double pattern_scale(const Csr& matrix, const Kernels& kernels) {
  constexpr double kRounding = 3e-7;
  run_checked(kernels, matrix, matrix.rows, nullptr, 1, [](Team) {});
  std::vector<float> roots(matrix.rows);
  for (int64_t row = 0; row < matrix.rows; ++row) {
    roots[row] = std::sqrt(static_cast<float>(matrix.offsets[row + 1] - matrix.offsets[row]));
  }
  const float* values = static_cast<const float*>(matrix.values);
  const double scale = matrix.entries && values[0] < 0 ? -1 : 1;
  for (int64_t row = 0; row < matrix.rows; ++row) {
    for (int64_t entry = matrix.offsets[row]; entry < matrix.offsets[row + 1]; ++entry) {
      const double found = double{values[entry]} * roots[row] * roots[matrix.columns[entry]];
      if (!(std::abs(found - scale) <= kRounding)) return 0;
    }
  }
  return scale;
}

std::vector<std::vector<Range>> rows_in_reach(const FilterCall& call, const Shortcuts& shortcuts,
                                              const Kernels& kernels) {
  constexpr int kMostLevels = 16;
  constexpr int64_t kLoneRowCost = 12;  // in entries, for a call of its own
  if (!shortcuts.nodes) return {};
  const Csr& matrix = call.matrix;
  run_checked(kernels, matrix, matrix.rows, call.order, 1, [](Team) {});
  std::vector<uint8_t> is_wanted(matrix.rows), is_reached(matrix.rows);
  for (int64_t i = 0; i < shortcuts.node_count; ++i) {
    const int64_t node = shortcuts.nodes[i];
    if (node < 0 || node >= matrix.rows) throw std::out_of_range("nodes has an index out of range");
    is_wanted[node] = true;
  }
  std::vector<int32_t> reached;
  int64_t cost = 0;
  const auto reach = [&](int32_t row) {
    is_reached[row] = true;
    reached.push_back(row);
    cost += matrix.offsets[row + 1] - matrix.offsets[row] + kLoneRowCost;
  };
  for (int32_t row = 0; row < matrix.rows; ++row) {
    if (is_wanted[call.order[row]]) reach(row);
  }

  const int64_t most_cost = matrix.entries / 2 + matrix.rows;
  std::vector<std::vector<Range>> levels;
  for (size_t expanded = 0; levels.empty() || (cost <= most_cost && levels.size() < kMostLevels);) {
    std::vector<int32_t> sorted = reached;
    std::sort(sorted.begin(), sorted.end());
    std::vector<Range>& runs = levels.emplace_back();
    for (const int32_t row : sorted) {
      if (runs.empty() || runs.back().end != row) runs.push_back({row, row});
      ++runs.back().end;
    }
    for (; expanded < sorted.size() && cost <= most_cost; ++expanded) {
      const int32_t row = reached[expanded];
      for (int64_t entry = matrix.offsets[row]; entry < matrix.offsets[row + 1]; ++entry) {
        if (!is_reached[matrix.columns[entry]]) reach(matrix.columns[entry]);
      }
    }
  }
  return levels;
}

}  // namespace dfnets::cpu
