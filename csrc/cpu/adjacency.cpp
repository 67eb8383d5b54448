#include "cpu/adjacency.h"

#include <algorithm>
#include <numeric>
#include <stdexcept>

namespace dfnets::cpu {

void sort_edges(const int64_t* row_of, const int64_t* column_of, int64_t entries, int64_t rows,
                int64_t columns, const SortedEdges& out) {
  std::fill_n(out.offsets, rows + 1, 0);
  std::fill_n(out.column_offsets, columns + 1, 0);
  for (int64_t edge = 0; edge < entries; ++edge) {
    const int64_t row = row_of[edge], column = column_of[edge];
    if (row < 0 || row >= rows || column < 0 || column >= columns) {
      throw std::out_of_range("an edge names a node that does not exist");
    }
    ++out.offsets[row];
    ++out.column_offsets[column];
  }
  std::partial_sum(out.offsets, out.offsets + rows + 1, out.offsets);
  std::partial_sum(out.column_offsets, out.column_offsets + columns + 1, out.column_offsets);
  // Filling each row from its end leaves its start in the offsets.
  for (int64_t edge = entries - 1; edge >= 0; --edge) {
    const int64_t entry = --out.offsets[row_of[edge]];
    out.columns[entry] = static_cast<int32_t>(column_of[edge]);
    out.edges[entry] = edge;
  }
  for (int64_t row = rows - 1; row >= 0; --row) {
    for (int64_t entry = out.offsets[row + 1] - 1; entry >= out.offsets[row]; --entry) {
      const int64_t place = --out.column_offsets[out.columns[entry]];
      out.rows[place] = static_cast<int32_t>(row);
      out.places[place] = entry;
    }
  }
}

}  // namespace dfnets::cpu
