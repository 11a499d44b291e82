// Rounding a row of inputs, or a column of weights, to bfloat16 or int8.
#pragma once

#include "simd.h"
#include "work.h"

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
  const Bits bits = (Bits)x, to_even = 0x7fff + (bits >> 16 & 1);
  return (x == x ? bits + to_even : bits | 0x400000) >> 16;
}

inline void to_bfloat16(const float* row, int64_t depth, Word* words, int64_t chunk_stride) {
  pack<2>(row, depth, words, chunk_stride, [](Floats x) { return rounded_bfloat16(x); });
}

// Multiplies by `balance`, and mixes the 16 vectors of each block by a Hadamard matrix. Doing that
// to inputs and weights alike only scales their product by 16, and spreads an outlier over 16
// values, so that the levels can lie closer. Gives the largest size, or NaN if one is not finite.
inline float mix(const float* row, const float* balance, int64_t depth, float* mixed) {
  Floats largest{}, poison{};
  const auto mix_block = [&](const float* values) {
    for (int j = 0; j < 16; j += kLanes) {
      Floats v[16];
#pragma GCC unroll 16
      for (int i = 0; i < 16; ++i) v[i] = load(values + 16 * i + j) * load(balance + 16 * i + j);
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
    balance += kMixedValues;
    mixed += kMixedValues;
  };
  for (; depth >= kMixedValues; depth -= kMixedValues, row += kMixedValues) mix_block(row);
  if (depth > 0) {
    float rest[kMixedValues] = {};
    memcpy(rest, row, depth * sizeof(float));
    mix_block(rest);
  }
  return max_of(largest) + sum_of(poison);
}

// Rounds to levels up to `reach` from `zero`, and gives the step between them. The levels span this
// row alone, so no other frame, utterance or padding can change them.
inline float to_int8(const float* row, const float* balance, int64_t depth, int zero, int reach,
                     float* scratch, Word* words, int64_t chunk_stride) {
  const float step = (mix(row, balance, depth, scratch) + 1e-30f) / reach, scale = 1 / step;
  const float offset = 1.5f * 8388608.0f + zero;  // Adding it leaves the level in the low bits.
  const int64_t padded = (depth + kMixedValues - 1) / kMixedValues * kMixedValues;
  pack<4>(scratch, padded, words, chunk_stride,
          [&](Floats x) { return (Bits)(x * scale + offset) & 0xff; });
  return step;
}

}  // namespace
}  // namespace sonant
