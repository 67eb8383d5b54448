// How a call is cut into slabs of channels, and shared among threads.
#pragma once

#include <vector>

#include "common/arguments.h"

namespace dfnets::cpu {

constexpr int kCacheLine = 64;

struct Slab {
  int64_t batch;
  int64_t first_channel;
  int channels;
  int width;  // `channels` rounded up to a power of two
};

struct Tiling {
  std::vector<Slab> slabs;
  int width;             // of the widest slab
  bool slab_per_thread;  // otherwise all threads share each slab's rows
  bool prefetch;
  bool stream;
};

Tiling choose_tiling(const FilterCall& call, int value_bytes, int widest, int64_t slots,
                     int threads);

// Says whether rows of this size are better written with streamed stores: they are too many to stay
// in cache, and each is whole cache lines.
bool should_stream(const void* data, int64_t rows, int64_t row_bytes);

// Overrides the size of the last-level cache, so that tests reach every tiling on small graphs.
// 0 restores the machine's.
void assume_cache_bytes(int64_t bytes);

}  // namespace dfnets::cpu
