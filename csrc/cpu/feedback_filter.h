#pragma once

#include "cpu/shortcuts.h"

namespace dfnets::cpu {

// Runs a whole forward or backward call in one parallel region. Signals have the call's dtype.
void feedback_filter(const FilterCall& call, const Shortcuts& shortcuts, const Kernels& kernels,
                     int threads);

}  // namespace dfnets::cpu
