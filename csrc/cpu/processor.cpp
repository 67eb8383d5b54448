#include "cpu/processor.h"

#ifdef __x86_64__
#include <cpuid.h>
#endif

namespace dfnets::cpu {

#ifdef __x86_64__
namespace {

struct Answer {
  uint32_t eax = 0, ebx = 0, ecx = 0, edx = 0;
};

// A leaf that the processor lacks gives zeros.
Answer cpuid(uint32_t leaf, uint32_t subleaf = 0) {
  Answer answer;
  __get_cpuid_count(leaf, subleaf, &answer.eax, &answer.ebx, &answer.ecx, &answer.edx);
  return answer;
}

bool has_all(uint32_t bits, uint32_t wanted) { return (bits & wanted) == wanted; }

// The registers that the system saves when it switches threads. No others can be used.
uint32_t saved_registers() {
  if (!has_all(cpuid(1).ecx, bit_OSXSAVE)) return 0;
  uint32_t low, high;
  asm volatile("xgetbv" : "=a"(low), "=d"(high) : "c"(0));
  return low;
}

int64_t intel_level3_bytes() {
  const Answer cache = cpuid(4, 3);  // after those for data, for code and of level 2
  const bool is_level3 = (cache.eax >> 5 & 7) == 3;
  if (!is_level3) return 0;
  const int64_t ways = (cache.ebx >> 22) + 1;
  const int64_t partitions = (cache.ebx >> 12 & 0x3ff) + 1;
  const int64_t line_bytes = (cache.ebx & 0xfff) + 1;
  const int64_t sets = int64_t{cache.ecx} + 1;
  return ways * partitions * line_bytes * sets;
}

int64_t amd_level3_bytes() { return int64_t{cpuid(0x80000006).edx >> 18} * (512 << 10); }

}  // namespace

Processor detect_processor() {
  constexpr uint32_t kAvxRegisters = 0x06, kAvx512Registers = 0xe6;
  const uint32_t saved = saved_registers(), basic = cpuid(1).ecx, extended = cpuid(7).ebx;
  Processor found;
  found.has_avx2 = has_all(saved, kAvxRegisters) && has_all(basic, bit_AVX | bit_FMA) &&
                   has_all(extended, bit_AVX2);
  found.has_avx512 = found.has_avx2 && has_all(saved, kAvx512Registers) &&
                     has_all(extended, bit_AVX512F | bit_AVX512VL);
  found.is_intel = cpuid(0).ebx == signature_INTEL_ebx;
  found.level3_bytes = found.is_intel ? intel_level3_bytes() : amd_level3_bytes();
  return found;
}
#else
Processor detect_processor() { return {}; }
#endif

}  // namespace dfnets::cpu
