// The instruction sets that this CPU runs, and facts for `sonant.kernels.library`.

#include "library.h"

#include <strings.h>

#include <cstdlib>

#if defined(__linux__)
#include <sys/auxv.h>
#include <sys/syscall.h>
#include <unistd.h>
#endif

// An extension has its own matmul, and takes the other kernels from the set that it extends.
#define SONANT_KERNELS(set, extension)                                                             \
  set::ctc_row, set::layer_norm, set::pack_weights, extension::quantize, extension::matmul,        \
      set::gated_conv, set::strided_conv, set::dense, set::attention_head, set::pack_memory,       \
      set::cross_attention_head, set::cached_attention_row, set::picked_softmax, set::lattice_row, \
      set::activate

namespace sonant {
namespace {

#if defined(SONANT_X86_EXTENSIONS)
// Linux lets a process use the matrix registers only once it has asked.
bool may_use_amx() {
#if defined(__linux__)
  constexpr int kRequestPermission = 0x1023, kTileData = 18;
  return syscall(SYS_arch_prctl, kRequestPermission, kTileData) == 0;
#else
  return false;
#endif
}
#endif

// Slowest first.
std::vector<InstructionSet> detect() {
  std::vector<InstructionSet> sets;
#if defined(__aarch64__)
  sets.push_back({"NEON", SONANT_KERNELS(portable, portable)});
#else
  sets.push_back({"portable", SONANT_KERNELS(portable, portable)});
#endif
#if defined(SONANT_NEON_DOT)
#if defined(__linux__)
  if (!(getauxval(AT_HWCAP) & HWCAP_ASIMDDP)) return sets;
#endif  // Every Apple processor has it.
  sets.push_back({"NEON+dot", SONANT_KERNELS(portable, neon_dot)});
#elif defined(SONANT_X86_64)
#define SONANT_HAS __builtin_cpu_supports
  if (!SONANT_HAS("avx2") || !SONANT_HAS("fma")) return sets;
  sets.push_back({"AVX2", SONANT_KERNELS(avx2, avx2)});
#if defined(SONANT_X86_EXTENSIONS)
  if (SONANT_HAS("avxvnni")) sets.push_back({"AVX2+VNNI", SONANT_KERNELS(avx2, avx2_vnni)});
#endif
  if (!SONANT_HAS("avx512dq") || !SONANT_HAS("avx512bw")) return sets;
  sets.push_back({"AVX-512", SONANT_KERNELS(avx512, avx512)});
  if (!SONANT_HAS("avx512vnni")) return sets;
  sets.push_back({"AVX-512+VNNI", SONANT_KERNELS(avx512, avx512_vnni)});
#if defined(SONANT_X86_EXTENSIONS)
  if (!SONANT_HAS("avx512bf16")) return sets;
  sets.push_back({"AVX-512+BF16", SONANT_KERNELS(avx512, avx512_bf16)});
  sets.back().attention_head = avx512_bf16::attention_head;
  sets.back().round_operand = avx512_bf16::round_operand;
  sets.back().has_bfloat16_attention = true;
  if (SONANT_HAS("amx-int8") && SONANT_HAS("amx-bf16") && may_use_amx()) {
    sets.push_back({"AVX-512+AMX", SONANT_KERNELS(avx512, avx512_amx)});
    sets.back().attention_head = avx512_amx::attention_head;
    sets.back().round_operand = avx512_amx::round_operand;
    sets.back().has_bfloat16_attention = true;
  }
#endif
#endif
  return sets;
}

// Fastest first, from the one that SONANT_INSTRUCTION_SET names if this CPU has it.
const std::vector<InstructionSet>& instruction_sets() {
  static const auto sets = [] {
    std::vector<InstructionSet> found = detect();
    const char* cap = std::getenv("SONANT_INSTRUCTION_SET");
    const auto named = std::find_if(found.begin(), found.end(), [&](const InstructionSet& set) {
      return cap && strcasecmp(cap, set.name) == 0;
    });
    if (named != found.end()) found.erase(named + 1, found.end());
    std::reverse(found.begin(), found.end());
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

SONANT_EXPORT int sonant_pack_weights(const WeightsToPack* weights) {
  return find_instruction_set("")->pack_weights(*weights);
}

// Returns null past the last one.
SONANT_EXPORT const char* sonant_instruction_set(int index) {
  const auto& sets = instruction_sets();
  return static_cast<size_t>(index) < sets.size() ? sets[index].name : nullptr;
}

// The version of jaxlib whose headers this was compiled against.
SONANT_EXPORT const char* sonant_jaxlib_version() { return SONANT_JAXLIB_VERSION; }

}  // namespace sonant
