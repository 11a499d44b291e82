// One head of self-attention and its gradient, a few queries at a time, so that no [time, time]
// array is stored.

#include "attention.h"

namespace sonant::SONANT_INSTRUCTION_SET {
namespace {

// The gradient holds the weights of this many queries, to add up their shares in one product.
constexpr int64_t kQueryBlock = 8 * kTileRows;

void write(const float* from, float scale, int64_t size, float* to) {
  for (int64_t d = 0; d < size; ++d) to[d] = from[d] * scale;
}

bool attend(const AttentionHead& head, const int64_t* offsets, int64_t count) {
  const int64_t size = head.size, wide_size = whole_panels(size), wide_count = whole_panels(count);
  Buffer<float> keys(wide_count * size), values(count * wide_size);
  Buffer<float> scratch(kTileRows * (wide_count + wide_size));
  if (!keys || !values || !scratch) return false;
  const Rows weights{scratch, wide_count}, mixed{weights[kTileRows], wide_size};
  const Frames queries{head.query, offsets, count, size};
  Frames{head.key, offsets, count, size}.as_columns(1 / sqrtf(size), keys);
  Frames{head.value, offsets, count, size}.as_rows(values);

  for (int64_t t = 0; t < count; t += kTileRows) {
    multiply_all(queries, t, keys, size, wide_count, weights);
    for (int r = 0; r < kTileRows; ++r) softmax(weights[r], count, weights[r]);
    multiply_all(weights, 0, values, count, wide_size, mixed);
    for (int r = 0; r < smaller(kTileRows, count - t); ++r) {
      write(mixed[r], 1, size, head.output + offsets[t + r]);
    }
  }
  return true;
}

// From the gradient of a query's weights to that of its scores, in place.
void through_softmax(const float* weights, int64_t count, float* gradient) {
  Floats sums{};
  for (int64_t k = 0; k < count; k += kLanes) sums += load(weights + k) * load(gradient + k);
  const float mean = sum_of(sums);
  for (int64_t k = 0; k < count; k += kLanes) {
    store(gradient + k, load(weights + k) * (load(gradient + k) - mean));
  }
}

// The weights are computed again, which costs less than reading them back from memory would.
bool pull_back(const AttentionHead& head, const int64_t* offsets, int64_t count) {
  const int64_t size = head.size, wide_size = whole_panels(size), wide_count = whole_panels(count);
  // A tile of keys may reach past the last.
  const int64_t stride = wide_count + kPanelWidth, summed = (count + kTileRows) * wide_size;
  Buffer<float> key_columns(wide_count * size), value_columns(wide_count * size);
  Buffer<float> key_rows(count * wide_size), block_rows(kQueryBlock * wide_size);
  Buffer<float> scratch(2 * kQueryBlock * stride + 2 * summed);
  if (!key_columns || !value_columns || !key_rows || !block_rows || !scratch) return false;
  memset(scratch, 0, (2 * kQueryBlock * stride + 2 * summed) * sizeof(float));
  const Rows weights{scratch, stride}, of_scores{weights[kQueryBlock], stride};
  const Rows of_keys{of_scores[kQueryBlock], wide_size}, of_values{of_keys[0] + summed, wide_size};
  const float scale = 1 / sqrtf(size);
  const Frames keys{head.key, offsets, count, size};
  keys.as_columns(scale, key_columns);
  keys.as_rows(key_rows);
  Frames{head.value, offsets, count, size}.as_columns(1, value_columns);

  for (int64_t first = 0; first < count; first += kQueryBlock) {
    const int64_t height = smaller(kQueryBlock, count - first);
    const Frames queries{head.query, offsets + first, height, size};
    const Frames cotangents{head.cotangent, offsets + first, height, size};
    for (int64_t t = 0; t < height; t += kTileRows) {
      multiply_all(queries, t, key_columns, size, wide_count, {weights[t], stride});
      multiply_all(cotangents, t, value_columns, size, wide_count, {of_scores[t], stride});
      for (int64_t r = t; r < t + kTileRows; ++r) {
        softmax(weights[r], count, weights[r]);
        for (int64_t k = count; k < wide_count; ++k) weights[r][k] = 0;
        through_softmax(weights[r], wide_count, of_scores[r]);
      }
      const Rows of_queries{block_rows, wide_size};
      multiply_all(of_scores, t, key_rows, count, wide_size, of_queries);
      for (int r = 0; r < smaller(kTileRows, height - t); ++r) {
        write(of_queries[r], scale, size, head.output + offsets[first + t + r]);
      }
    }
    const auto add_transposed = [&](const Rows& shares, const Frames& frames, const Rows& sums) {
      frames.as_rows(block_rows);
      for (int64_t t = 0; t < count; t += kTileRows) {
        multiply_all<true>(Rows{shares.first, 1}, t, block_rows, height, wide_size,
                           {sums[t], wide_size}, stride);
      }
    };
    add_transposed(weights, cotangents, of_values);
    add_transposed(of_scores, queries, of_keys);
  }
  for (int64_t t = 0; t < count; ++t) {
    write(of_keys[t], scale, size, head.of_key + offsets[t]);
    write(of_values[t], 1, size, head.of_value + offsets[t]);
  }
  return true;
}

}  // namespace

bool attention_head(const AttentionHead& head) {
  return for_each_utterance(head, head.cotangent ? pull_back : attend);
}

}  // namespace sonant::SONANT_INSTRUCTION_SET
