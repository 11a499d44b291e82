// Layer normalisation of one frame, which stays in the first-level cache for its three passes.

#include <math.h>

#include "simd.h"
#include "work.h"

namespace sonant::SONANT_INSTRUCTION_SET {

void layer_norm(const NormFrame& frame) {
  const int64_t size = frame.size, whole = size - size % kLanes;
  float* const output = frame.output;
  Floats sums{}, squares{};
  for (int64_t c = 0; c < whole; c += kLanes) {
    const Floats value = load(frame.input + c) + (frame.added ? load(frame.added + c) : Floats{});
    store(output + c, value);
    sums += value;
  }
  float sum = sum_of(sums);
  for (int64_t c = whole; c < size; ++c) {
    sum += output[c] = frame.input[c] + (frame.added ? frame.added[c] : 0);
  }
  const float mean = sum / size;

  for (int64_t c = 0; c < whole; c += kLanes) {
    const Floats centred = load(output + c) - mean;
    squares += centred * centred;
  }
  float scatter = sum_of(squares);
  for (int64_t c = whole; c < size; ++c) scatter += (output[c] - mean) * (output[c] - mean);
  const float gain = 1 / sqrtf(scatter / size + frame.eps);

  for (int64_t c = 0; c < whole; c += kLanes) {
    store(output + c,
          (load(output + c) - mean) * gain * load(frame.scale + c) + load(frame.bias + c));
  }
  for (int64_t c = whole; c < size; ++c) {
    output[c] = (output[c] - mean) * gain * frame.scale[c] + frame.bias[c];
  }
}

}  // namespace sonant::SONANT_INSTRUCTION_SET
