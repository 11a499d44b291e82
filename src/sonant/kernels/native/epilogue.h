// The epilogue of a matmul: scale, bias and GELU, applied while the sums are in the L1 cache.
#pragma once

#include "extended_float.h"
#include "microkernel.h"

namespace sonant {
namespace {

// The highest power comes first.
template <int kCount>
inline Floats polynomial(const float (&coefficients)[kCount], Floats x) {
  Floats sum = splat(coefficients[0]);
#pragma GCC unroll 16
  for (int i = 1; i < kCount; ++i) sum = sum * x + coefficients[i];
  return sum;
}

// The exact GELU, to the rounding of a float.
//
// x P(N < x) = max(x, 0) - |x| P(N > |x|), for a standard normal N. The logarithm of that tail is
// nearly a parabola, so this takes one exponential and no division.
inline Floats gelu(Floats x) {
  // Minimax fits: log2 of the tail on [0, 6], past which it keeps falling, and 2^r for |r| <= 1/2.
  constexpr float kLogTail[] = {-2.27572841e-6f, 3.29666568e-5f, -1.57274164e-4f,
                                -2.02485106e-4f, 7.1427822e-3f,  -5.25464296e-2f,
                                -0.459193063f,   -1.15110694f,   -0.999999959f};
  constexpr float kPower[] = {1.32764923e-3f, 9.67554986e-3f, 5.55071329e-2f,
                              0.240221196f,   0.693146967f,   1.00000007f};
  const Floats size = (Floats)((Bits)x & 0x7fffffff);
  const Floats exponent = max(polynomial(kLogTail, size), splat(-127));
  const Floats whole = (exponent - kTwoTo23) + kTwoTo23;
  const Floats tail = polynomial(kPower, exponent - whole) * power_of_two(whole);
  return max(x, Floats{}) - size * tail;
}

inline float* output_of(const MatmulBlock& block, int64_t row) {
  return block.output + block.rows[row] * block.output_stride;
}

// `sums` are floats or, where the inputs have `row_scales`, integers. They may lie in the output.
inline void epilogue(const MatmulBlock& block, const float* row_scales, int64_t row, int64_t column,
                     int64_t count, const Word* sums) {
  float* const output = output_of(block, row) + column;
  const float *const scales = block.scales + column, *const bias = block.bias + column;
  const auto write = [&](auto sum_at) {
    const auto at = [&](int64_t c) { return sum_at(c) * load(scales + c) + load(bias + c); };
    if (block.gelu) {
      for (int64_t c = 0; c < count; c += kLanes) store(output + c, gelu(at(c)));
    } else {
      for (int64_t c = 0; c < count; c += kLanes) store(output + c, at(c));
    }
  };
  if (!row_scales) return write([&](int64_t c) { return (Floats)load(sums + c); });
  const float row_scale = row_scales[row];
  const Word* const column_sums = block.column_sums + column;
  write([&](int64_t c) {
    const Bits centred = load(sums + c) - load(column_sums + c) * Int8::kZeroPoint;
    return __builtin_convertvector((Ints)centred, Floats) * row_scale;
  });
}

}  // namespace
}  // namespace sonant
