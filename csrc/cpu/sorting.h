#pragma once

#include <cstdint>

namespace dfnets::cpu {

// Sorts a list of entries by row, keeping their order within a row. `offsets` gets rows + 1 values,
// and `places` the position that each sorted entry had. Throws if an index is out of range.
void sort_entries(const int64_t* row_of, const int64_t* column_of, int64_t entries, int64_t rows,
                  int64_t column_count, int64_t* offsets, int32_t* columns, int64_t* places);

}  // namespace dfnets::cpu
