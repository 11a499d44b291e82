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

// A weight matrix is stored as panels of this many columns, so that a product reads it in order.
constexpr int64_t kPanelWidth = 16;

// A block of a matrix product. Rows of the input may overlap, which makes it a convolution.
struct Product {
  const float* input;    // Row r is the `depth` floats from `r * input_stride`.
  const float* panels;   // [num_columns / kPanelWidth, depth, kPanelWidth]
  const int32_t* valid;  // [num_rows]. A row marked 0 is not read, and gives zeros.
  float* output;         // Row r is the `num_columns` floats from `r * output_stride`.
  int64_t num_rows;
  int64_t num_columns;
  int64_t depth;
  int64_t input_stride;
  int64_t output_stride;
};

// One head of self-attention on one row. Frame t of each array starts at `t * stride`.
struct AttentionHead {
  const float* query;
  const float* key;
  const float* value;
  const int32_t* segments;  // [num_frames]
  float* output;
  int64_t num_frames;
  int64_t size;
  int64_t stride;
};

// Those that return a bool give false if there is no memory for the work.
#define SONANT_DECLARE_WORK(instruction_set)      \
  namespace instruction_set {                     \
  bool ctc_row(const CtcRow& row);                \
  void product(const Product& block);             \
  bool attention_head(const AttentionHead& head); \
  }

SONANT_DECLARE_WORK(portable)
SONANT_DECLARE_WORK(avx2)
SONANT_DECLARE_WORK(avx512)

}  // namespace sonant
