#include "cpu/spmm.h"

#include <atomic>
#include <vector>

#include "cpu/dispatch.h"
#include "cpu/memory.h"
#include "cpu/team.h"
#include "cpu/tiling.h"

namespace dfnets::cpu {
namespace {

constexpr int64_t kChunkRows = 256;
constexpr int64_t kChunkEntries = 2048;
constexpr int64_t kCachedBytes = 512 << 10;

// Hands out rows a piece at a time. How long a row takes depends on what it finds in cache, so a
// thread that has finished its own share goes on with the others'.
class Pieces {
 public:
  Pieces(const Csr& matrix, int threads) : matrix_(matrix), taken_(threads) {}

  template <typename Visit>
  void for_each(Team team, Visit visit) {
    for (int turn = 0; turn < team.size; ++turn) {
      const int owner = (team.rank + turn) % team.size;
      for (int piece; (piece = taken_[owner]++) < kInShare;) {
        visit(Team{owner * kInShare + piece, team.size * kInShare}.share_rows(matrix_));
      }
    }
  }

 private:
  static constexpr int kInShare = 16;
  const Csr& matrix_;
  std::vector<std::atomic<int>> taken_;
};

// Multiplies the rows of `hop` by every channel, widest slabs first.
template <typename T>
void multiply(const SpmmCall& call, const Kernels& kernels, Hop<T> hop, int64_t first_row) {
  int width = typed<T>(kernels).widest;
  while (width > call.channels) width /= 2;
  for (int64_t done = 0; done < call.channels; done += width) {
    while (width / 2 >= call.channels - done) width /= 2;
    // A remainder steps back over finished channels, and writes the same values to them again.
    const int64_t first = std::min(done, call.channels - width);
    hop.gathered = static_cast<const T*>(call.dense) + first;
    hop.out = static_cast<T*>(call.result) + first_row * call.channels + first;
    slab_kernels<T>(kernels, width).hop(hop);
  }
}

template <typename T>
void spmm_as(const SpmmCall& call, const Kernels& kernels, int most_threads) {
  const Csr& matrix = call.matrix;
  const T* values = static_cast<const T*>(matrix.values);
  const int threads =
      useful_threads(most_threads, 1.0 * (matrix.entries + matrix.rows) * call.channels);
  const int64_t row_bytes = call.channels * sizeof(T);
  const bool prefetch = call.dense_rows * row_bytes > kCachedBytes;
  T scale[kWidest];
  std::fill_n(scale, kWidest, static_cast<T>(1 / (1 - call.dropout)));
  prefer_huge_pages(call.result, matrix.rows * call.channels * sizeof(T));

  // Room for the kept entries of a chunk, which a single long row may fill alone.
  int64_t capacity = 0;
  if (call.key) {
    uint64_t longest = kChunkEntries;
    for (int64_t row = 0; row < matrix.rows; ++row) {
      longest = std::max(longest, static_cast<uint64_t>(matrix.offsets[row + 1]) -
                                      static_cast<uint64_t>(matrix.offsets[row]));
    }
    capacity = std::min<uint64_t>(longest, matrix.entries) + kPrefetchEntries;
  }
  const Scratch scratch(threads * capacity * (sizeof(T) + sizeof(int32_t)));
  Pieces pieces(matrix, threads);

  run_checked(kernels, matrix, call.dense_rows, nullptr, threads, [&](const Team team) {
    T* kept_values = scratch.as<T>() + team.rank * capacity;
    int32_t* kept_columns =
        reinterpret_cast<int32_t*>(scratch.as<T>() + threads * capacity) + team.rank * capacity;
    int64_t kept_offsets[kChunkRows + 1] = {};
    const DropoutMask mask =
        call.key ? dropout_mask(call.key, call.dropout, call.transposed) : DropoutMask{};
    Hop<T> hop{};
    hop.gathered_stride = hop.out_stride = call.channels;
    hop.stream = should_stream(call.result, matrix.rows, row_bytes);

    pieces.for_each(team, [&](const Range rows) {
      for (int64_t begin = rows.begin; begin < rows.end; begin += hop.rows) {
        const int64_t* offsets = matrix.offsets + begin;
        const int64_t most_rows = std::min(kChunkRows, rows.end - begin);
        hop.rows = 1;
        while (hop.rows < most_rows && offsets[hop.rows + 1] - offsets[0] <= kChunkEntries)
          ++hop.rows;
        if (call.key) {
          typed<T>(kernels).keep(mask, matrix, begin, hop.rows, kept_offsets, kept_columns,
                                 kept_values);
          const int64_t kept = kept_offsets[hop.rows];
          std::fill_n(kept_columns + kept, kPrefetchEntries, 0);
          hop.offsets = kept_offsets;
          hop.columns = kept_columns;
          hop.values = kept_values;
          hop.scale = scale;
          hop.prefetch_limit = prefetch ? kept : -1;
        } else {
          hop.offsets = offsets;
          hop.columns = matrix.columns;
          hop.values = values;
          hop.prefetch_limit = prefetch ? matrix.entries - kPrefetchEntries : -1;
        }
        multiply(call, kernels, hop, begin);
      }
    });
  });
}

}  // namespace

void spmm(const SpmmCall& call, const Kernels& kernels, int threads) {
  if (call.channels == 0) return;
  if (call.dtype == kFloat64) {
    spmm_as<double>(call, kernels, threads);
  } else {
    spmm_as<float>(call, kernels, threads);
  }
}

}  // namespace dfnets::cpu
