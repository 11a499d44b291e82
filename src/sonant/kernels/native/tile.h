// The innermost loop of a matrix product: a tile of the output, held in registers.
#pragma once

#include "simd.h"
#include "work.h"

namespace sonant {
namespace {

// The sums fill three quarters of the registers.
constexpr int kTileRows = 6;
constexpr int kTileVectors = kLanes == 16 ? 4 : 2;
constexpr int64_t kTileColumns = kTileVectors * kLanes;

inline int64_t smaller(int64_t a, int64_t b) { return a < b ? a : b; }

// The columns of a panelled matrix from some row and column on.
struct Strip {
  const float* first;
  int64_t panel_stride;

  Strip(const float* panels, int64_t depth, int64_t row, int64_t column)
      : first(panels + (column / kPanelWidth * depth + row) * kPanelWidth + column % kPanelWidth),
        panel_stride(depth * kPanelWidth) {}

  const float* vector(int index) const {
    return first + index * kLanes / kPanelWidth * panel_stride + index * kLanes % kPanelWidth;
  }
};

// A row that is not wanted reads any valid row, and writes to spare memory.
struct Tile {
  const float* inputs[kTileRows];
  float* outputs[kTileRows];
  int64_t depth;
  bool accumulate;
  const float* prefetch;  // The next `4 * depth` floats are fetched into the second-level cache.
};

// Each output is summed in the order of the depth, so it does not depend on the rows beside it.
template <int kVectors = kTileVectors>
inline void multiply(const Tile& tile, const Strip& strip, int64_t num_columns) {
  if constexpr (kVectors > 1) {
    if (num_columns < kVectors * kLanes) return multiply<kVectors - 1>(tile, strip, num_columns);
  }
  Floats sums[kTileRows][kVectors] = {};
  for (int64_t k = 0; k < tile.depth; ++k) {
    __builtin_prefetch(tile.prefetch + 4 * k, 0, 2);
    Floats weights[kVectors];
#pragma GCC unroll 4
    for (int v = 0; v < kVectors; ++v) weights[v] = load(strip.vector(v) + k * kPanelWidth);
#pragma GCC unroll 6
    for (int r = 0; r < kTileRows; ++r) {
      const Floats input = splat(tile.inputs[r][k]);
#pragma GCC unroll 4
      for (int v = 0; v < kVectors; ++v) sums[r][v] += input * weights[v];
    }
  }
#pragma GCC unroll 6
  for (int r = 0; r < kTileRows; ++r) {
#pragma GCC unroll 4
    for (int v = 0; v < kVectors; ++v) {
      float* output = tile.outputs[r] + v * kLanes;
      store(output, tile.accumulate ? sums[r][v] + load(output) : sums[r][v]);
    }
  }
}

}  // namespace
}  // namespace sonant
