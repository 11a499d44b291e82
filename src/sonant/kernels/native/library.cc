// The instruction sets that this CPU runs, and facts for `sonant.kernels.library`.

#include "library.h"

#include <vector>

#define SONANT_WORK_OF(set) set::ctc_row, set::product, set::attention_head

namespace sonant {
namespace {

// Fastest first.
const std::vector<InstructionSet>& instruction_sets() {
  static const auto sets = [] {
    std::vector<InstructionSet> found;
#ifdef SONANT_X86_64
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) {
      if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq")) {
        found.push_back({"AVX-512", SONANT_WORK_OF(avx512)});
      }
      found.push_back({"AVX2", SONANT_WORK_OF(avx2)});
    }
#endif
    found.push_back({"portable", SONANT_WORK_OF(portable)});
    return found;
  }();
  return sets;
}

}  // namespace

const InstructionSet* find_instruction_set(std::string_view name) {
  for (const InstructionSet& set : instruction_sets()) {
    if (name.empty() || name == set.name) return &set;
  }
  return nullptr;
}

// Returns null past the last one.
SONANT_EXPORT const char* sonant_instruction_set(int index) {
  const auto& sets = instruction_sets();
  return static_cast<size_t>(index) < sets.size() ? sets[index].name : nullptr;
}

// The version of jaxlib whose headers this was compiled against.
SONANT_EXPORT const char* sonant_jaxlib_version() { return SONANT_JAXLIB_VERSION; }

}  // namespace sonant
