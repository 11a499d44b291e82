// Depthwise convolutions, each fused with the work around it. They do little for each value, so
// their cost is that of passing over memory.

#include "activations.h"

namespace sonant::SONANT_INSTRUCTION_SET {
namespace {

// The 3 x 3 taps and the bias, for one vector of channels.
struct Filter {
  Floats taps[10];

  Filter(const float* weights, int64_t size) {
    for (int n = 0; n < 10; ++n) taps[n] = load(weights + n * size);
  }

  // Three rows lie `stride` apart, and start with the band before the first that is wanted.
  template <typename Value>
  Floats operator()(const Value* rows, int64_t stride) const {
    Floats sums[3] = {taps[9]};
#pragma GCC unroll 9
    for (int n = 0; n < 9; ++n) sums[n / 3] += taps[n] * rows[n / 3 * stride + n % 3];
    return sums[0] + sums[1] + sums[2];
  }
};

// The forward pass is computed again, a vector of channels at a time for each frame.
bool gated_conv_backward(const GatedConv& conv) {
  const int64_t size = conv.size, taps = conv.taps, stride = size + kPanelWidth;
  // Row i of `gates` is frame `start + i`, and row i of `grads` is `taps_before` frames later.
  const int64_t start = conv.first - (taps - 1), count = conv.stop - start;
  Buffer<float> gates((count + taps - 1) * stride), grads(count * stride);
  if (!gates || !grads) return false;
  const auto is_valid = [&](int64_t t) {
    return t >= 0 && t < conv.num_frames && conv.segments[t];
  };
  const auto convolved = [&](const float* rows, int64_t step, int64_t c) {
    Floats sum{};
    for (int64_t k = 0; k < taps; ++k)
      sum += load(conv.weights + k * size + c) * load(rows + k * step + c);
    return sum;
  };
  for (int64_t i = 0; i < count + taps - 1; ++i) {
    const int64_t at = 2 * (start + i) * size;
    for (int64_t c = 0; c < size; c += kLanes) {
      store(gates + i * stride + c,
            is_valid(start + i) ? gated(load(conv.input + at + c), load(conv.input + at + size + c))
                                : Floats{});
    }
  }
  for (int64_t i = 0; i < count; ++i) {
    const int64_t t = start + i + conv.taps_before;
    for (int64_t c = 0; c < size; c += kLanes) {
      Floats grad{};
      if (is_valid(t)) {
        const Floats gain = load(conv.gain + c);
        const Floats normed =
            convolved(gates + i * stride, stride, c) * gain + load(conv.shift + c);
        grad = load(conv.cotangent + t * size + c) * silu_slope(normed) * gain;
      }
      store(grads + i * stride + c, grad);
    }
  }
  for (int64_t t = conv.first; t < conv.stop; ++t) {
    float* const output = conv.output + 2 * t * size;
    if (!is_valid(t)) memset(output, 0, 2 * size * sizeof(float));
    for (int64_t c = 0; c < size && is_valid(t); c += kLanes) {
      const Floats grad = convolved(grads + (t - start) * stride, -stride, c);
      const Floats sigmoid = gated(splat(1), load(conv.input + (2 * t + 1) * size + c));
      store(output + c, grad * sigmoid);
      store(output + size + c, grad * load(gates + (t - start) * stride + c) * (1 - sigmoid));
    }
  }
  return true;
}

}  // namespace

bool gated_conv(const GatedConv& conv) {
  if (conv.cotangent) return gated_conv_backward(conv);
  // The last `taps` gated frames, in a ring. Frame t is in row (t + taps_before) % taps.
  const int64_t size = conv.size, taps = conv.taps, stride = size + kPanelWidth;
  Buffer<float> ring(taps * stride);
  Buffer<const float*> window(taps);
  if (!ring || !window) return false;
  for (int64_t next = conv.first, t = conv.first; t < conv.stop; ++t) {
    float* const output = conv.output + t * size;
    if (!conv.segments[t]) {
      memset(output, 0, size * sizeof(float));
      continue;
    }
    for (next = next < t ? t : next; next < t + taps; ++next) {
      const int64_t frame = next - conv.taps_before;
      float* const row = ring + next % taps * stride;
      if (frame < 0 || frame >= conv.num_frames || !conv.segments[frame]) {
        memset(row, 0, size * sizeof(float));
        continue;
      }
      const float* const input = conv.input + 2 * frame * size;
      for (int64_t c = 0; c < size; c += kLanes) {
        store(row + c, gated(load(input + c), load(input + size + c)));
      }
    }
    for (int64_t tap = 0; tap < taps; ++tap) window[tap] = ring + (t + tap) % taps * stride;
    for (int64_t c = 0; c < size; c += kLanes) {
      Floats sum{};
      for (int64_t tap = 0; tap < taps; ++tap) {
        sum += load(window[tap] + c) * load(conv.weights + tap * size + c);
      }
      store(output + c, silu(sum * load(conv.gain + c) + load(conv.shift + c)));
    }
  }
  return true;
}

bool strided_conv(const StridedConv& conv) {
  const int64_t size = conv.size, in_stride = conv.num_bands + 2;
  const int64_t bands = conv.first_weights ? (conv.num_bands + 1) / 2 : conv.num_bands;
  // Both have a band of zeros at each side.
  Buffer<float> inputs(7 * in_stride);
  Buffer<Floats> rows(3 * (bands + 2));
  if (!inputs || !rows) return false;
  memset(inputs, 0, 7 * in_stride * sizeof(float));
  memset(rows, 0, 3 * (bands + 2) * sizeof(Floats));
  for (int t = 0; t < 7 && conv.first_weights; ++t) {
    if (!conv.frames[t]) continue;
    memcpy(inputs + t * in_stride + 1, conv.frames[t], conv.num_bands * sizeof(float));
  }
  for (int64_t c = 0; c < size; c += kLanes) {
    for (int t = 0; t < 3; ++t) {
      Floats* const row = rows + t * (bands + 2) + 1;
      if (conv.first_weights && conv.first_is_valid[t]) {
        const Filter first(conv.first_weights + c, size);
        const float* const from = inputs + 2 * t * in_stride;
        for (int64_t band = 0; band < bands; ++band) {
          row[band] = relu(first(from + 2 * band, in_stride));
        }
      } else if (!conv.first_weights && conv.frames[t]) {
        for (int64_t band = 0; band < bands; ++band) {
          row[band] = load(conv.frames[t] + band * size + c);
        }
      }
    }
    const Filter filter(conv.weights + c, size);
    for (int64_t band = 0; band < (bands + 1) / 2; ++band) {
      store(conv.output + band * size + c, filter(rows + 2 * band, bands + 2));
    }
  }
  return true;
}

}  // namespace sonant::SONANT_INSTRUCTION_SET
