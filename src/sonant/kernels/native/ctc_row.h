// The CTC loss and gradient of one utterance, compiled once for each instruction set.
#pragma once

#include <stdint.h>

namespace sonant {

// The caller has checked that every label is a class other than the blank.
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

// Returns false if there is no memory for the work.
using CtcRowFunction = bool(const CtcRow& row);

CtcRowFunction ctc_row_portable, ctc_row_avx2, ctc_row_avx512;

}  // namespace sonant
