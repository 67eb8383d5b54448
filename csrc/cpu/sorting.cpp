#include "cpu/sorting.h"

#include <algorithm>
#include <stdexcept>

namespace dfnets::cpu {

void sort_entries(const int64_t* row_of, const int64_t* column_of, int64_t entries, int64_t rows,
                  int64_t column_count, int64_t* offsets, int32_t* columns, int64_t* places) {
  std::fill_n(offsets, rows + 1, 0);
  for (int64_t entry = 0; entry < entries; ++entry) {
    const int64_t row = row_of[entry], column = column_of[entry];
    if (row < 0 || row >= rows || column < 0 || column >= column_count) {
      throw std::out_of_range("an edge names a node that does not exist");
    }
    ++offsets[row];
  }
  for (int64_t row = 1; row <= rows; ++row) offsets[row] += offsets[row - 1];
  // Filling each row from its end leaves its start in `offsets`.
  for (int64_t entry = entries - 1; entry >= 0; --entry) {
    const int64_t place = --offsets[row_of[entry]];
    columns[place] = static_cast<int32_t>(column_of[entry]);
    places[place] = entry;
  }
}

}  // namespace dfnets::cpu
