// Packing a matrix of weights for the matmul, in one of the three precisions.

#include <math.h>

#include "quantize.h"

namespace sonant::SONANT_INSTRUCTION_SET {
namespace {

// An input whose weights are small tends to be large, and would waste the levels of the rest. So
// each is scaled by the root of its weights' norm, and they by the inverse (SmoothQuant: Xiao et
// al., 2023, but with no calibration). Random signs keep `hadamard` from adding up an offset that
// all share.
void choose_input_scales(const WeightsToPack& weights, float* inverse) {
  float* const squares = weights.input_scales;
  const auto add = [&](int64_t k, int64_t column) {
    const float value = weights.values[k * weights.row_stride + column * weights.column_stride];
    squares[k] += value * value;
  };
  for (int64_t column = 0; column < weights.num_columns && weights.row_stride == 1; ++column) {
    for (int64_t k = 0; k < weights.depth; ++k) add(k, column);
  }
  for (int64_t k = 0; k < weights.depth && weights.row_stride != 1; ++k) {
    for (int64_t column = 0; column < weights.num_columns; ++column) add(k, column);
  }
  for (int64_t k = 0; k < 4 * weights.words; ++k) {
    uint32_t hash = (k + 1) * 0x9E3779B9u;
    hash = (hash ^ hash >> 15) * 0x85EBCA6Bu;
    const float size = sqrtf(sqrtf(squares[k] + 1e-30f));
    weights.input_scales[k] = hash >> 31 ? size : -size;
    inverse[k] = 1 / weights.input_scales[k];
  }
}

Word sum_of_bytes(const Word* words, int64_t count) {
  const int8_t* bytes = reinterpret_cast<const int8_t*>(words);
  int32_t sum = 0;
  for (int64_t i = 0; i < 4 * count; ++i) sum += bytes[i];
  return sum;
}

}  // namespace

bool pack_weights(const WeightsToPack& weights) {
  const int64_t depth = weights.depth, words = weights.words;
  Buffer<float> gathered(depth), inverse(4 * words), scratch(4 * words);
  Buffer<Word> columns(kPanelWidth * words);
  if (!gathered || !inverse || !scratch || !columns) return false;
  if (weights.precision == Precision::kInt8) choose_input_scales(weights, inverse);

  for (int64_t first = 0; first < weights.num_columns; first += kPanelWidth) {
    for (int64_t column = first; column < first + kPanelWidth; ++column) {
      Word* const to = columns + (column - first) * words;
      if (column >= weights.num_columns) {
        memset(to, 0, words * sizeof(Word));
        continue;
      }
      const float* from = weights.values + column * weights.column_stride;
      if (weights.row_stride != 1) {
        for (int64_t k = 0; k < depth; ++k) gathered[k] = from[k * weights.row_stride];
        from = gathered;
      }
      if (weights.precision == Precision::kInt8) {
        weights.scales[column] =
            to_int8(from, inverse, depth, 0, 127, scratch, to, kChunkWords) / 16;
        weights.column_sums[column] = sum_of_bytes(to, words);
      } else if (weights.precision == Precision::kBFloat16) {
        to_bfloat16(from, depth, to, kChunkWords);
      } else {
        memcpy(to, from, depth * sizeof(float));
      }
    }
    Word* const panel = weights.packed + first * words;
    for (int64_t word = 0; word < words; ++word) {
      for (int c = 0; c < kPanelWidth; ++c)
        panel[word * kPanelWidth + c] = columns[c * words + word];
    }
  }
  return true;
}

}  // namespace sonant::SONANT_INSTRUCTION_SET
