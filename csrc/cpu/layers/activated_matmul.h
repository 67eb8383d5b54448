// An activation with dropout and then a product, on blocks of rows that stay in cache in between.
#pragma once

#include "cpu/layers/activation.h"
#include "cpu/layers/matmul.h"

namespace dfnets::cpu {
namespace {

// x is [copies, rows, depth], and a share is a range of `rows`. The mask is that of `activate`.
struct ActivatedBlocks {
  const float* x;
  int64_t copies, rows, depth;
  int activation;
  const int64_t* key;
  double dropout;
  int64_t first;

  // Calls visit(row, count, run), where run(upstream, result) activates those rows of x.
  template <typename Visit>
  void for_each(Share share, Visit visit) const {
    const DropoutMask mask = key ? dropout_mask(key, dropout, false) : DropoutMask{};
    for (int64_t copy = 0; copy < copies; ++copy) {
      for (int64_t own = share.begin; own < share.end; own += kBlockRows) {
        const int64_t row = copy * rows + own, count = least(kBlockRows, share.end - own);
        const uint32_t seed =
            seed_of(mask, static_cast<uint32_t>(copy), static_cast<uint32_t>(first + own * depth));
        visit(row, count, [&](const float* upstream, float* result) {
          kActivateRuns[activation][upstream != nullptr](
              x + row * depth, upstream, count * depth, mask, seed,
              static_cast<float>(1 / (1 - dropout)), result);
        });
      }
    }
  }
};

// result = start + activated @ right, as in `matmul`. It needs kBlockRows * depth spare values.
void activated_matmul(Share share, const float* x, int64_t copies, int64_t rows, int64_t depth,
                      int activation, const int64_t* key, double dropout, int64_t first,
                      const float* right, int64_t width, const float* start, int64_t start_stride,
                      float* result) {
  const ActivatedBlocks blocks{x, copies, rows, depth, activation, key, dropout, first};
  blocks.for_each(share, [&](int64_t row, int64_t count, auto run) {
    run(nullptr, share.spare);
    const float* own_start = start ? start + row * start_stride : nullptr;
    multiply<false>(
        {share.spare, depth, depth, right, width, own_start, start_stride, result + row * width}, 0,
        count);
  });
}

// The sums are the gradient of `right`, which is given transposed. `of_x` may be null.
void activated_matmul_gradients(Share share, const float* x, int64_t copies, int64_t rows,
                                int64_t depth, int activation, const int64_t* key, double dropout,
                                int64_t first, const float* transposed, int64_t width,
                                const float* upstream, float* of_x) {
  const ActivatedBlocks blocks{x, copies, rows, depth, activation, key, dropout, first};
  blocks.for_each(share, [&](int64_t row, int64_t count, auto run) {
    const float* given = upstream + row * width;
    run(nullptr, share.spare);
    multiply<true>({share.spare, depth, count, given, width, share.sums, width, share.sums}, 0,
                   depth);
    if (!of_x) return;
    multiply<false>({given, width, width, transposed, depth, nullptr, 0, share.spare}, 0, count);
    run(share.spare, of_x + row * depth);
  });
}

}  // namespace
}  // namespace dfnets::cpu
