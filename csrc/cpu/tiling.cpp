#include "cpu/tiling.h"

#include <algorithm>
#include <atomic>

#include "cpu/memory.h"
#include "cpu/processor.h"

namespace dfnets::cpu {
namespace {

constexpr int64_t kPrivateCacheBytes = 512 << 10;
constexpr int64_t kLeastStreamedBytes = 6 << 20;
constexpr int kLongRow = 16;
constexpr int kHotSlots = 3;  // a hop gathers one slot, adds one and stores one

std::atomic<int64_t> assumed_cache_bytes{0};

// Set on loading, since a function's own static takes a lock, which a fork could leave held.
const Processor processor = detect_processor();

// Its shared cache is spread over the whole chip, and hardly quicker than memory or another core's.
bool is_xeon() { return processor.is_intel && processor.has_avx512; }

int64_t cache_bytes() {
  if (const int64_t assumed = assumed_cache_bytes) return assumed;
  // Server chips report the whole socket's cache, of which a few cores get only a part.
  return std::clamp<int64_t>(is_xeon() ? 0 : processor.level3_bytes, 8 << 20, 32 << 20);
}

// From 2, since compilers pass a vector of one lane through memory, which is four times slower.
int power_of_two_from(int64_t count, int most) {
  int width = 2;
  while (width < count && width < most) width *= 2;
  return width;
}

}  // namespace

void assume_cache_bytes(int64_t bytes) { assumed_cache_bytes = bytes; }

bool should_stream(const void* data, int64_t rows, int64_t row_bytes) {
  const bool is_aligned = (reinterpret_cast<uintptr_t>(data) | row_bytes) % kCacheLine == 0;
  return is_aligned && rows * row_bytes > std::min(kLeastStreamedBytes, cache_bytes());
}

Tiling choose_tiling(const FilterCall& call, int value_bytes, int widest, int64_t slots,
                     int threads) {
  const int full = power_of_two_from(call.channels, widest);
  const int line = std::min(full, kCacheLine / value_bytes);
  const auto slot_bytes = [&](int width) { return call.matrix.rows * width * value_bytes; };
  const auto cached = [&](int width, int copies) {
    return kHotSlots * slot_bytes(width) * copies <= cache_bytes() * 5 / 8;
  };
  const auto shares_evenly = [&](int width) {
    const int64_t whole = call.batches * (call.channels / width + (call.channels < width));
    return whole >= 4 * threads || (whole >= threads && whole % threads == 0);
  };

  // Best is a cached slab for each thread, which needs no barrier; next, one cached slab for all.
  // Long rows spend their time on indices, which wider slabs read less often.
  const bool long_rows = call.matrix.entries >= kLongRow * call.matrix.rows;
  Tiling tiling{};
  for (int width = full; width >= (long_rows ? std::min(full, 2 * line) : line) && !tiling.width;
       width /= 2) {
    if (cached(width, threads) && shares_evenly(width)) tiling.width = width;
  }
  // On a tiny graph even half a cache line each beats passing rows between the cores.
  if (!tiling.width && !is_xeon() && line * value_bytes == kCacheLine && shares_evenly(line / 2) &&
      kHotSlots * slot_bytes(line / 2) <= kPrivateCacheBytes) {
    tiling.width = line / 2;
  }
  tiling.slab_per_thread = tiling.width != 0;
  for (int width = full; width >= line && !tiling.width; width /= 2) {
    if (cached(width, 1)) tiling.width = width;
  }
  // Out of cache, wide slabs read the matrix least often and use memory bursts best.
  if (!tiling.width) {
    tiling.width = full;
    while (tiling.width > line && slots * slot_bytes(tiling.width) > int64_t{kScratchBudget}) {
      tiling.width /= 2;
    }
    tiling.stream = kHotSlots * slot_bytes(tiling.width) > cache_bytes();
  }
  // Where each cache line is gathered many times, few gathers miss, and prefetching costs more.
  const bool shared = threads > 1 && !tiling.slab_per_thread;
  const bool narrow = tiling.width * value_bytes <= kCacheLine / 4;
  const bool reused = (long_rows || narrow) && slot_bytes(tiling.width) <= 4 * kPrivateCacheBytes;
  tiling.prefetch = !reused && (shared || slot_bytes(tiling.width) > kPrivateCacheBytes);

  for (int64_t batch = 0; batch < call.batches; ++batch) {
    for (int64_t first = 0; first < call.channels; first += tiling.width) {
      const int channels = static_cast<int>(std::min<int64_t>(tiling.width, call.channels - first));
      tiling.slabs.push_back({batch, first, channels, power_of_two_from(channels, tiling.width)});
    }
  }
  return tiling;
}

}  // namespace dfnets::cpu
