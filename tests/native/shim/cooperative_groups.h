#pragma once

#include "cuda_runtime.h"

namespace cooperative_groups {

struct Grid {
  void sync() const {
    shim::require(shim::grid != nullptr);
    shim::grid->wait();
  }
};

inline Grid this_grid() { return {}; }

}  // namespace cooperative_groups
