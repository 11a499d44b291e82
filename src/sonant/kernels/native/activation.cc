// An activation and its derivative in one pass, for the frozen layers that gradients cross.

#include "activations.h"

namespace sonant::SONANT_INSTRUCTION_SET {

void activate(const ActivationBlock& block) {
  const auto apply = [&](auto function, auto derivative) {
    for (int64_t at = 0; at < block.count; at += kLanes) {
      const Floats x = load(block.input + at) + (block.added ? load(block.added + at) : Floats{});
      store(block.output + at, function(x));
      store(block.slopes + at, derivative(x));
    }
  };
  if (block.activation == Activation::kGelu) {
    apply([](Floats x) { return gelu(x); }, [](Floats x) { return gelu_slope(x); });
  } else {
    apply([](Floats x) { return silu(x); }, [](Floats x) { return silu_slope(x); });
  }
}

}  // namespace sonant::SONANT_INSTRUCTION_SET
