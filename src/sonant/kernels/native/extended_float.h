// Floats with an extended range, for a lattice's probabilities, and the exponential function.
//
// Log-domain sums cost an exp and a log each, and lose digits as the logs grow. Plain floats or
// doubles, even rescaled every frame, underflow when confident logits disagree with the labels.
// Here every value carries its own exponent, so a sum is a few vector operations and exact to
// float rounding.
#pragma once

#include "simd.h"

namespace sonant {
namespace {

// mantissa * 2^exponent. The exponent is a whole number, or -inf for zero. The mantissa is finite.
struct Extended {
  Floats mantissa;
  Floats exponent;
};

// Floats of this size have no fraction, so adding it rounds, and leaves an integer in the low bits.
constexpr float kTwoTo23 = 8388608.0f;

inline Extended extended_zero() { return {splat(1), splat(-kInfinity)}; }

// 2^n for whole n <= 0. Gives 0 below the normal floats, and for the NaN of -inf minus -inf.
inline Floats power_of_two(Floats n) {
  return (Floats)((Bits)(max(n, splat(-127)) + (kTwoTo23 + 127)) << 23);
}

// The plain float value / 2^top, for a `top` no less than the exponent.
inline Floats scaled_below(Extended value, Floats top) {
  return value.mantissa * power_of_two(value.exponent - top);
}

inline Extended operator+(Extended a, Extended b) {
  const Floats top = max(a.exponent, b.exponent);
  return {scaled_below(a, top) + scaled_below(b, top), top};
}

inline Extended operator*(Extended a, Extended b) {
  return {a.mantissa * b.mantissa, a.exponent + b.exponent};
}

inline Extended select(Ints mask, Extended a, Extended b) {
  return {mask ? a.mantissa : b.mantissa, mask ? a.exponent : b.exponent};
}

// Brings the mantissa back into [1, 2).
inline Extended normalised(Extended value) {
  const Ints bits = (Ints)value.mantissa;
  return {(Floats)((bits & 0x007fffff) | 0x3f800000),
          value.exponent + __builtin_convertvector((bits >> 23) - 127, Floats)};
}

// Splits x <= 0 into n ln 2 + r, with n whole and |r| <= ln 2 / 2.
struct Reduced {
  Floats n;
  Floats r;
};

inline Reduced reduced(Floats x) {
  // The first part has few enough bits for its product with n to be exact.
  constexpr float kLn2High = 355.0f / 512;
  constexpr float kLn2Low = static_cast<float>(0.6931471805599453 - kLn2High);
  const Floats n = (x * 1.44269504f - kTwoTo23) + kTwoTo23;
  return {n, (x - n * kLn2High) - n * kLn2Low};
}

// The Taylor series, which is within 1e-8 for a reduced argument. Terms go in pairs, for latency.
inline Floats exp_near_zero(Floats r) {
  const Floats square = r * r;
  Floats sum = r * (1.0f / 5040) + 1.0f / 720;
  sum = sum * square + (r * (1.0f / 120) + 1.0f / 24);
  sum = sum * square + (r * (1.0f / 6) + 0.5f);
  return (sum * square + r) + 1.0f;
}

// e^x for x <= 0, as a plain float. NaN stays NaN.
inline Floats plain_exp(Floats x) {
  const auto [n, r] = reduced(max(splat(-100), x));
  return exp_near_zero(r) * power_of_two(n);
}

// e^(x - top) for x <= top, where x may be -inf.
inline Extended extended_exp(Floats x, float top) {
  // Knuth's two-sum recovers what the subtraction rounds off, which matters for large logits.
  const Floats difference = x - top;
  const Floats x_part = difference + top;
  const Floats lost = (x - x_part) + ((x_part - difference) - top);
  const auto [n, r] = reduced(difference);
  // Beyond the whole numbers that a float can hold, r is noise or NaN, and n alone counts.
  const Floats bounded = -max(-max(r + lost, splat(-1)), splat(-1));
  return {exp_near_zero(bounded), n};
}

}  // namespace
}  // namespace sonant
