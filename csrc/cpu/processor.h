// What the processor says of itself. Compilers' own functions for this do not work on Windows.
#pragma once

#include <cstdint>

namespace dfnets::cpu {

// Nothing is known of one that is not x86-64.
struct Processor {
  bool has_avx2 = false;    // and FMA
  bool has_avx512 = false;  // F and VL
  bool is_intel = false;
  int64_t level3_bytes = 0;
};

Processor detect_processor();

}  // namespace dfnets::cpu
