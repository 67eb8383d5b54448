// Replays the CUDA kernel's work lists on the host, for balance.py.
#include "cuda/work.h"

using namespace dfnets;
using namespace dfnets::cuda;

// Adds to turns[warp] those of each warp of the grid, and returns the entries that were gathered.
extern "C" int64_t replay(const int64_t* offsets, int64_t rows, int64_t vectors, int blocks,
                          int64_t* turns) {
  const Csr matrix{offsets, nullptr, nullptr, rows, offsets[rows]};
  const Geometry geometry = plan_geometry(matrix, vectors, kMostThreads, blocks);
  int64_t gathered = 0;
  for (int64_t unit = 0; unit < geometry.tiles * geometry.shares; ++unit) {
    WorkList list;
    make_work_list(matrix, geometry, unit % geometry.shares, list, [](auto step) {
      for (int thread = 0; thread < kMostThreads; ++thread) step(thread);
    });
    int64_t most[kMostThreads / kWarp] = {};  // a warp goes on until its last group is done
    for (int group = 0; group < geometry.groups; ++group) {
      int64_t own = 0;
      for (Walk walk(matrix, list.starts[group], list.starts[group + 1]); walk.goes_on(); ++own) {
        gathered += walk.take();
        if (walk.has_ended_row()) walk.next_row(matrix);
      }
      int64_t& warp = most[group * geometry.lanes / kWarp];
      warp = std::max(warp, own);
    }
    int64_t* of_block = turns + unit % geometry.blocks * (kMostThreads / kWarp);
    for (const int64_t count : most) *of_block++ += count;
  }
  return gathered / geometry.tiles;
}

extern "C" int warps_in_block() { return kMostThreads / kWarp; }
