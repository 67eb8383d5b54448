#pragma once

#include <cstdint>

namespace dfnets::cpu {

// A list of entries in compressed form. The fields are those of `Adjacency` in Python.
struct SortedEdges {
  int64_t* offsets;         // [rows + 1]
  int32_t* columns;         // [entries]
  int64_t* edges;           // [entries]
  int64_t* column_offsets;  // [columns + 1]
  int32_t* rows;            // [entries]
  int64_t* places;          // [entries]
};

// Sorts by counting, so entries keep their order within a row. Throws if an index is out of range.
void sort_edges(const int64_t* row_of, const int64_t* column_of, int64_t entries, int64_t rows,
                int64_t columns, const SortedEdges& out);

}  // namespace dfnets::cpu
