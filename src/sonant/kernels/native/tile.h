// The innermost loop of a matrix product: a tile of the output, held in registers.
#pragma once

#include "dots.h"
#include "work.h"

namespace sonant {
namespace {

// The sums fill three quarters of the registers.
constexpr int kTileRows = 6;
#if defined(__AVX512F__) || defined(__aarch64__)
constexpr int kTileVectors = 4;
#else
constexpr int kTileVectors = 2;
#endif
constexpr int64_t kTileColumns = kTileVectors * kLanes;

inline int64_t smaller(int64_t a, int64_t b) { return a < b ? a : b; }

// The columns of a panelled matrix from some word and column on.
struct Strip {
  const Word* first;
  int64_t panel_stride;

  Strip(const Word* panels, int64_t words, int64_t word, int64_t column)
      : first(panels + (column / kPanelWidth * words + word) * kPanelWidth + column % kPanelWidth),
        panel_stride(words * kPanelWidth) {}

  const Word* vector(int index) const {
    return first + index * kLanes / kPanelWidth * panel_stride + index * kLanes % kPanelWidth;
  }
};

// A row that is not wanted reads any valid row, and writes to spare memory.
struct Tile {
  const Word* inputs[kTileRows];
  Word* outputs[kTileRows];
  int64_t depth;
  bool accumulate;
  const Word* prefetch;  // The next `4 * depth` words are fetched into the second-level cache.
  int64_t input_step =
      1;  // Between the words of a row, if `multiply` is told that they are spaced.
};

// Each output is summed in the order of the depth, so it does not depend on the rows beside it.
template <typename Dot, bool kSpaced = false, int kVectors = kTileVectors>
inline void multiply(const Tile& tile, const Strip& strip, int64_t num_columns) {
  if constexpr (kVectors > 1) {
    if (num_columns < kVectors * kLanes)
      return multiply<Dot, kSpaced, kVectors - 1>(tile, strip, num_columns);
  }
  typename Dot::Sums sums[kTileRows][kVectors] = {};
  for (int64_t k = 0; k < tile.depth; ++k) {
    __builtin_prefetch(tile.prefetch + 4 * k, 0, 2);
    Bits weights[kVectors];
#pragma GCC unroll 4
    for (int v = 0; v < kVectors; ++v) weights[v] = load(strip.vector(v) + k * kPanelWidth);
#pragma GCC unroll 6
    for (int r = 0; r < kTileRows; ++r) {
      const Bits input = tile.inputs[r][kSpaced ? k * tile.input_step : k] + Bits{};
#pragma GCC unroll 4
      for (int v = 0; v < kVectors; ++v) sums[r][v] = Dot::dot(sums[r][v], input, weights[v]);
    }
  }
#pragma GCC unroll 6
  for (int r = 0; r < kTileRows; ++r) {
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
