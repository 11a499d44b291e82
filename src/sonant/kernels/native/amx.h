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

// Two groups of 16 rows, of which the second may be null, by two panels `depth` words deep.
// `meanwhile` is called at each step of the depth, to keep the vector units busy too.
template <bool kInt8, typename Meanwhile>
__attribute__((always_inline)) inline void amx_multiply(const Word* inputs,
                                                        const Word* inputs_below, const Word* panel,
                                                        const Word* panel_beside, int64_t depth,
                                                        Word* sums, int64_t stride,
                                                        const Meanwhile& meanwhile) {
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
    _tile_stream_loadd(4, inputs + at, 64);
    _tile_loadd(6, panel + at, 64);
    SONANT_DOT(0, 4, 6)
    _tile_loadd(7, panel_beside + at, 64);
    SONANT_DOT(1, 4, 7)
    if (inputs_below) {
      _tile_stream_loadd(5, inputs_below + at, 64);
      SONANT_DOT(2, 5, 6)
      SONANT_DOT(3, 5, 7)
    }
    meanwhile();
  }
#undef SONANT_DOT
  _tile_stored(0, sums, 4 * stride);
  _tile_stored(1, sums + 16, 4 * stride);
  _tile_stored(2, sums + 16 * stride, 4 * stride);
  _tile_stored(3, sums + 16 * stride + 16, 4 * stride);
  asm volatile("" : : "r"(sums) : "memory");
}

// Fetches some words into the second-level cache, evenly over a number of steps. It takes lines
// from eight places in turn, since memory serves several pages at once faster than one.
struct Prefetcher {
  const Word* first;
  int64_t place_words, rate, due = 0, line = 0;  // `rate` and `due` count 256ths of a line.

  Prefetcher(const Word* first, int64_t words, int64_t steps)
      : first(first), place_words(words / 8), rate(words * 16 / steps) {}

  void advance() {
    for (due += rate; line < due >> 8; ++line) {
      __builtin_prefetch(first + (line & 7) * place_words + (line >> 3) * 16, 0, 2);
    }
  }
};

// Two panels of weights stay in the cache while all rows pass over them, and the next two are
// fetched. While a tile is multiplied, the one before it gets its epilogue, a few rows at a step.
// The quantised inputs are [num_rows / 16, words / kChunkWords, 16, kChunkWords].
template <bool kInt8, typename Activate>
inline void amx_matmul(const MatmulBlock& whole, Activate activate) {
  const MatmulBlock block = whole;  // A copy, which no store can alias.
  const int64_t words = block.words, steps = words / kChunkWords;
  const int64_t rows_per_step = (32 + steps - 1) / steps, row_tiles = (block.num_rows + 31) / 32;
  const AmxRegisters registers;
  alignas(64) Word sums[32][32];

  // The rows of the last tile that still wait for their epilogue, and its two panels' columns.
  int64_t waiting = 0, stop = 0, left_column = 0, right_column = 0;
  ColumnTerms<kInt8> left(block, 0), right = left;
  const auto finish = [&](int64_t count) __attribute__((always_inline)) {
    for (const int64_t last = min(waiting + count, stop); waiting < last; ++waiting) {
      float* const output = output_of(block, waiting);
      const float row_scale = kInt8 ? block.row_scales[waiting] : 1;
      const Floats first = activate(left(load(sums[waiting & 31]), row_scale));
      const Floats second = activate(right(load(sums[waiting & 31] + 16), row_scale));
      if (block.bypass_cache) {
        _mm512_stream_ps(output + left_column, first);
        _mm512_stream_ps(output + right_column, second);
      } else {
        store(output + left_column, first);
        store(output + right_column, second);
      }
    }
  };
  for (int64_t column = 0; column < block.num_columns; column += 32) {
    const int64_t next = min(column + 32, block.num_columns), beside = next - kPanelWidth;
    Prefetcher prefetcher(block.packed + next * words, min(32, block.num_columns - next) * words,
                          row_tiles * steps);
    const auto meanwhile = [&]() __attribute__((always_inline)) {
      prefetcher.advance();
      finish(rows_per_step);
    };
    for (int64_t row = 0; row < block.num_rows; row += 32) {
      const int64_t height = min(32, block.num_rows - row);
      const Word* const upper = block.quantized + row * words;
      amx_multiply<kInt8>(upper, height > 16 ? upper + 16 * words : nullptr,
                          block.packed + column * words, block.packed + beside * words, words,
                          sums[0], 32, meanwhile);
      waiting = row, stop = row + height, left_column = column, right_column = beside;
      left = {block, column}, right = {block, beside};
    }
  }
  finish(32);
  if (block.bypass_cache) _mm_sfence();
}

}  // namespace
}  // namespace sonant
