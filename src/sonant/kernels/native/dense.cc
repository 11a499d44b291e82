// A block of one of the three matmuls that train a linear layer.
//
// The weights change at every step, so each part is packed as it is needed, and used while it is
// in the cache.

#include "microkernel.h"

namespace sonant::SONANT_INSTRUCTION_SET {
namespace {

constexpr int64_t kDepth = 384;
// A transposed left matrix is packed this many rows at a time: whole tiles, and whole panels.
constexpr int64_t kRowsAtOnce = 96;

const float* row_of(const DenseOperand& matrix, int64_t row) {
  return matrix.values + (matrix.rows ? matrix.rows[row] : row) * matrix.stride;
}

void pack_rows(const DenseOperand& matrix, int64_t first, int64_t depth, int64_t column,
               int64_t width, float* packed) {
  for (int64_t k = 0; k < depth; ++k) {
    const float* const from = row_of(matrix, first + k) + column;
    const float* const later = row_of(matrix, first + min(k + 4, depth - 1)) + column;
    for (int64_t c = 0; c < width; c += kPanelWidth) {
      __builtin_prefetch(later + c);
      memcpy(packed + c * depth + k * kPanelWidth, from + c, kPanelWidth * sizeof(float));
    }
  }
}

void pack_columns(const DenseOperand& matrix, int64_t first, int64_t depth, int64_t column,
                  int64_t width, float* packed) {
  for (int64_t c = 0; c < width; c += kPanelWidth, packed += kPanelWidth * depth) {
    const float* const from = row_of(matrix, column + c) + first;
    for (int64_t k = 0; k < depth; ++k) {
#pragma GCC unroll 16
      for (int j = 0; j < kPanelWidth; ++j)
        packed[k * kPanelWidth + j] = from[j * matrix.stride + k];
    }
  }
}

void add_columns(const float* packed, int64_t depth, int64_t width, float* sums) {
  for (int64_t c = 0; c < width; c += kLanes) {
    const Word* const from = Strip(reinterpret_cast<const Word*>(packed), depth, 0, c).first;
    Floats sum{};
    for (int64_t k = 0; k < depth; ++k) sum += (Floats)load(from + k * kPanelWidth);
    store(sums + c, load(sums + c) + sum);
  }
}

// Rows `first` to `last` of the output accumulate the product over `depth` values from `k` on.
// `input_of(row)` gives the first of those values in the left matrix.
template <bool kStrided, typename InputOf>
void multiply_rows(const DenseBlock& block, int64_t first, int64_t last, int64_t k, int64_t depth,
                   const float* packed, const InputOf& input_of) {
  alignas(64) Word spare[kDenseColumns];
  const int64_t width = block.num_columns;
  const auto output_of = [&](int64_t row) {
    return block.output + (kStrided ? row : block.left.rows[row]) * block.output_stride +
           block.column;
  };
  for (int64_t row = first; row < last; row += kTileRows) {
    Tile tile{{}, {}, depth, k > 0 || block.bias, nullptr, kPanelWidth};
    for (int r = 0; r < kTileRows; ++r) {
      tile.inputs[r] = reinterpret_cast<const Word*>(input_of(min(row + r, last - 1)));
      tile.outputs[r] = row + r < last ? reinterpret_cast<Word*>(output_of(row + r)) : spare;
      if (k == 0 && block.bias) {
        memcpy(tile.outputs[r], block.bias + block.column, width * sizeof(float));
      }
    }
    for (int64_t c = 0, strip = 0; c < width; c += kTileColumns, ++strip) {
      // Each strip fetches a row of the next tile's inputs, and its own outputs.
      const int64_t next = min(row + kTileRows + strip % kTileRows, last - 1);
      for (int64_t i = 0; i < depth && !kStrided && strip < kTileRows; i += 16) {
        __builtin_prefetch(input_of(next) + i, 0, 2);
      }
      for (const Word* output : tile.outputs) {
        for (int64_t i = 0; i < kTileColumns; i += 16) __builtin_prefetch(output + i, 1, 2);
      }
      tile.prefetch = tile.inputs[0];
      multiply<Float32, kStrided>(tile, Strip(reinterpret_cast<const Word*>(packed), depth, 0, c),
                                  width - c);
      for (Word*& output : tile.outputs) output += kTileColumns;
    }
  }
}

}  // namespace

bool dense(const DenseBlock& block) {
  const int64_t width = block.num_columns, end = block.row + block.num_rows;
  Buffer<float> right(kDepth * width), left(block.left.transposed ? kDepth * kRowsAtOnce : 0);
  if (!right || !left) return false;
  for (int64_t k = 0; k < block.depth; k += kDepth) {
    const int64_t depth = min(kDepth, block.depth - k);
    (block.right.transposed ? pack_columns : pack_rows)(block.right, k, depth, block.column, width,
                                                        right);
    if (block.sums) add_columns(right, depth, width, block.sums + block.column);
    if (!block.left.transposed) {
      multiply_rows<false>(block, block.row, end, k, depth, right,
                           [&](int64_t row) { return row_of(block.left, row) + k; });
      continue;
    }
    for (int64_t first = block.row; first < end; first += kRowsAtOnce) {
      const int64_t count = min(kRowsAtOnce, end - first);
      pack_rows(block.left, k, depth, first, count, left);
      multiply_rows<true>(block, first, first + count, k, depth, right, [&](int64_t row) {
        return left + (row - first) / kPanelWidth * depth * kPanelWidth +
               (row - first) % kPanelWidth;
      });
    }
  }
  return true;
}

}  // namespace sonant::SONANT_INSTRUCTION_SET
