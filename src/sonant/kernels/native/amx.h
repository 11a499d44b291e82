// A bfloat16 or int8 matmul on Intel's AMX tile registers, each of which holds 16 x 16 words.
#pragma once

#include "epilogue.h"
#include "microkernel.h"

namespace sonant {
namespace {

constexpr int64_t kAmxRows = 16, kAmxWords = kAmxRows * kChunkWords;

// The registers belong to this thread for as long as one of these lives.
struct AmxRegisters {
  AmxRegisters() {
    alignas(64) uint8_t config[64] = {1};
    for (int i = 0; i < 8; ++i) config[16 + 2 * i] = 64, config[48 + i] = kAmxRows;
    asm volatile("" : : "r"(config) : "memory");  // GCC does not know what the registers read.
    _tile_loadconfig(config);
  }
  ~AmxRegisters() { _tile_release(); }
};

// Memory that will be wanted soon, fetched a few lines at a time.
struct Prefetcher {
  const Word *next, *end;
  int64_t lines;

  void advance() {
    for (int64_t i = 0; i < lines && next < end; ++i, next += 16) __builtin_prefetch(next, 0, 2);
  }
};

// Two groups of 16 rows, of which the second may be null, by two panels `depth` words deep.
template <bool kInt8>
inline void amx_multiply(const Word* inputs, const Word* inputs_below, const Word* panel,
                         const Word* panel_beside, int64_t depth, Word* sums, int64_t stride,
                         Prefetcher& prefetcher) {
  asm volatile("" : : : "memory");
#define SONANT_DOT(sums, inputs, weights)  \
  if constexpr (kInt8) {                   \
    _tile_dpbusd(sums, inputs, weights);   \
  } else {                                 \
    _tile_dpbf16ps(sums, inputs, weights); \
  }
  _tile_zero(0);
  _tile_zero(1);
  _tile_zero(2);
  _tile_zero(3);
  for (int64_t at = 0; at < depth * kAmxRows; at += kAmxWords) {
    _tile_loadd(4, inputs + at, 64);
    _tile_stream_loadd(6, panel + at, 64);
    SONANT_DOT(0, 4, 6)
    _tile_stream_loadd(7, panel_beside + at, 64);
    SONANT_DOT(1, 4, 7)
    if (inputs_below) {
      _tile_loadd(5, inputs_below + at, 64);
      SONANT_DOT(2, 5, 6)
      SONANT_DOT(3, 5, 7)
    }
    prefetcher.advance();
  }
#undef SONANT_DOT
  _tile_stored(0, sums, 4 * stride);
  _tile_stored(1, sums + 16, 4 * stride);
  _tile_stored(2, sums + 16 * stride, 4 * stride);
  _tile_stored(3, sums + 16 * stride + 16, 4 * stride);
  asm volatile("" : : "r"(sums) : "memory");
}

// `inputs` are [num_rows / 16, words / kChunkWords, 16, kChunkWords].
inline void amx_matmul(const MatmulBlock& block, const Word* inputs, const float* row_scales) {
  // These many words of weights stay in the second-level cache while the rows pass over them.
  constexpr int64_t kStripWords = 64 * 1024;
  const int64_t words = block.words, group = 16 * words;
  const int64_t width = 32 * (1 + (kStripWords - 1) / (2 * group));
  const Word* const end = block.packed + block.num_columns * words;
  const AmxRegisters registers;
  alignas(64) Word sums[32][32];
  for (int64_t first = 0; first < block.num_columns; first += width) {
    const int64_t last = min(first + width, block.num_columns);
    Prefetcher prefetcher{block.packed + last * words, end, 1 + 1024 / block.num_rows};
    prefetcher.end = prefetcher.next + min(width * words, end - prefetcher.next);
    for (int64_t row = 0; row < block.num_rows; row += 32) {
      const int64_t height = min(32, block.num_rows - row);
      const Word* const upper = inputs + row * words;
      for (int64_t column = first; column < last; column += 32) {
        const int64_t count = min(32, last - column);
        for (int64_t r = row; r < row + height; ++r) {
          __builtin_prefetch(output_of(block, r) + column, 1, 2);
          __builtin_prefetch(output_of(block, r) + column + 16, 1, 2);
        }
        const Word* const panel = block.packed + column * words;
        (row_scales ? amx_multiply<true>
                    : amx_multiply<false>)(upper, height > 16 ? upper + group : nullptr, panel,
                                           count > 16 ? panel + group : panel, words, sums[0], 32,
                                           prefetcher);
        for (int64_t r = 0; r < height; ++r)
          epilogue(block, row_scales, row + r, column, count, sums[r]);
      }
    }
  }
}

}  // namespace
}  // namespace sonant
