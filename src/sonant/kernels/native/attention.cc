// One head of self-attention and its gradient, a few queries at a time, so that no [time, time]
// array is stored.

#include "attention.h"

namespace sonant::SONANT_INSTRUCTION_SET {
namespace {

// The gradient holds the weights of this many queries, to add up their shares in one matmul.
constexpr int64_t kQueryBlock = 8 * kTileRows;

void write(const float* from, float scale, int64_t size, float* to) {
  for (int64_t d = 0; d < size; ++d) to[d] = from[d] * scale;
}

bool attend(const AttentionHead& head, const int64_t* offsets, int64_t count) {
  const int64_t size = head.size, padded_size = round_up_to_panels(size),
                padded_count = round_up_to_panels(count);
  Buffer<float> keys(padded_count * size), values(count * padded_size);
  const int64_t most_distances = padded_count + 2 * kPanelWidth;
  Buffer<float> scratch(kTileRows * (padded_count + 2 * padded_size + most_distances));
  if (!keys || !values || !scratch) return false;
  const Rows weights{scratch, padded_count}, mixed{weights[kTileRows], padded_size};
  const Rows biased{mixed[kTileRows], padded_size}, by_distance{biased[kTileRows], most_distances};
  const Frames queries{head.query, offsets, count, size};
  Frames{head.key, offsets, count, size}.pack_as_columns(1 / sqrtf(size), keys);
  Frames{head.value, offsets, count, size}.pack_as_rows(values);

  for (int64_t t = 0; t < count; t += kTileRows) {
    if (const RelativeTerms& terms = head.relative; terms.keys) {
      for (int r = 0; r < kTileRows; ++r) add(queries[t + r], terms.content_bias, size, biased[r]);
      multiply_all(biased, 0, keys, size, padded_count, weights);
      for (int r = 0; r < kTileRows; ++r) add(queries[t + r], terms.position_bias, size, biased[r]);
      const Distances distances(terms, t, kTileRows, padded_count);
      multiply_all(biased, 0, reinterpret_cast<const float*>(terms.keys) + distances.column * size,
                   size, distances.num_columns, by_distance);
      for (int r = 0; r < kTileRows; ++r) {
        distances.shift_and_add(by_distance[r], t + r, 1 / sqrtf(size), count, weights[r]);
      }
    } else {
      multiply_all(queries, t, keys, size, padded_count, weights);
    }
    for (int r = 0; r < kTileRows; ++r) softmax(weights[r], count, weights[r]);
    multiply_all(weights, 0, values, count, padded_size, mixed);
    for (int r = 0; r < min(kTileRows, count - t); ++r) {
      write(mixed[r], 1, size, head.output + offsets[t + r]);
    }
  }
  return true;
}

// From the gradient of a query's weights to that of its scores, in place.
void softmax_backward(const float* weights, int64_t count, float* gradient) {
  Floats sums{};
  for (int64_t k = 0; k < count; k += kLanes) sums += load(weights + k) * load(gradient + k);
  const float mean = sum_of(sums);
  for (int64_t k = 0; k < count; k += kLanes) {
    store(gradient + k, load(weights + k) * (load(gradient + k) - mean));
  }
}

// The attention weights are computed again, which costs less than reading them back from memory
// would.
bool attend_backward(const AttentionHead& head, const int64_t* offsets, int64_t count) {
  const int64_t size = head.size, padded_size = round_up_to_panels(size),
                padded_count = round_up_to_panels(count);
  // A tile of keys may reach past the last.
  const int64_t stride = padded_count + kPanelWidth, summed = (count + kTileRows) * padded_size;
  Buffer<float> key_columns(padded_count * size), value_columns(padded_count * size);
  Buffer<float> key_rows(count * padded_size), block_rows(kQueryBlock * padded_size);
  Buffer<float> scratch(2 * kQueryBlock * stride + 2 * summed);
  if (!key_columns || !value_columns || !key_rows || !block_rows || !scratch) return false;
  memset(scratch, 0, (2 * kQueryBlock * stride + 2 * summed) * sizeof(float));
  const Rows weights{scratch, stride}, score_grads{weights[kQueryBlock], stride};
  const Rows key_grads{score_grads[kQueryBlock], padded_size},
      value_grads{key_grads[0] + summed, padded_size};
  const float scale = 1 / sqrtf(size);
  const Frames keys{head.key, offsets, count, size};
  keys.pack_as_columns(scale, key_columns);
  keys.pack_as_rows(key_rows);
  Frames{head.value, offsets, count, size}.pack_as_columns(1, value_columns);

  for (int64_t first = 0; first < count; first += kQueryBlock) {
    const int64_t height = min(kQueryBlock, count - first);
    const Frames queries{head.query, offsets + first, height, size};
    const Frames cotangents{head.cotangent, offsets + first, height, size};
    for (int64_t t = 0; t < height; t += kTileRows) {
      multiply_all(queries, t, key_columns, size, padded_count, {weights[t], stride});
      multiply_all(cotangents, t, value_columns, size, padded_count, {score_grads[t], stride});
      for (int64_t r = t; r < t + kTileRows; ++r) {
        softmax(weights[r], count, weights[r]);
        for (int64_t k = count; k < padded_count; ++k) weights[r][k] = 0;
        softmax_backward(weights[r], padded_count, score_grads[r]);
      }
      const Rows query_grads{block_rows, padded_size};
      multiply_all(score_grads, t, key_rows, count, padded_size, query_grads);
      for (int r = 0; r < min(kTileRows, height - t); ++r) {
        write(query_grads[r], scale, size, head.output + offsets[first + t + r]);
      }
    }
    const auto add_transposed = [&](const Rows& shares, const Frames& frames, const Rows& sums) {
      frames.pack_as_rows(block_rows);
      for (int64_t t = 0; t < count; t += kTileRows) {
        multiply_all<true>(Rows{shares.first, 1}, t, block_rows, height, padded_size,
                           {sums[t], padded_size}, stride);
      }
    };
    add_transposed(weights, cotangents, value_grads);
    add_transposed(score_grads, queries, key_grads);
  }
  for (int64_t t = 0; t < count; ++t) {
    write(key_grads[t], scale, size, head.key_grad + offsets[t]);
    write(value_grads[t], 1, size, head.value_grad + offsets[t]);
  }
  return true;
}

}  // namespace

bool attention_head(const AttentionHead& head) {
  return for_each_utterance(head, head.cotangent ? attend_backward : attend);
}

}  // namespace sonant::SONANT_INSTRUCTION_SET
