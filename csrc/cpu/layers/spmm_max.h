// The sparse product with a maximum in place of the sum. With a `sign` of -1 it is the minimum.
// Arrays are [nodes, heads * channels], and weights [entries, heads].
#pragma once

#include "cpu/layers/heads.h"

namespace dfnets::cpu {
namespace {

// Calls walk(shape, block, first channel, head) for pieces of `count` channels from `first` on.
template <typename Walk>
void in_pieces(Share share, const int64_t* offsets, const int32_t* columns, int64_t channels,
               int64_t first, int64_t count, Walk walk) {
  in_blocks(share, offsets, columns, [&](Block block) DFNETS_LAMBDA {
    for (int64_t c = first, size; c < first + count; c += size) {
      const int64_t head = c / channels;
      size = least(4 * kLanes, least((head + 1) * channels, first + count) - c);
      if (size == 4 * kLanes) {
        walk(Heads<kLanes, 1, 4, true>(1, size), block, c, head);
      } else if (size >= 2 * kLanes) {
        walk(Heads<kLanes, 1, 2, true>(1, size = 2 * kLanes), block, c, head);
      } else {
        walk(Heads<kLanes, 1, 1, false>(1, size = least(size, kLanes)), block, c, head);
      }
    }
  });
}

// A running maximum in which NaN wins, as in torch. It is noted apart, so that steps need not wait.
struct Maximum {
  Floats best = all(-__builtin_inff()), nan = {};
  DFNETS_INLINE void take(Floats next) {
    best = larger(best, next), nan = next != next ? next : nan;
  }
  DFNETS_INLINE Floats result() const { return nan != nan ? nan : best; }
};

void spmm_max(Share share, const int64_t* offsets, const int32_t* columns, const float* weights,
              const float* x, int64_t heads, int64_t channels, float sign, float* result) {
  const int64_t width = heads * channels;
  prepare(share, result, width);
  const auto walk = [=](const auto shape, Block block, int64_t c, int64_t head) DFNETS_LAMBDA {
    block.each_row([&](int64_t row, int64_t begin, int64_t end) DFNETS_LAMBDA {
      Maximum maxima[shape.kRegisters];
      for (int64_t e = begin; e < end; ++e) {
        shape.prefetch(x + c + block.column_ahead(e) * width);
        const Floats weight = sign * all(weights[e * heads + head]);
        const float* other = x + c + columns[e] * width;
        shape.each([&](int r) DFNETS_LAMBDA { maxima[r].take(weight * shape.read(other, r)); });
      }
      shape.each([&](int r) DFNETS_LAMBDA {
        shape.write(result + c + row * width, r,
                    begin < end ? sign * maxima[r].result() : Floats{});
      });
    });
  };
  in_pieces(share, offsets, columns, channels, 0, width, walk);
}

// Tells a row's entries apart.
DFNETS_INLINE Words tag_of(int64_t entry) { return Words{} + static_cast<uint32_t>(entry); }

// For `count` channels from `first` on, fills `records`, which is [rows, 2, count]. If ties are
// shared, a row's record is its result and the share of its gradient for each entry that equals it.
// Shares are multiplied by 0 or 1, so that NaN spreads as in torch. Otherwise it is the winner's
// tag and the whole gradient. Adds to `of_weights`, unless that is null.
template <bool SharesTies>
void max_row_gradients(Share share, const int64_t* offsets, const int32_t* columns,
                       const float* weights, const float* x, int64_t heads, int64_t channels,
                       int64_t first, int64_t count, float sign, const float* upstream,
                       float* records, float* of_weights) {
  const int64_t width = heads * channels;
  if (first == 0) prepare(share, records, 2 * count);
  const auto walk = [=](const auto shape, Block block, int64_t c, int64_t head) DFNETS_LAMBDA {
    block.each_row([&](int64_t row, int64_t begin, int64_t end) DFNETS_LAMBDA {
      shape.prefetch(upstream + c + least(row + 4, share.end - 1) * width);
      Maximum maxima[shape.kRegisters];
      Floats best[4], ties[4] = {}, shares[4];
      Words winners[4];
      shape.each([&](int r) DFNETS_LAMBDA { winners[r] = tag_of(end); });
      for (int64_t e = begin; e < end; ++e) {
        shape.prefetch(x + c + block.column_ahead(e) * width);
        const Floats weight = sign * all(weights[e * heads + head]);
        const float* other = x + c + columns[e] * width;
        shape.each([&](int r) DFNETS_LAMBDA {
          const Floats next = weight * shape.read(other, r);
          ties[r] = next > maxima[r].best ? all(1) : next == maxima[r].best ? ties[r] + 1 : ties[r];
          winners[r] = ((next != next) | (next > maxima[r].result())) ? tag_of(e) : winners[r];
          maxima[r].take(next);
        });
      }
      float* record = records + 2 * row * count + (c - first);
      shape.each([&](int r) DFNETS_LAMBDA {
        best[r] = sign * maxima[r].result();
        // torch counts the zero that the result replaced. Nothing equals NaN.
        const Floats among = best[r] == 0 ? ties[r] + 1 : best[r] == best[r] ? ties[r] : Floats{};
        shares[r] = shape.read(upstream + c + row * width, r);
        SharesTies ? shares[r] /= among : best[r] = Floats(winners[r]);
        shape.write(record, r, best[r]), shape.write(record + count, r, shares[r]);
      });
      for (int64_t e = begin; of_weights && e < end; ++e) {
        const float weight = weights[e * heads + head], *other = x + c + columns[e] * width;
        const Floats terms = shape.merge([&](int r) DFNETS_LAMBDA {
          const Floats value = shape.read(other, r);
          if (!SharesTies) return winners[r] == tag_of(e) ? shares[r] * value : Floats{};
          return (weight * value == best[r] ? all(1) : Floats{}) * shares[r] * value;
        });
        of_weights[e * heads + head] += sum_of_lanes(first_lanes(terms, shape.width()));
      }
    });
  };
  in_pieces(share, offsets, columns, channels, first, count, walk);
}

// Runs on the transpose and its weights, and fills the same channels of `of_x`.
template <bool SharesTies>
void max_column_gradients(Share share, const int64_t* offsets, const int32_t* rows,
                          const float* weights, const float* x, int64_t heads, int64_t channels,
                          int64_t first, int64_t count, const int64_t* places, const float* records,
                          float* of_x) {
  const int64_t width = heads * channels;
  if (first == 0) prepare(share, of_x, width);
  const auto walk = [=](const auto shape, Block block, int64_t c, int64_t head) DFNETS_LAMBDA {
    block.each_row([&](int64_t column, int64_t begin, int64_t end) DFNETS_LAMBDA {
      const int64_t later = c + least(column + 4, share.end - 1) * width;
      shape.prefetch(x + later), shape.prefetch(of_x + later);
      Floats own[4], total[4] = {};
      shape.each([&](int r) DFNETS_LAMBDA { own[r] = shape.read(x + c + column * width, r); });
      for (int64_t e = begin; e < end; ++e) {
        const float* ahead = records + (c - first) + 2 * count * block.column_ahead(e);
        shape.prefetch(ahead), shape.prefetch(ahead + count);
        const float* record = records + (c - first) + 2 * count * rows[e];
        const Floats weight = all(weights[e * heads + head]);
        shape.each([&](int r) DFNETS_LAMBDA {
          const Floats best = shape.read(record, r), part = shape.read(record + count, r);
          if (SharesTies) {
            total[r] += (weight * own[r] == best ? weight : 0 * weight) * part;
          } else {
            total[r] += Words(best) == tag_of(places[e]) ? weight * part : Floats{};
          }
        });
      }
      shape.each([&](int r) DFNETS_LAMBDA { shape.write(of_x + c + column * width, r, total[r]); });
    });
  };
  in_pieces(share, offsets, rows, channels, first, count, walk);
}

template <typename... Argument>
void spmm_max_row_gradients(Share share, const int64_t* offsets, const int32_t* columns,
                            bool shares_ties, Argument... arguments) {
  (shares_ties ? max_row_gradients<true> : max_row_gradients<false>)(share, offsets, columns,
                                                                     arguments...);
}

template <typename... Argument>
void spmm_max_column_gradients(Share share, const int64_t* offsets, const int32_t* rows,
                               bool shares_ties, Argument... arguments) {
  (shares_ties ? max_column_gradients<true> : max_column_gradients<false>)(share, offsets, rows,
                                                                           arguments...);
}

}  // namespace
}  // namespace dfnets::cpu
