// From the sums of a product to its outputs, while they are still in the first-level cache.
#pragma once

#include "dots.h"
#include "gelu.h"
#include "work.h"

namespace sonant {
namespace {

inline float* output_of(const Product& block, int64_t row) {
  return block.output + block.rows[row] * block.output_stride;
}

// `sums` are floats or, where the inputs have `steps`, integers. They may lie in the output.
inline void finish(const Product& block, const float* steps, int64_t row, int64_t column,
                   int64_t count, const Word* sums) {
  float* const output = output_of(block, row) + column;
  const float *const gain = block.gain + column, *const bias = block.bias + column;
  const auto write = [&](auto sum_at) {
    const auto at = [&](int64_t c) { return sum_at(c) * load(gain + c) + load(bias + c); };
    if (block.gelu) {
      for (int64_t c = 0; c < count; c += kLanes) store(output + c, gelu(at(c)));
    } else {
      for (int64_t c = 0; c < count; c += kLanes) store(output + c, at(c));
    }
  };
  if (!steps) return write([&](int64_t c) { return (Floats)load(sums + c); });
  const float step = steps[row];
  const Word* const totals = block.totals + column;
  write([&](int64_t c) {
    const Bits centred = load(sums + c) - load(totals + c) * Int8::kZero;
    return __builtin_convertvector((Ints)centred, Floats) * step;
  });
}

}  // namespace
}  // namespace sonant
