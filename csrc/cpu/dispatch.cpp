#include "cpu/dispatch.h"

#include <stdexcept>
#include <utility>

#include "cpu/processor.h"

namespace dfnets::cpu {
namespace {

using Available = std::vector<std::pair<std::string, const Kernels*>>;

Available detect() {
  Available found;
#if defined(__x86_64__)
  const Processor processor = detect_processor();
  if (processor.has_avx512) found.emplace_back("avx512", &kernels_avx512);
  if (processor.has_avx2) found.emplace_back("avx2", &kernels_avx2);
#elif defined(__aarch64__)
  found.emplace_back("neon", &kernels_neon);
#endif
  found.emplace_back("portable", &kernels_portable);
  return found;
}

const Available& available() {
  static const Available found = detect();
  return found;
}

}  // namespace

std::vector<std::string> instruction_sets() {
  std::vector<std::string> names;
  for (const auto& entry : available()) names.push_back(entry.first);
  return names;
}

const Kernels& kernels_for(const std::string& instruction_set) {
  for (const auto& [name, kernels] : available()) {
    if (name == instruction_set) return *kernels;
  }
  throw std::invalid_argument("this machine cannot run the instruction set " + instruction_set);
}

}  // namespace dfnets::cpu
