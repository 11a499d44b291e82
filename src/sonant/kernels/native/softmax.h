// The softmax of one frame.
#pragma once

#include "extended_float.h"

namespace sonant {
namespace {

// softmax(x) = e^(x - top) / total. The total is NaN if the frame has NaN, +inf, or only -inf.
struct Normaliser {
  float top;
  float total;
};

// Also writes the softmax, times `gain`, to `probabilities`, unless that is null.
inline Normaliser softmax(const float* logits, int64_t count, float* probabilities,
                          float gain = 1) {
  const int64_t whole = count - count % kLanes;
  Floats tail = splat(-kInfinity);
  for (int64_t k = whole; k < count; ++k) tail[k - whole] = logits[k];

  Floats tops = tail;
  for (int64_t k = 0; k < whole; k += kLanes) tops = max(tops, load(logits + k));
  const float top = max_of(tops);

  tail = whole < count ? plain_exp(tail - top) : Floats{};
  Floats totals = tail;
  for (int64_t k = 0; k < whole; k += kLanes) {
    // This loop waits on arithmetic and the one above on memory, so fetch the next frame now.
    __builtin_prefetch(logits + count + k);
    const Floats weights = plain_exp(load(logits + k) - top);
    totals += weights;
    if (probabilities) store(probabilities + k, weights);
  }
  const float total = sum_of(totals);

  if (probabilities) {
    const float scale = gain / total;
    for (int64_t k = 0; k < whole; k += kLanes) {
      store(probabilities + k, load(probabilities + k) * scale);
    }
    for (int64_t k = whole; k < count; ++k) probabilities[k] = tail[k - whole] * scale;
  }
  return {top, total};
}

}  // namespace
}  // namespace sonant
