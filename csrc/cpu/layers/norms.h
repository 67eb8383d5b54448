// Sums along the rows and columns of a tall matrix, as norms and their gradients need.
#pragma once

#include "common/dropout.h"
#include "cpu/layers/floats.h"

namespace dfnets::cpu {
namespace {

constexpr int64_t kCachedRows = 32;

// sums[c] is the sum of column c, or of its squares. It needs `width` spare values.
void column_sums(Share share, const float* x, int64_t width, bool of_squares) {
  constexpr int64_t kSummedRows = 128 * kCachedRows;  // as in transposed_matmul
  for (int64_t first = share.begin; first < share.end; first += kSummedRows) {
    const int64_t end = least(first + kSummedRows, share.end);
    __builtin_memset(share.spare, 0, width * sizeof(float));
    for (int64_t block = first; block < end; block += kCachedRows) {
      for (int64_t c = 0; c < width; c += kLanes) {
        Floats total = {};
        for (int64_t row = block; row < least(block + kCachedRows, end); ++row) {
          // The processor's own prefetching does not follow a walk down the columns of a block.
          __builtin_prefetch(x + least(row + kCachedRows, end - 1) * width + c);
          const Floats value = load(x + row * width + c, width - c);
          total += of_squares ? value * value : value;
        }
        add_to(share.spare + c, total, width - c);
      }
    }
    for (int64_t c = 0; c < width; ++c) share.sums[c] += share.spare[c];
  }
}

// The mean and the biased variance of each column of a matrix with `count` rows, after any dropout.
// The matrix is given transposed.
void column_moments(Share share, const int64_t* offsets, const int32_t* columns,
                    const float* values, int64_t count, const int64_t* key, double dropout,
                    float* means, float* variances) {
  const DropoutMask mask = key ? dropout_mask(key, dropout, true) : DropoutMask{};
  const double kept_share = 1 - dropout;
  for (int64_t row = share.begin; row < share.end; ++row) {
    const uint32_t seed = seed_of(mask, static_cast<uint32_t>(row), 0);
    const int64_t begin = offsets[row], end = offsets[row + 1];
    double mean = 0, variance = 0;
    const auto measure_around = [&](float centre) {
      const double zeros = static_cast<double>(count - (end - begin));
      double sum = -zeros * centre, of_squares = zeros * centre * centre;
      for (int64_t first = begin; first < end; first += 256 * kLanes) {
        Floats total = {}, squares = {};
        for (int64_t at = first; at < least(first + 256 * kLanes, end); at += kLanes) {
          const auto* own = reinterpret_cast<const uint32_t*>(columns + at);
          const Words seeds = seed + load_first<Words>(own, end - at) * mask.column_factor;
          Floats value =
              scrambled(seeds) >= mask.threshold ? load(values + at, end - at) : Floats{};
          value = first_lanes(value - centre, end - at);
          total += value;
          squares += value * value;
        }
        sum += sum_of_lanes(total);
        of_squares += sum_of_lanes(squares);
      }
      mean = centre + sum / count;
      variance = of_squares / count - (sum / count) * (sum / count);
    };
    measure_around(0);
    // Where the mean is large beside the deviation, that difference has cancelled.
    if (variance < mean * mean) measure_around(static_cast<float>(mean));
    means[row] = static_cast<float>(mean / kept_share);
    variances[row] = static_cast<float>((variance < 0 ? 0 : variance) / kept_share / kept_share);
  }
}

// The gradients of (X * scale + shift) @ weight, from the column sums of the upstream gradient g
// and from X' g, which `of_weight` holds at first.
void affine_gradients(Share share, const float* weight, int64_t width, const float* scale,
                      const float* shift, const float* upstream_sums, float* of_weight,
                      float* of_scale, float* of_shift) {
  for (int64_t row = share.begin; row < share.end; ++row) {
    Floats by_scale = {}, by_shift = {};
    for (int64_t c = 0, at = row * width; c < width; c += kLanes, at += kLanes) {
      const Floats own = load(weight + at, width - c), plain = load(of_weight + at, width - c);
      const Floats sums = load(upstream_sums + c, width - c);
      by_scale += own * plain;
      by_shift += own * sums;
      store(of_weight + at, scale[row] * plain + shift[row] * sums, width - c);
    }
    of_scale[row] = sum_of_lanes(by_scale);
    of_shift[row] = sum_of_lanes(by_shift);
  }
}

// The means and inverse deviations of a few rows. One row's steps wait for one another, so each
// step is done for all the rows before the next.
struct RowMoments {
  float mean[kCachedRows], inverse[kCachedRows];

  RowMoments(const float* x, int64_t rows, int64_t width, float eps) {
    const float share = 1.f / width;
    for (int64_t r = 0; r < rows; ++r) {
      Floats total = {};
      for (int64_t c = 0; c < width; c += kLanes) total += load(x + r * width + c, width - c);
      mean[r] = sum_of_lanes(total) * share;
    }
    for (int64_t r = 0; r < rows; ++r) {
      Floats total = {};
      for (int64_t c = 0; c < width; c += kLanes) {
        const Floats centred = first_lanes(load(x + r * width + c, width - c) - mean[r], width - c);
        total += centred * centred;
      }
      inverse[r] = sum_of_lanes(total) * share + eps;
    }
    for (int64_t r = 0; r < rows; ++r) inverse[r] = 1 / __builtin_sqrtf(inverse[r]);
  }

  Floats normalised(int64_t r, Floats x) const { return (x - mean[r]) * inverse[r]; }
};

void layer_norm(Share share, const float* x, int64_t width, const float* weight, const float* bias,
                float eps, float* result) {
  for (int64_t block = share.begin; block < share.end; block += kCachedRows) {
    const int64_t rows = least(kCachedRows, share.end - block);
    const RowMoments moments(x + block * width, rows, width, eps);
    for (int64_t c = 0; c < width; c += kLanes) {
      const Floats gain = load(weight + c, width - c), shift = load(bias + c, width - c);
      for (int64_t r = 0, at = block * width + c; r < rows; ++r, at += width) {
        store(result + at, moments.normalised(r, load(x + at, width - c)) * gain + shift,
              width - c);
      }
    }
  }
}

// The sums are the gradients of the weight and then of the bias.
void layer_norm_gradients(Share share, const float* x, int64_t width, const float* weight,
                          float eps, const float* upstream, float* of_x) {
  for (int64_t block = share.begin; block < share.end; block += kCachedRows) {
    const int64_t rows = least(kCachedRows, share.end - block);
    const RowMoments moments(x + block * width, rows, width, eps);
    float along_ones[kCachedRows], along_x[kCachedRows];
    for (int64_t r = 0; r < rows; ++r) {
      Floats ones = {}, own = {};
      for (int64_t c = 0, at = (block + r) * width; c < width; c += kLanes, at += kLanes) {
        const Floats scaled = load(upstream + at, width - c) * load(weight + c, width - c);
        ones += scaled;
        own += scaled * moments.normalised(r, load(x + at, width - c));
      }
      along_ones[r] = sum_of_lanes(ones) / width;
      along_x[r] = sum_of_lanes(own) / width;
    }
    for (int64_t c = 0; c < width; c += kLanes) {
      const Floats gain = load(weight + c, width - c);
      Floats of_weight = {}, of_bias = {};
      for (int64_t r = 0, at = block * width + c; r < rows; ++r, at += width) {
        const Floats given = load(upstream + at, width - c);
        const Floats unit = moments.normalised(r, load(x + at, width - c));
        of_weight += given * unit;
        of_bias += given;
        const Floats rest = given * gain - along_ones[r] - unit * along_x[r];
        store(of_x + at, rest * moments.inverse[r], width - c);
      }
      add_to(share.sums + c, of_weight, width - c);
      add_to(share.sums + width + c, of_bias, width - c);
    }
  }
}

}  // namespace
}  // namespace dfnets::cpu
