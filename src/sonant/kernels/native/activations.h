// Activation functions on a vector, each to the rounding of a float.
#pragma once

#include "extended_float.h"
#include "kernels.h"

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

// A minimax fit of 2^r, for |r| <= 1/2.
constexpr float kPowerOfTwo[] = {1.32764923e-3f, 9.67554986e-3f, 5.55071329e-2f,
                                 0.240221196f,   0.693146967f,   1.00000007f};

inline Floats magnitude(Floats x) { return (Floats)((Bits)x & 0x7fffffff); }

// P(N > size), for a standard normal N. Its logarithm is nearly a parabola, so this takes one
// exponential and no division.
inline Floats normal_tail(Floats size) {
  // A minimax fit of log2 of the tail on [0, 6], past which it keeps falling.
  constexpr float kLogTail[] = {-2.27572841e-6f, 3.29666568e-5f, -1.57274164e-4f,
                                -2.02485106e-4f, 7.1427822e-3f,  -5.25464296e-2f,
                                -0.459193063f,   -1.15110694f,   -0.999999959f};
  const Floats exponent = max(polynomial(kLogTail, size), splat(-127));
  const Floats whole = (exponent - kTwoTo23) + kTwoTo23;
  return polynomial(kPowerOfTwo, exponent - whole) * power_of_two(whole);
}

// x P(N < x)
inline Floats gelu(Floats x) { return max(x, Floats{}) - magnitude(x) * normal_tail(magnitude(x)); }

// Beyond 9 it is within 1e-17 of 0 or 1, and would soon be subnormal.
inline Floats gelu_slope(Floats x) {
  const Floats size = -max(splat(-9), -magnitude(x));
  const Floats below = normal_tail(size) - size * plain_exp(-0.5f * size * size) * 0.398942280f;
  return x > 0 ? 1 - below : below;
}

// values * sigmoid(gates). Gates are clipped to where the sigmoid is 1e-19 from 0 or 1, so that no
// result is subnormal, which would be slow.
inline Floats gated(Floats values, Floats gates) {
  const Floats exponent = max(splat(-64), max(splat(-44), gates) * -1.44269504f);
  const Floats shifted = exponent + (1.5f * kTwoTo23 + 127);
  const Floats fraction = exponent - (shifted - (1.5f * kTwoTo23 + 127));
  return values / (polynomial(kPowerOfTwo, fraction) * (Floats)((Bits)shifted << 23) + 1);
}

inline Floats silu(Floats x) { return gated(max(splat(-44), x), x); }

inline Floats silu_slope(Floats x) {
  const Floats sigmoid = gated(splat(1), x);
  return sigmoid * (1 + max(splat(-44), x) * (1 - sigmoid));
}

inline Floats relu(Floats x) { return max(Floats{}, x); }

// Calls `body` with the function, so that a loop inside it is compiled once for each.
template <typename Body>
inline void with_activation(Activation activation, const Body& body) {
  switch (activation) {
    case Activation::kNone:
      return body([](Floats x) { return x; });
    case Activation::kGelu:
      return body([](Floats x) { return gelu(x); });
    case Activation::kRelu:
      return body([](Floats x) { return relu(x); });
    case Activation::kSilu:
      return body([](Floats x) { return silu(x); });
  }
}

}  // namespace
}  // namespace sonant
