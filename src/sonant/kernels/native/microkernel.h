// The innermost loop of a matmul: a tile of the output, held in registers.
#pragma once

#include "kernels.h"
#include "simd.h"

#if defined(__ARM_FEATURE_DOTPROD)
#include <arm_neon.h>
#endif

namespace sonant {
namespace {

// For each precision, `dot` adds the products of two vectors of words to a vector of sums.
struct Float32 {
  static constexpr Precision kPrecision = Precision::kFloat32;
  using Sums = Floats;
  static Sums dot(Sums sums, Bits inputs, Bits weights) {
    return sums + (Floats)inputs * (Floats)weights;
  }
};

#if defined(__AVX512BF16__)
struct BFloat16 {
  static constexpr Precision kPrecision = Precision::kBFloat16;
  using Sums = Floats;
  static Sums dot(Sums sums, Bits inputs, Bits weights) {
    return _mm512_dpbf16_ps(sums, (__m512bh)inputs, (__m512bh)weights);
  }
};
#endif

// Weights are signed. Inputs lie within kMaxLevel of kZeroPoint, as the instruction wants them.
struct Int8 {
  static constexpr Precision kPrecision = Precision::kInt8;
#if defined(__AVX512VNNI__) || defined(__AVXVNNI__)
  static constexpr int kZeroPoint = 128, kMaxLevel = 127;
#elif defined(__AVX2__)
  // Two products are added in 16 bits, which full-range inputs would saturate.
  static constexpr int kZeroPoint = 64, kMaxLevel = 63;
#else
  static constexpr int kZeroPoint = 0, kMaxLevel = 127;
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

// The sums fill three quarters of the registers.
constexpr int kTileRows = 6;
#if defined(__AVX512F__) || defined(__aarch64__)
constexpr int kTileVectors = 4;
#else
constexpr int kTileVectors = 2;
#endif
constexpr int64_t kTileColumns = kTileVectors * kLanes;

inline int64_t min(int64_t a, int64_t b) { return a < b ? a : b; }

// The part of a packed matrix that starts at some word and column.
struct Strip {
  const Word* first;
  int64_t panel_stride;

  Strip(const Word* packed, int64_t words, int64_t word, int64_t column)
      : first(packed + (column / kPanelWidth * words + word) * kPanelWidth + column % kPanelWidth),
        panel_stride(words * kPanelWidth) {}

  const Word* vector(int index) const {
    return first + index * kLanes / kPanelWidth * panel_stride + index * kLanes % kPanelWidth;
  }
};

// A row that is not wanted reads any valid row, and writes to scratch memory.
struct Tile {
  const Word* inputs[kTileRows];
  Word* outputs[kTileRows];
  int64_t depth;
  bool accumulate;
  const Word* prefetch;    // The next `4 * depth` words are fetched into the second-level cache.
  int64_t input_step = 1;  // Between the words of a row, for `multiply` with kStrided.
};

// Each output is summed in the order of the depth, so it does not depend on the rows beside it.
template <typename Dot, bool kStrided = false, int kRows = kTileRows, int kVectors = kTileVectors>
inline void multiply(const Tile& tile, const Strip& strip, int64_t num_columns) {
  if constexpr (kVectors > 1) {
    if (num_columns < kVectors * kLanes)
      return multiply<Dot, kStrided, kRows, kVectors - 1>(tile, strip, num_columns);
  }
  typename Dot::Sums sums[kRows][kVectors] = {};
  for (int64_t k = 0; k < tile.depth; ++k) {
    __builtin_prefetch(tile.prefetch + 4 * k, 0, 2);
    Bits weights[kVectors];
#pragma GCC unroll 4
    for (int v = 0; v < kVectors; ++v) weights[v] = load(strip.vector(v) + k * kPanelWidth);
#pragma GCC unroll 6
    for (int r = 0; r < kRows; ++r) {
      const Bits input = tile.inputs[r][kStrided ? k * tile.input_step : k] + Bits{};
#pragma GCC unroll 4
      for (int v = 0; v < kVectors; ++v) sums[r][v] = Dot::dot(sums[r][v], input, weights[v]);
    }
  }
#pragma GCC unroll 6
  for (int r = 0; r < kRows; ++r) {
#pragma GCC unroll 4
    for (int v = 0; v < kVectors; ++v) {
      Word* output = tile.outputs[r] + v * kLanes;
      if (tile.accumulate) sums[r][v] += (typename Dot::Sums)load(output);
      store(output, (Bits)sums[r][v]);
    }
  }
}

}  // namespace
}  // namespace sonant
