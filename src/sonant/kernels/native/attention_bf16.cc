// One head of self-attention in bfloat16, a tile of queries at a time: on AVX-512's dot products,
// or on Intel's AMX tile registers.

#include "activations.h"
#include "attention.h"
#include "quantize.h"

#if defined(__AMX_BF16__)
#include "amx.h"
#endif

namespace sonant::SONANT_INSTRUCTION_SET {
namespace {

constexpr int64_t kChunk = 2 * kChunkWords;

// `multiply_tile` gives `kQueries` rows of sums. Its inputs lie in groups of `kRowsTogether` rows.
#if defined(__AMX_BF16__)
constexpr int64_t kQueries = 2 * kAmxRows, kRowsTogether = kAmxRows;

void multiply_tile(const Word* inputs, const Word* packed, int64_t words, int64_t num_columns,
                   float* sums, int64_t stride) {
  for (int64_t column = 0; column < num_columns; column += kChunk) {
    const Word* const panel = packed + column * words;
    amx_multiply<false>(inputs, inputs + kAmxRows * words, panel, panel + kPanelWidth * words,
                        words, reinterpret_cast<Word*>(sums + column), stride, [] {});
  }
}
#else
constexpr int64_t kQueries = kTileRows, kRowsTogether = 1;

void multiply_tile(const Word* inputs, const Word* packed, int64_t words, int64_t num_columns,
                   float* sums, int64_t stride) {
  Tile tile{{}, {}, words, false, packed};
  for (int64_t column = 0; column < num_columns; column += kTileColumns) {
    for (int r = 0; r < kTileRows; ++r) {
      tile.inputs[r] = inputs + r * words;
      tile.outputs[r] = reinterpret_cast<Word*>(sums + r * stride + column);
    }
    multiply<BFloat16>(tile, Strip(packed, words, 0, column), num_columns - column);
  }
}
#endif
constexpr int64_t kChunkStride = kRowsTogether * kChunkWords;

// Two bfloat16 in each word.
Bits pair_of(Floats low, Floats high) {
  return rounded_bfloat16(low) | rounded_bfloat16(high) << 16;
}

// Writes exp(scale * (score - the largest)) as a row of inputs, and gives the sum of what it wrote.
float exponentiate(const float* scores, int64_t count, float scale, Word* words) {
  Floats tops = load(scores);
  for (int64_t k = kLanes; k < count; k += kLanes) tops = max(tops, load(scores + k));
  const float top = max_of(tops), log2_scale = scale * 1.44269504f;
  const auto weight = [&](int64_t k) {
    constexpr float kPower[] = {9.57011335e-3f, 5.59179407e-2f, 0.240247453f, 0.693121805f, 1};
    const Floats exponent = max(splat(-126), (load(scores + k) - top) * log2_scale);
    const Floats whole = (exponent - kTwoTo23) + kTwoTo23;
    return _mm512_maskz_scalef_ps(0xffff, polynomial(kPower, exponent - whole), whole);
  };
  Floats total{};
  for (int64_t k = 0; k < count; k += kChunk, words += kChunkStride) {
    // Cutting the digits off biases the weights and their sum alike.
    const Bits low = (Bits)weight(k) & 0xffff0000, high = (Bits)weight(k + kLanes) & 0xffff0000;
    total += (Floats)low + (Floats)high;
    store(words, low >> 16 | high);
  }
  return sum_of(total);
}

bool attend(const AttentionHead& head, const int64_t* offsets, int64_t count) {
  const int64_t size = head.size, padded_size = (size + kChunk - 1) / kChunk * kChunk;
  const int64_t padded_count = (count + kChunk - 1) / kChunk * kChunk;
  const int64_t size_words = padded_size / 2, count_words = padded_count / 2;
  const int64_t score_stride = padded_count + kLanes;  // Not a power of two, for the cache's sake.
  Buffer<Word> keys(padded_count * size_words), values(padded_size * count_words), key(size_words);
  Buffer<Word> queries(kQueries * size_words), weights(kQueries * count_words);
  const int64_t distance_stride = score_stride + 2 * kChunk;
  Buffer<float> scores(kQueries * (score_stride + distance_stride + padded_size)), biased(size);
  if (!keys || !values || !key || !queries || !weights || !scores || !biased) return false;
  float* const by_distance = scores + kQueries * score_stride;
  float* const mixed = by_distance + kQueries * distance_stride;

  // A head's frames lie too far apart for the processor to fetch them ahead by itself.
  const auto fetch = [&](const float* frames, int64_t t) {
    if (t < count) prefetch(frames + offsets[t], size);
  };
  for (int64_t t = 0; t < padded_count; ++t) {
    fetch(head.key, t + 4), fetch(head.value, t);
    to_bfloat16(head.key + offsets[min(t, count - 1)], size, key, kChunkWords);
    Word* const column = keys + t / kPanelWidth * size_words * kPanelWidth + t % kPanelWidth;
    for (int64_t word = 0; word < size_words; ++word) column[word * kPanelWidth] = key[word];
  }
  const auto value_at = [&](int64_t t, int64_t d) -> Floats {
    if (t >= count || d >= size) return Floats{};
    return _mm512_maskz_loadu_ps((1 << min(kLanes, size - d)) - 1, head.value + offsets[t] + d);
  };
  for (int64_t t = 0; t < kQueries; ++t) fetch(head.query, t);
  for (int64_t word = 0; word < count_words; ++word) {
    const int64_t t = word + word / kChunkWords * kChunkWords;
    for (int64_t d = 0; d < padded_size; d += kPanelWidth) {
      store(values + d * count_words + word * kPanelWidth,
            pair_of(value_at(t, d), value_at(t + kChunkWords, d)));
    }
  }

#if defined(__AMX_BF16__)
  const AmxRegisters registers;
#endif
  const auto row_of = [](Word* inputs, int64_t words, int64_t row) {
    return inputs + row / kRowsTogether * kRowsTogether * words + row % kRowsTogether * kChunkWords;
  };
  const auto score = [&](int64_t first, const float* bias, const Word* packed, int64_t columns,
                         float* sums, int64_t stride) {
    for (int64_t r = 0; r < kQueries; ++r) {
      const float* query = head.query + offsets[min(first + r, count - 1)];
      if (bias) add(query, bias, size, biased), query = biased;
      to_bfloat16(query, size, row_of(queries, size_words, r), kChunkStride);
    }
    multiply_tile(queries, packed, size_words, columns, sums, stride);
  };
  const RelativeTerms& terms = head.relative;
  for (int64_t first = 0; first < count; first += kQueries) {
    score(first, terms.content_bias, keys, padded_count, scores, score_stride);
    if (terms.keys) {
      const Distances distances(terms, first, kQueries, round_up_to_panels(count));
      score(first, terms.position_bias, terms.keys + distances.column * size_words,
            distances.num_columns, by_distance, distance_stride);
      for (int64_t r = 0; r < kQueries; ++r) {
        distances.shift_and_add(by_distance + r * distance_stride, first + r, 1, count,
                                scores + r * score_stride);
      }
    }
    float totals[kQueries];
    for (int64_t r = 0; r < kQueries; ++r) {
      fetch(head.query, first + kQueries + r), fetch(head.output, first + r);
      float* const row = scores + r * score_stride;
      for (int64_t t = count; t < padded_count; ++t) row[t] = -kInfinity;
      totals[r] = exponentiate(row, padded_count, 1 / sqrtf(size), row_of(weights, count_words, r));
    }
    multiply_tile(weights, values, count_words, padded_size, mixed, padded_size);
    for (int64_t r = 0; r < min(kQueries, count - first); ++r) {
      const float scale = 1 / totals[r];
      for (int64_t d = 0; d < size; d += kLanes) {
        _mm512_mask_storeu_ps(head.output + offsets[first + r] + d,
                              (1 << min(kLanes, size - d)) - 1,
                              load(mixed + r * padded_size + d) * scale);
      }
    }
  }
  return true;
}

}  // namespace

bool attention_head(const AttentionHead& head) {
  return head.allow_bfloat16 ? for_each_utterance(head, attend) : avx512::attention_head(head);
}

}  // namespace sonant::SONANT_INSTRUCTION_SET
