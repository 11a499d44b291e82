// What attention and its gradient share: laying frames out as panels, and multiplying by them.
#pragma once

#include <math.h>

#include "softmax.h"
#include "tile.h"
#include "utterances.h"

namespace sonant {
namespace {

inline int64_t whole_panels(int64_t count) {
  return (count + kPanelWidth - 1) / kPanelWidth * kPanelWidth;
}

// Some frames of one head, each of `size` floats.
struct Frames {
  const float* values;
  const int64_t* offsets;
  int64_t count;
  int64_t size;

  const float* operator[](int64_t t) const { return values + offsets[smaller(t, count - 1)]; }

  // `whole_panels(count) * size` floats.
  void as_columns(float scale, float* panels) const {
    for (int64_t t = 0; t < whole_panels(count); ++t) {
      const float* const frame = (*this)[t];
      float* const column = panels + t / kPanelWidth * size * kPanelWidth + t % kPanelWidth;
      for (int64_t d = 0; d < size; ++d) column[d * kPanelWidth] = frame[d] * scale;
    }
  }

  // `count * whole_panels(size)` floats.
  void as_rows(float* panels) const {
    if (size % kPanelWidth) memset(panels, 0, count * whole_panels(size) * sizeof(float));
    for (int64_t t = 0; t < count; ++t) {
      for (int64_t d = 0; d < size; d += kPanelWidth) {
        memcpy(panels + d * count + t * kPanelWidth, (*this)[t] + d,
               smaller(kPanelWidth, size - d) * sizeof(float));
      }
    }
  }
};

// Evenly spaced rows of scratch memory.
struct Rows {
  float* first;
  int64_t stride;

  float* operator[](int64_t row) const { return first + row * stride; }
};

// outputs = inputs x panels, for one tile of rows and every column. With an `input_step`, the
// values of a row of inputs lie that far apart, and the product is added to the outputs.
template <bool kSpaced = false, typename Inputs>
void multiply_all(const Inputs& inputs, int64_t first_input, const float* matrix, int64_t depth,
                  int64_t num_columns, const Rows& outputs, int64_t input_step = 1) {
  const Word* const panels = reinterpret_cast<const Word*>(matrix);
  Tile tile{{}, {}, depth, kSpaced, panels, input_step};
  for (int r = 0; r < kTileRows; ++r) {
    tile.inputs[r] = reinterpret_cast<const Word*>(inputs[first_input + r]);
    tile.outputs[r] = reinterpret_cast<Word*>(outputs[r]);
  }
  for (int64_t column = 0; column < num_columns; column += kTileColumns) {
    multiply<Float32, kSpaced>(tile, Strip(panels, depth, 0, column), num_columns - column);
    for (Word*& output : tile.outputs) output += kTileColumns;
  }
}

}  // namespace
}  // namespace sonant
