// What the attention kernels share: finding a row's utterances, packing frames and multiplying.
#pragma once

#include <math.h>

#include "microkernel.h"
#include "softmax.h"

namespace sonant {
namespace {

// Clears the padding, and calls `attend(head, offsets, count)` with where each utterance's frames
// are.
template <typename Attend>
bool for_each_utterance(const AttentionHead& head, Attend attend) {
  Buffer<int64_t> offsets(head.num_frames);
  if (!offsets) return false;
  int64_t count = 0;
  int32_t segment = 0;
  for (int64_t t = 0; t < head.num_frames; ++t) {
    if (!head.segments[t]) {
      float* const results[] = {head.output, head.key_grad, head.value_grad};
      for (float* result : results) {
        if (result) memset(result + t * head.stride, 0, head.size * sizeof(float));
      }
      continue;
    }
    if (head.segments[t] != segment) {
      if (count > 0 && !attend(head, offsets, count)) return false;
      count = 0;
      segment = head.segments[t];
    }
    offsets[count++] = t * head.stride;
  }
  return count == 0 || attend(head, offsets, count);
}

inline int64_t round_up_to_panels(int64_t count) {
  return (count + kPanelWidth - 1) / kPanelWidth * kPanelWidth;
}

// Some frames of one head, each of `size` floats.
struct Frames {
  const float* values;
  const int64_t* offsets;
  int64_t count;
  int64_t size;

  const float* operator[](int64_t t) const { return values + offsets[min(t, count - 1)]; }

  // `round_up_to_panels(count) * size` floats.
  void pack_as_columns(float scale, float* packed) const {
    for (int64_t t = 0; t < round_up_to_panels(count); ++t) {
      const float* const frame = (*this)[t];
      float* const column = packed + t / kPanelWidth * size * kPanelWidth + t % kPanelWidth;
      for (int64_t d = 0; d < size; ++d) column[d * kPanelWidth] = frame[d] * scale;
    }
  }

  // `count * round_up_to_panels(size)` floats.
  void pack_as_rows(float* packed) const {
    if (size % kPanelWidth) memset(packed, 0, count * round_up_to_panels(size) * sizeof(float));
    for (int64_t t = 0; t < count; ++t) {
      for (int64_t d = 0; d < size; d += kPanelWidth) {
        memcpy(packed + d * count + t * kPanelWidth, (*this)[t] + d,
               min(kPanelWidth, size - d) * sizeof(float));
      }
    }
  }
};

inline void add(const float* frame, const float* bias, int64_t size, float* sum) {
  for (int64_t d = 0; d < size; ++d) sum[d] = frame[d] + bias[d];
}

// The whole panels of relative keys that `height` queries from `first` on need for `count` keys.
struct Distances {
  int64_t column, num_columns, zero;

  Distances(const RelativeTerms& terms, int64_t first, int64_t height, int64_t count)
      : column((terms.zero - (first + height - 1)) / kPanelWidth * kPanelWidth),
        num_columns(round_up_to_panels(terms.zero - first + count - column)),
        zero(terms.zero - column) {}

  // Adds to a query's scores by key its scores by distance, which are for these columns.
  void shift_and_add(const float* by_distance, int64_t query, float scale, int64_t count,
                     float* scores) const {
    for (int64_t k = 0; k < count; k += kLanes) {
      store(scores + k, load(scores + k) + load(by_distance + zero - query + k) * scale);
    }
  }
};

// Evenly spaced rows of scratch memory.
struct Rows {
  float* first;
  int64_t stride;

  float* operator[](int64_t row) const { return first + row * stride; }
};

// outputs = inputs x matrix, for one tile of rows and every column. With an `input_step`, the
// values of a row of inputs lie that far apart, and the product is added to the outputs.
template <bool kStrided = false, typename Inputs>
void multiply_all(const Inputs& inputs, int64_t first_input, const float* matrix, int64_t depth,
                  int64_t num_columns, const Rows& outputs, int64_t input_step = 1) {
  const Word* const packed = reinterpret_cast<const Word*>(matrix);
  Tile tile{{}, {}, depth, kStrided, packed, input_step};
  for (int r = 0; r < kTileRows; ++r) {
    tile.inputs[r] = reinterpret_cast<const Word*>(inputs[first_input + r]);
    tile.outputs[r] = reinterpret_cast<Word*>(outputs[r]);
  }
  for (int64_t column = 0; column < num_columns; column += kTileColumns) {
    multiply<Float32, kStrided>(tile, Strip(packed, depth, 0, column), num_columns - column);
    for (Word*& output : tile.outputs) output += kTileColumns;
  }
}

}  // namespace
}  // namespace sonant
