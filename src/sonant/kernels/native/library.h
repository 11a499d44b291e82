// What the XLA handlers share: the choice of an instruction set, and the export macro.
#pragma once

#include <string_view>

#include "work.h"

#define SONANT_EXPORT extern "C" __attribute__((visibility("default")))

namespace sonant {

struct InstructionSet {
  const char* name;
  bool (*ctc_row)(const CtcRow&);
  void (*layer_norm)(const NormFrame&);
  bool (*lay_out)(const Weights&);
  bool (*product)(const Product&);
  bool (*dense)(const Dense&);
  bool (*attention_head)(const AttentionHead&);
};

// The one with this name, or the fastest for an empty name. Null if this CPU cannot run it.
const InstructionSet* find_instruction_set(std::string_view name);

inline int64_t parts_of(int64_t count, int64_t size) { return (count + size - 1) / size; }

// Below this many multiplications, waking a thread costs more than it saves.
constexpr int64_t kProductsPerThread = 2'000'000;

constexpr char kUnknownInstructionSet[] = "instruction_set is not one that this CPU can run";

}  // namespace sonant
