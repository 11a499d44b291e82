// For each precision, the step that adds the products of two vectors of words to a vector of sums.
#pragma once

#include "simd.h"

#if defined(__ARM_FEATURE_DOTPROD)
#include <arm_neon.h>
#endif

namespace sonant {
namespace {

struct Float32 {
  using Sums = Floats;
  static Sums dot(Sums sums, Bits inputs, Bits weights) {
    return sums + (Floats)inputs * (Floats)weights;
  }
};

#if defined(__AVX512BF16__)
struct BFloat16 {
  using Sums = Floats;
  static Sums dot(Sums sums, Bits inputs, Bits weights) {
    return _mm512_dpbf16_ps(sums, (__m512bh)inputs, (__m512bh)weights);
  }
};
#endif

// Weights are signed. Inputs lie up to kReach from kZero, as the instruction wants them.
struct Int8 {
#if defined(__AVX512VNNI__) || defined(__AVXVNNI__)
  static constexpr int kZero = 128, kReach = 127;
#elif defined(__AVX2__)
  // Two products are added in 16 bits, which full-range inputs would saturate.
  static constexpr int kZero = 64, kReach = 63;
#else
  static constexpr int kZero = 0, kReach = 127;
#endif

  using Sums = Bits;
  static Sums dot(Sums sums, Bits inputs, Bits weights) {
    // Given intrinsics for these, GCC moves the sums in and out of memory at every step.
#if defined(__AVX512VNNI__)
    asm("vpdpbusd %2, %1, %0" : "+v"(sums) : "v"(inputs), "v"(weights));
    return sums;
#elif defined(__AVXVNNI__)
    asm("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sums) : "x"(inputs), "x"(weights));
    return sums;
#elif defined(__AVX2__)
    Bits pairs;
    asm("vpmaddubsw %3, %2, %1; vpmaddwd %4, %1, %1; vpaddd %1, %0, %0"
        : "+v"(sums), "=&v"(pairs)
        : "v"(inputs), "v"(weights), "vm"(0x10001 + Bits{}));
    return sums;
#elif defined(__ARM_FEATURE_DOTPROD)
    return (Bits)vdotq_s32((int32x4_t)sums, (int8x16_t)inputs, (int8x16_t)weights);
#else
    // Nothing is -128, so the sum of two products fits in 16 bits.
    using Shorts = int16_t __attribute__((vector_size(4 * kLanes)));
    const auto even = [](Bits bytes) { return (Shorts)(bytes << 8) >> 8; };
    const auto odd = [](Bits bytes) { return (Shorts)bytes >> 8; };
    const Bits pairs = (Bits)(even(inputs) * even(weights) + odd(inputs) * odd(weights));
    return sums + (Bits)(((Ints)(pairs << 16) >> 16) + ((Ints)pairs >> 16));
#endif
  }
};

}  // namespace
}  // namespace sonant
