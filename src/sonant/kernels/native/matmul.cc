// A block of a matrix multiplication (GEMM) whose weights were packed beforehand.
//
// A general library copies both operands into its own layout on every call, which for the few
// hundred frames of an utterance is a large share of the work. Here the weights are never copied,
// and the inputs only to quantise them.

#include "epilogue.h"
#include "microkernel.h"
#include "quantize.h"

#if defined(__AMX_INT8__)
#include "amx.h"
#endif

namespace sonant::SONANT_INSTRUCTION_SET {
namespace {

// A strip of weights this many words deep stays in the cache while the rows pass over it.
constexpr int64_t kStripDepth = 512;

// A row of inputs as words: its quantised copy, or else its own floats.
template <typename Dot>
const Word* input_row(const MatmulBlock& block, int64_t row) {
  if constexpr (Dot::kPrecision != Precision::kFloat32) return block.quantized + row * block.words;
  return reinterpret_cast<const Word*>(block.input + block.rows[row] * block.input_stride);
}

// Multiplies every row by the strip from word `k` on, and meanwhile fetches the next from memory.
template <typename Dot>
void multiply_strip(const MatmulBlock& block, int64_t k, int64_t depth, int64_t column,
                    const Strip& strip, const Strip& next) {
  alignas(64) Word spare[kTileColumns] = {};
  const int64_t width = min(kTileColumns, block.num_columns - column);
  Tile tile{{}, {}, min(kStripDepth, depth - k), k > 0, nullptr};
  for (int64_t row = 0, number = 0; row < block.num_rows; row += kTileRows, ++number) {
    const int64_t count = min(kTileRows, block.num_rows - row);
    for (int r = 0; r < kTileRows; ++r) {
      tile.inputs[r] = input_row<Dot>(block, r < count ? row + r : row) + k;
      tile.outputs[r] =
          r < count ? reinterpret_cast<Word*>(output_of(block, row + r) + column) : spare;
    }
    // Each tile fetches a quarter of a panel.
    tile.prefetch = next.vector(number / 4 % kTileVectors) + number % 4 * 4 * tile.depth;
    // Decoding has a row or two, for which a whole tile would cost more than reading the weights.
    (count == 1   ? multiply<Dot, false, 1>
     : count <= 3 ? multiply<Dot, false, 3>
                  : multiply<Dot>)(tile, strip, width);
    for (int r = 0; r < count && k + tile.depth == depth; ++r) {
      epilogue<Dot::kPrecision == Precision::kInt8>(block, row + r, column, width);
    }
  }
}

template <typename Dot>
void multiply_block(const MatmulBlock& block) {
  for (int64_t k = 0; k < block.words; k += kStripDepth) {
    for (int64_t column = 0; column < block.num_columns; column += kTileColumns) {
      const bool wraps = column + kTileColumns >= block.num_columns;
      const int64_t next_k = wraps && k + kStripDepth < block.words ? k + kStripDepth : k;
      multiply_strip<Dot>(
          block, k, block.words, column, Strip(block.packed, block.words, k, column),
          Strip(block.packed, block.words, next_k, wraps ? 0 : column + kTileColumns));
    }
  }
}

#if !defined(__AVX512BF16__)
// With no instruction for bfloat16, each strip of weights is widened, and the inputs stay floats.
bool multiply_widened(const MatmulBlock& block) {
  constexpr int64_t kWidth = kTileColumns > kPanelWidth ? kTileColumns : kPanelWidth;
  Buffer<Word> widened(kStripDepth * kWidth);
  if (!widened) return false;
  for (int64_t k = 0; k < block.depth; k += kStripDepth) {
    for (int64_t first = 0; first < block.num_columns; first += kWidth) {
      const int64_t width = min(kWidth, block.num_columns - first);
      const int64_t words = min(kStripDepth, 2 * block.words - k) / 2;
      for (int64_t column = 0; column < width; column += kLanes) {
        const Word* from = Strip(block.packed, block.words, k / 2, first + column).first;
        Word* to = const_cast<Word*>(Strip(widened, kStripDepth, 0, column).first);
        for (int64_t word = 0; word < words; ++word) {
          const Bits pair = load(from + word * kPanelWidth);
          const int64_t low = word + word / kChunkWords * kChunkWords;
          store(to + low * kPanelWidth, pair << 16);
          store(to + (low + kChunkWords) * kPanelWidth, pair & 0xffff0000);
        }
      }
      for (int64_t column = 0; column < width; column += kTileColumns) {
        const Strip strip(widened, kStripDepth, 0, column);
        multiply_strip<Float32>(block, k, block.depth, first + column, strip, strip);
      }
    }
  }
  return true;
}
#endif

}  // namespace

bool quantize(const MatmulBlock& block) {
#if defined(__AMX_INT8__)
  constexpr int64_t kRowsTogether = kAmxRows;
#else
  constexpr int64_t kRowsTogether = 1;
#endif
#if !defined(__AVX512BF16__)
  if (block.precision == Precision::kBFloat16) return true;
#endif
  const int64_t group_words = kRowsTogether * block.words;
  const int64_t chunk_stride = kRowsTogether * kChunkWords;
  Buffer<float> scratch(4 * block.words);
  if (!scratch) return false;
  if (block.num_rows % kRowsTogether) {
    memset(block.quantized + block.num_rows / kRowsTogether * group_words, 0,
           group_words * sizeof(Word));
  }
  for (int64_t row = 0; row < block.num_rows; ++row) {
    const float* from = block.input + block.rows[row] * block.input_stride;
    Word* to =
        block.quantized + row / kRowsTogether * group_words + row % kRowsTogether * kChunkWords;
    if (block.precision == Precision::kInt8) {
      block.row_scales[row] = to_int8(from, block.input_scales, block.depth, Int8::kZeroPoint,
                                      Int8::kMaxLevel, scratch, to, chunk_stride);
    } else {
      to_bfloat16(from, block.depth, to, chunk_stride);
    }
  }
  return true;
}

bool matmul(const MatmulBlock& block) {
  const bool int8 = block.precision == Precision::kInt8;
  if (block.precision == Precision::kFloat32) return multiply_block<Float32>(block), true;
#if defined(__AMX_INT8__)
  with_activation(block.activation, [&](auto activate) {
    int8 ? amx_matmul<true>(block, activate) : amx_matmul<false>(block, activate);
  });
#elif defined(__AVX512BF16__)
  int8 ? multiply_block<Int8>(block) : multiply_block<BFloat16>(block);
#else
  if (!int8) return multiply_widened(block);
  multiply_block<Int8>(block);
#endif
  return true;
}

}  // namespace sonant::SONANT_INSTRUCTION_SET
