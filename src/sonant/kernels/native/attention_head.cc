// One head of self-attention, a few queries at a time, so that no [time, time] array is stored.

#include <math.h>

#include "softmax.h"
#include "tile.h"
#include "utterances.h"

namespace sonant::SONANT_INSTRUCTION_SET {
namespace {

int64_t whole_panels(int64_t count) {
  return (count + kPanelWidth - 1) / kPanelWidth * kPanelWidth;
}

// outputs = inputs x panels, for a tile of rows and every column.
void multiply_all(Tile tile, const float* matrix, int64_t num_columns) {
  const Word* panels = tile.prefetch = reinterpret_cast<const Word*>(matrix);
  for (int64_t column = 0; column < num_columns; column += kTileColumns) {
    multiply<Float32>(tile, Strip(panels, tile.depth, 0, column), num_columns - column);
    for (Word*& output : tile.outputs) output += kTileColumns;
  }
}

bool attend(const AttentionHead& head, const int64_t* offsets, int64_t count) {
  const int64_t size = head.size, wide_size = whole_panels(size), wide_count = whole_panels(count);
  const int64_t panel_floats = wide_count * size + count * wide_size;
  Buffer<float> memory(panel_floats + kTileRows * (wide_count + wide_size));
  if (!memory) return false;
  float* keys = memory;
  float* values = keys + wide_count * size;
  float* scores = memory + panel_floats;
  float* mixed = scores + kTileRows * wide_count;
  memset(memory, 0, panel_floats * sizeof(float));
  const float scale = 1 / sqrtf(size);
  for (int64_t t = 0; t < count; ++t) {
    float* key = keys + t / kPanelWidth * size * kPanelWidth + t % kPanelWidth;
    for (int64_t d = 0; d < size; ++d) key[d * kPanelWidth] = head.key[offsets[t] + d] * scale;
    for (int64_t d = 0; d < size; d += kPanelWidth) {
      memcpy(values + d * count + t * kPanelWidth, head.value + offsets[t] + d,
             smaller(kPanelWidth, size - d) * sizeof(float));
    }
  }

  for (int64_t t = 0; t < count; t += kTileRows) {
    Tile compare{{}, {}, size, false, nullptr}, mix{{}, {}, count, false, nullptr};
    for (int r = 0; r < kTileRows; ++r) {
      compare.inputs[r] =
          reinterpret_cast<const Word*>(head.query + offsets[smaller(t + r, count - 1)]);
      mix.inputs[r] = compare.outputs[r] = reinterpret_cast<Word*>(scores + r * wide_count);
      mix.outputs[r] = reinterpret_cast<Word*>(mixed + r * wide_size);
    }
    multiply_all(compare, keys, wide_count);
    for (float* row = scores; row < mixed; row += wide_count) softmax(row, count, row);
    multiply_all(mix, values, wide_size);
    for (int r = 0; r < smaller(kTileRows, count - t); ++r) {
      memcpy(head.output + offsets[t + r], mix.outputs[r], size * sizeof(float));
    }
  }
  return true;
}

}  // namespace

bool attention_head(const AttentionHead& head) { return for_each_utterance(head, attend); }

}  // namespace sonant::SONANT_INSTRUCTION_SET
