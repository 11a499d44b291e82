// Layer normalisation of one frame, and its gradient. The frame stays in the first-level cache.

#include <math.h>

#include "kernels.h"
#include "simd.h"

namespace sonant::SONANT_INSTRUCTION_SET {
namespace {

// Reads and writes the values from some index on: a vector of them, or one.
struct Many {
  int64_t at;
  Floats operator()(const float* from) const { return load(from + at); }
  Floats operator()(float* to, Floats values) const { return store(to + at, values), values; }
};

struct One {
  int64_t at;
  float operator()(const float* from) const { return from[at]; }
  float operator()(float* to, float value) const { return to[at] = value; }
};

// Calls `body` on every value of a frame, and gives the mean of what it returns.
template <typename Body>
float mean_over(int64_t size, const Body& body) {
  const int64_t whole = size - size % kLanes;
  Floats sums{};
  for (int64_t c = 0; c < whole; c += kLanes) sums += body(Many{c});
  float sum = sum_of(sums);
  for (int64_t c = whole; c < size; ++c) sum += body(One{c});
  return sum / size;
}

}  // namespace

void layer_norm(const NormFrame& frame) {
  const int64_t size = frame.size;
  float* const output = frame.output;
  float* const sum = frame.sum ? frame.sum : output;
  const float *const input = frame.input, *const added = frame.added, weight = frame.added_weight;
  const float mean = mean_over(
      size, [&](auto at) { return at(sum, added ? at(input) + at(added) * weight : at(input)); });
  const float variance = mean_over(size, [&](auto at) {
    __builtin_prefetch(input + size + at.at, 0, 2);  // Mostly the next frame follows.
    if (added) __builtin_prefetch(added + size + at.at, 0, 2);
    return (at(sum) - mean) * (at(sum) - mean);
  });
  const float gain = 1 / sqrtf(variance + frame.eps);
  const auto normal = [&](auto at) { return (at(sum) - mean) * gain; };
  if (!frame.cotangent) {
    mean_over(size,
              [&](auto at) { return at(output, normal(at) * at(frame.scale) + at(frame.bias)); });
    return;
  }
  const auto scaled = [&](auto at) { return at(frame.cotangent) * at(frame.scale); };
  const float offset = mean_over(size, scaled);
  const float slope = mean_over(size, [&](auto at) { return scaled(at) * normal(at); });
  mean_over(size, [&](auto at) {
    at(frame.scale_grad, at(frame.scale_grad) + at(frame.cotangent) * normal(at));
    at(frame.bias_grad, at(frame.bias_grad) + at(frame.cotangent));
    return at(output, (scaled(at) - offset - slope * normal(at)) * gain);
  });
}

}  // namespace sonant::SONANT_INSTRUCTION_SET
