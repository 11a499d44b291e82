// Quantising a row of inputs, or a column of weights, to bfloat16 or int8.
#pragma once

#include "kernels.h"
#include "simd.h"

namespace sonant {
namespace {

// Writes each chunk's words `chunk_stride` after the last's. `round` fills the low bits of a word.
template <int kPerWord, typename Round>
inline void pack(const float* row, int64_t depth, Word* words, int64_t chunk_stride, Round round) {
  constexpr int64_t kSize = kPerWord * kChunkWords;
  const auto pack_chunk = [&](const float* values) {
    for (int j = 0; j < kChunkWords; j += kLanes) {
      Bits word{};
#pragma GCC unroll 4
      for (int part = 0; part < kPerWord; ++part) {
        word |= round(load(values + part * kChunkWords + j)) << (part * 32 / kPerWord);
      }
      store(words + j, word);
    }
    words += chunk_stride;
  };
  for (; depth >= kSize; depth -= kSize, row += kSize) pack_chunk(row);
  if (depth == 0) return;
  float rest[kSize] = {};
  memcpy(rest, row, depth * sizeof(float));
  pack_chunk(rest);
}

// In the low half of each lane.
inline Bits rounded_bfloat16(Floats x) {
#if defined(__AVX512BF16__)
  return (Bits)_mm512_maskz_cvtepu16_epi32(0xffff, (__m256i)_mm512_cvtneps_pbh(x));
#else
  const Bits bits = (Bits)x, to_even = 0x7fff + (bits >> 16 & 1);
  return (x == x ? bits + to_even : bits | 0x400000) >> 16;
#endif
}

inline void to_bfloat16(const float* row, int64_t depth, Word* words, int64_t chunk_stride) {
  pack<2>(row, depth, words, chunk_stride, [](Floats x) { return rounded_bfloat16(x); });
}

// Multiplies by `input_scales`, and mixes the 16 vectors of each block by a Hadamard matrix. Doing
// that to inputs and weights alike only scales their product by 16, and spreads an outlier over 16
// values, so that the levels can lie closer. Gives the largest magnitude, or NaN if one is not
// finite.
inline float hadamard(const float* row, const float* input_scales, int64_t depth, float* mixed) {
  Floats largest{}, poison{};
  const auto transform_block = [&](const float* values) {
    prefetch(values + 4 * kHadamardBlock, kHadamardBlock);  // Mostly the next row follows.
    for (int j = 0; j < 16; j += kLanes) {
      Floats v[16];
#pragma GCC unroll 16
      for (int i = 0; i < 16; ++i)
        v[i] = load(values + 16 * i + j) * load(input_scales + 16 * i + j);
#pragma GCC unroll 4
      for (int half = 1; half < 16; half *= 2) {
#pragma GCC unroll 16
        for (int i = 0; i < 16; ++i) {
          if (i & half) continue;
          const Floats sum = v[i] + v[i + half];
          v[i + half] = v[i] - v[i + half];
          v[i] = sum;
        }
      }
      poison += v[0] * 0.0f;
      Floats own{};
#pragma GCC unroll 16
      for (int i = 0; i < 16; ++i) {
        store(mixed + 16 * i + j, v[i]);
        own = max(own, (Floats)((Bits)v[i] & 0x7fffffff));
      }
      largest = max(largest, own);
    }
    input_scales += kHadamardBlock;
    mixed += kHadamardBlock;
  };
  for (; depth >= kHadamardBlock; depth -= kHadamardBlock, row += kHadamardBlock)
    transform_block(row);
  if (depth > 0) {
    float rest[kHadamardBlock] = {};
    memcpy(rest, row, depth * sizeof(float));
    transform_block(rest);
  }
  return any(poison != poison) ? __builtin_nanf("") : max_of(largest);
}

// Quantises to within `max_level` of `zero_point`, and returns the scale. The scale belongs to this
// row alone, so no other frame, utterance or padding can change it.
inline float to_int8(const float* row, const float* input_scales, int64_t depth, int zero_point,
                     int max_level, float* scratch, Word* words, int64_t chunk_stride) {
  const float scale = (hadamard(row, input_scales, depth, scratch) + 1e-30f) / max_level,
              inverse = 1 / scale;
  const float offset =
      1.5f * 8388608.0f + zero_point;  // Adding it leaves the level in the low bits.
  const int64_t padded = (depth + kHadamardBlock - 1) / kHadamardBlock * kHadamardBlock;
  pack<4>(scratch, padded, words, chunk_stride,
          [&](Floats x) { return (Bits)(x * inverse + offset) & 0xff; });
  return scale;
}

}  // namespace
}  // namespace sonant
