// A block of a matrix product whose weights were laid out beforehand.
//
// A general library copies both operands into its own layout on every call, which for the few
// hundred frames of an utterance is a large share of the work. Here neither is copied.

#include "tile.h"

namespace sonant::SONANT_INSTRUCTION_SET {
namespace {

// A strip of weights this deep stays in the second-level cache while the rows pass over it.
constexpr int64_t kDepthBlock = 512;

// Multiplies the valid rows by one strip, and meanwhile fetches the next from memory.
void multiply_strip(const Product& block, int64_t k, int64_t column, const Strip& next) {
  const Strip strip(block.panels, block.depth, k, column);
  alignas(64) float spare[kTileColumns] = {};
  Tile tile{{}, {}, smaller(kDepthBlock, block.depth - k), k > 0, nullptr};
  for (int64_t row = 0, number = 0;; ++number) {
    int count = 0;
    for (; count < kTileRows && row < block.num_rows; ++row) {
      if (!block.valid[row]) continue;
      tile.inputs[count] = block.input + row * block.input_stride + k;
      tile.outputs[count++] = block.output + row * block.output_stride + column;
    }
    if (count == 0) return;
    for (; count < kTileRows; ++count) {
      tile.inputs[count] = tile.inputs[0];
      tile.outputs[count] = spare;
    }
    // Each tile fetches a quarter of a panel.
    tile.prefetch = next.vector(number / 4 % kTileVectors) + number % 4 * 4 * tile.depth;
    multiply(tile, strip, block.num_columns - column);
  }
}

}  // namespace

void product(const Product& block) {
  for (int64_t row = 0; row < block.num_rows; ++row) {
    if (block.valid[row]) continue;
    memset(block.output + row * block.output_stride, 0, block.num_columns * sizeof(float));
  }
  for (int64_t k = 0; k < block.depth; k += kDepthBlock) {
    for (int64_t column = 0; column < block.num_columns; column += kTileColumns) {
      const bool wraps = column + kTileColumns >= block.num_columns;
      const int64_t next_k = wraps && k + kDepthBlock < block.depth ? k + kDepthBlock : k;
      const Strip next(block.panels, block.depth, next_k, wraps ? 0 : column + kTileColumns);
      multiply_strip(block, k, column, next);
    }
  }
}

}  // namespace sonant::SONANT_INSTRUCTION_SET
