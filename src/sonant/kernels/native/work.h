// The pieces of work that one thread does, each compiled once for every instruction set.
#pragma once

#include <stdint.h>

namespace sonant {

// The CTC loss of one utterance. The caller has checked that every label is a class but the blank.
struct CtcRow {
  const float* logits;    // [num_frames, num_classes]
  const int32_t* labels;  // [num_labels]
  int64_t num_frames;
  int64_t num_classes;
  int64_t num_labels;
  int64_t blank;
  float* loss;
  float* gradient;  // [num_frames, num_classes], or null for the loss alone
};

enum class Precision { kFloat32, kBFloat16, kInt8 };

// One float32, two bfloat16 or four int8: what a lane of a vector multiplies in one step.
using Word = uint32_t;

// A weight matrix is stored as panels of this many columns, so that a product reads it in order.
constexpr int64_t kPanelWidth = 16;
// A column of bfloat16 or int8 is padded to whole chunks of this many words. Word j of a chunk
// holds its values j, j + 16 and so on, so that shifts alone put vectors of inputs in the same
// order.
constexpr int64_t kChunkWords = 16;
// One of int8 is padded further, to whole blocks of this many values: see `mix` in narrow.h.
constexpr int64_t kMixedValues = 256;

// A matrix of weights to put into panels. Its value (k, c) is at `k * row_stride + c *
// column_stride`.
struct Weights {
  Precision precision;
  const float* values;
  int64_t depth;
  int64_t num_columns;
  int64_t row_stride;
  int64_t column_stride;
  int64_t words;
  Word* panels;  // [ceil(num_columns / kPanelWidth), words, kPanelWidth]
  // For int8 only. `Product` explains them.
  float* balance;
  float* gain;
  Word* totals;
};

// A block of `input x weights * gain + bias`. Rows of the input may overlap, as in a convolution.
struct Product {
  Precision precision;
  bool gelu;             // Whether to apply it to the result.
  const int32_t* rows;   // [num_rows]. No other row is read or written.
  const float* input;    // Row r is the `depth` floats from `r * input_stride`.
  const Word* panels;    // [num_columns / kPanelWidth, words, kPanelWidth]
  const float* balance;  // [4 * words], for int8: what each input is multiplied by.
  const Word* totals;    // [num_columns], for int8: the sum of each column of weights.
  const float* gain;     // [num_columns]
  const float* bias;     // [num_columns]
  float* output;         // Row r is the `num_columns` floats from `r * output_stride`.
  int64_t num_rows;
  int64_t num_columns;
  int64_t depth;
  int64_t words;
  int64_t input_stride;
  int64_t output_stride;
};

// A matrix of floats, or the transpose of one. Its rows may overlap, as in a convolution.
struct Operand {
  const float* values;
  const int32_t* rows;  // Those that take part, before any transposing. Null for all of them.
  int64_t stride;
  bool transposed;
};

constexpr int64_t kDenseColumns = 384;

// A block of `left x right + bias`. The rows of the output are those of `left`.
struct Dense {
  Operand left;
  Operand right;
  const float* bias;  // Or null.
  float* output;
  float* sums;  // Unless it is null, each column of `right` is added to it.
  int64_t output_stride;
  int64_t depth;
  int64_t num_rows;
  int64_t num_columns;  // Whole panels, and at most kDenseColumns.
  int64_t row = 0;
  int64_t column = 0;
};

// One head of self-attention on one row. Frame t of each array starts at `t * stride`.
struct AttentionHead {
  const float* query;
  const float* key;
  const float* value;
  // With a cotangent, the gradient is computed instead, and `output` gets that of the query.
  const float* cotangent;
  float* output;
  float* of_key;
  float* of_value;
  bool may_round;                     // To bfloat16, where that is faster.
  const int32_t* segments = nullptr;  // [num_frames]
  int64_t num_frames = 0;
  int64_t size = 0;
  int64_t stride = 0;
};

// The layer norm of one frame. Every array has `size` floats.
struct NormFrame {
  const float* input;
  const float* added;  // To the input, unless it is null.
  const float* scale;
  const float* bias;
  float* output;
  int64_t size;
  float eps;
  // With a cotangent, `output` gets the input's gradient, and those of the weights are added to.
  const float* cotangent = nullptr;
  float* of_scale = nullptr;
  float* of_bias = nullptr;
};

// Those that return a bool give false if there is no memory for the work.
#define SONANT_DECLARE_WORK(instruction_set)      \
  namespace instruction_set {                     \
  bool ctc_row(const CtcRow& row);                \
  void layer_norm(const NormFrame& frame);        \
  bool lay_out(const Weights& weights);           \
  bool product(const Product& block);             \
  bool dense(const Dense& block);                 \
  bool attention_head(const AttentionHead& head); \
  }

SONANT_DECLARE_WORK(portable)
SONANT_DECLARE_WORK(neon_dot)
SONANT_DECLARE_WORK(avx2)
SONANT_DECLARE_WORK(avx2_vnni)
SONANT_DECLARE_WORK(avx512)
SONANT_DECLARE_WORK(avx512_vnni)
SONANT_DECLARE_WORK(avx512_bf16)
SONANT_DECLARE_WORK(avx512_amx)

}  // namespace sonant
