// The attention of a decoder's step. It has few queries, so its cost is that of reading the keys
// and values: those of the memory are packed to be read in order, and may be int8.

#include <math.h>

#include "microkernel.h"
#include "softmax.h"

namespace sonant::SONANT_INSTRUCTION_SET {
namespace {

int64_t whole_strips(int64_t count) {
  return (count + kStripColumns - 1) / kStripColumns * kStripColumns;
}

Floats widen(const float* from) { return load(from); }

Floats widen(const int8_t* from) {
#if defined(__AVX512F__)
  const auto levels = _mm512_maskz_cvtepi8_epi32(0xffff, _mm_loadu_si128((const __m128i*)from));
#elif defined(__AVX2__)
  const auto levels = _mm256_cvtepi8_epi32(_mm_loadl_epi64((const __m128i*)from));
#else
  const Ints levels{from[0], from[1], from[2], from[3]};
#endif
  return __builtin_convertvector((Ints)levels, Floats);
}

// outputs = inputs x matrix, for `count` rows. Each output is summed in the order of the depth, so
// it does not depend on the rows beside it.
template <typename T, int kRows = kTileRows>
void multiply_strips(const float* const* inputs, int64_t count, const T* matrix, int64_t depth,
                     int64_t num_columns, float* const* outputs) {
  if constexpr (kRows > 1) {
    if (count < kRows) {
      return multiply_strips<T, kRows - 1>(inputs, count, matrix, depth, num_columns, outputs);
    }
  }
  // One row needs more sums than a tile has in a row, or each would wait for the one before.
  constexpr int kVectors = kRows == 1 ? (kLanes == 16 ? 4 : 8) : kTileVectors;
  for (int64_t column = 0; column < num_columns; column += kVectors * kLanes) {
    const T* line =
        matrix + column / kStripColumns * depth * kStripColumns + column % kStripColumns;
    Floats sums[kRows][kVectors] = {};
    for (int64_t k = 0; k < depth; ++k, line += kStripColumns) {
      for (size_t byte = 0; byte < kStripColumns * sizeof(T); byte += 64) {
        __builtin_prefetch(reinterpret_cast<const char*>(line) + 4096 + byte);
      }
      Floats entries[kVectors];
#pragma GCC unroll 8
      for (int v = 0; v < kVectors; ++v) entries[v] = widen(line + v * kLanes);
#pragma GCC unroll 6
      for (int r = 0; r < kRows; ++r) {
#pragma GCC unroll 8
        for (int v = 0; v < kVectors; ++v) sums[r][v] += inputs[r][k] * entries[v];
      }
    }
#pragma GCC unroll 6
    for (int r = 0; r < kRows; ++r) {
#pragma GCC unroll 8
      for (int v = 0; v < kVectors; ++v) store(outputs[r] + column + v * kLanes, sums[r][v]);
    }
  }
}

// The middle of each channel's range, and the step that spreads that range over the levels of int8.
// A value that is not finite makes its channel's step NaN.
void find_ranges(const MemoryToPack& memory, const float* frames, float* __restrict middles,
                 float* __restrict steps, float* __restrict poison) {
  const MemoryHead& head = memory.packed;
  for (int64_t d = 0; d < head.size; ++d) middles[d] = kInfinity, steps[d] = -kInfinity;
  memset(poison, 0, head.size * sizeof(float));
  for (int64_t t = 0; t < head.num_frames; ++t) {
    const float* __restrict frame = frames + t * memory.stride;
    if (!head.segments[t]) continue;
    if (t + 8 < head.num_frames) prefetch(frame + 8 * memory.stride, head.size);
    for (int64_t d = 0; d < head.size; ++d) {
      middles[d] = frame[d] < middles[d] ? frame[d] : middles[d];
      steps[d] = frame[d] > steps[d] ? frame[d] : steps[d];
      poison[d] += frame[d] * 0;
    }
  }
  for (int64_t d = 0; d < head.size; ++d) {
    const bool is_empty = middles[d] > steps[d];
    const float least = is_empty ? 0 : middles[d], most = is_empty ? 0 : steps[d];
    middles[d] = (least + most) / 2, steps[d] = (most - least) / 254 + 1e-30f + poison[d];
  }
}

// A key's middle adds the same to all of a query's scores, so it need not be kept.
template <typename T>
bool pack(const MemoryToPack& memory) {
  const MemoryHead& head = memory.packed;
  const int64_t size = head.size, width = whole_strips(size),
                frames = whole_strips(head.num_frames);
  Buffer<float> scratch(3 * size);
  Buffer<T> levels(width);
  if (!scratch || !levels) return false;
  float *const key_middles = scratch, *const inverse = scratch + size;
  float *const key_steps = head.affine, *const steps = key_steps + size,
               *const middles = steps + size;
  if constexpr (sizeof(T) == 1) {
    find_ranges(memory, memory.key, key_middles, key_steps, scratch + 2 * size);
    find_ranges(memory, memory.value, middles, steps, scratch + 2 * size);
  } else {
    for (int64_t d = 0; d < size; ++d) key_steps[d] = steps[d] = 1, key_middles[d] = middles[d] = 0;
  }
  memset(levels, 0, width * sizeof(T));
  const auto for_each_frame = [&](const float* values, const float* middle, const float* step,
                                  auto write) {
    for (int64_t d = 0; d < size; ++d) inverse[d] = 1 / step[d];
    for (int64_t t = 0; t < head.num_frames; ++t) {
      if (!head.segments[t]) continue;
      const float* __restrict frame = values + t * memory.stride;
      T* __restrict to = levels;
      for (int64_t d = 0; d < size; ++d) {
        float level = (frame[d] - middle[d]) * inverse[d];
        if constexpr (sizeof(T) == 1) {
          level = level > -127 ? (level < 127 ? level : 127) : -127;  // NaN too.
          to[d] = static_cast<int32_t>(level + 127.5f) - 127;
        } else {
          to[d] = level;
        }
      }
      write(t);
    }
  };
  T *const keys = static_cast<T*>(head.entries), *const values = keys + frames * width;
  memset(keys, 0, 2 * frames * width * sizeof(T));
  for_each_frame(memory.key, key_middles, key_steps, [&](int64_t t) {
    T* __restrict column = keys + t / kStripColumns * size * kStripColumns + t % kStripColumns;
    const T* __restrict from = levels;
    for (int64_t d = 0; d < size; ++d) column[d * kStripColumns] = from[d];
  });
  for_each_frame(memory.value, middles, steps, [&](int64_t t) {
    for (int64_t d = 0; d < width; d += kStripColumns) {
      memcpy(values + d * head.num_frames + t * kStripColumns, levels + d,
             kStripColumns * sizeof(T));
    }
  });
  return true;
}

template <typename T>
bool attend_to_memory(const CrossAttentionHead& head) {
  const MemoryHead& memory = head.memory;
  const int64_t size = memory.size, count = memory.num_frames;
  const int64_t width = whole_strips(size), frames = whole_strips(count);
  Buffer<float> scratch(kTileRows * (width + frames));
  if (!scratch) return false;
  const T* const keys = static_cast<const T*>(memory.entries);
  const float *const key_steps = memory.affine, *const steps = key_steps + size;
  int64_t num_valid = 0;
  for (int64_t t = 0; t < count; ++t) num_valid += memory.segments[t] != 0;

  float *vectors[kTileRows], *scores[kTileRows], *weights[kTileRows], *outputs[kTileRows];
  for (int64_t q = 0; q < head.num_queries;) {
    int64_t rows = 0;
    for (; q < head.num_queries && rows < kTileRows; ++q) {
      weights[rows] = head.weights + q * count, outputs[rows] = head.output + q * head.stride;
      if (!head.valid[q] || !num_valid) {
        memset(weights[rows], 0, count * sizeof(float));
        memset(outputs[rows], 0, size * sizeof(float));
        continue;
      }
      vectors[rows] = scratch + rows * (width + frames), scores[rows] = vectors[rows] + width;
      const float *const query = head.query + q * head.stride, scale = 1 / sqrtf(size);
      for (int64_t d = 0; d < size; ++d) vectors[rows][d] = query[d] * key_steps[d] * scale;
      ++rows;
    }
    if (!rows) break;
    multiply_strips(vectors, rows, keys, size, frames, scores);
    for (int64_t r = 0; r < rows; ++r) {
      for (int64_t t = 0; t < count && num_valid < count; ++t) {
        if (!memory.segments[t]) scores[r][t] = -kInfinity;
      }
      softmax(scores[r], count, weights[r]);
    }
    multiply_strips(weights, rows, keys + frames * width, count, width, vectors);
    for (int64_t r = 0; r < rows; ++r) {
      for (int64_t d = 0; d < size; ++d) outputs[r][d] = vectors[r][d] * steps[d] + steps[size + d];
    }
  }
  return true;
}

float dot(const float* a, const float* b, int64_t size) {
  Floats sums{};
  int64_t d = 0;
  for (; d + kLanes <= size; d += kLanes) sums += load(a + d) * load(b + d);
  float sum = sum_of(sums);
  for (; d < size; ++d) sum += a[d] * b[d];
  return sum;
}

void add_scaled(const float* from, float scale, int64_t size, float* to) {
  int64_t d = 0;
  for (; d + kLanes <= size; d += kLanes) store(to + d, load(to + d) + load(from + d) * scale);
  for (; d < size; ++d) to[d] += from[d] * scale;
}

}  // namespace

bool pack_memory(const MemoryToPack& memory) {
  return memory.packed.is_int8 ? pack<int8_t>(memory) : pack<float>(memory);
}

bool cross_attention_head(const CrossAttentionHead& head) {
  return head.memory.is_int8 ? attend_to_memory<int8_t>(head) : attend_to_memory<float>(head);
}

bool cached_attention_row(const CachedAttentionRow& row) {
  const int64_t size = row.size, width = row.heads * size;
  Buffer<float> scores(row.heads * row.capacity);
  if (!scores) return false;
  const auto key_at = [&](int64_t t) {
    const int64_t origin = t < row.length ? row.origins[t] : row.row;
    return row.cache + t * row.position_stride + 2 * origin * width;
  };
  for (int64_t frame = 0, count = row.length; frame < row.num_frames; ++frame) {
    const float* const query = row.query + frame * width;
    float* const output = row.output + frame * width;
    const bool overflows = row.valid[frame] && ++count > row.capacity;
    for (int64_t d = 0; d < width; ++d) output[d] = overflows ? __builtin_nanf("") : 0;
    if (!row.valid[frame] || overflows) continue;
    memcpy(key_at(count - 1), row.key + frame * width, width * sizeof(float));
    memcpy(key_at(count - 1) + width, row.value + frame * width, width * sizeof(float));
    const float scale = 1 / sqrtf(size);
    for (int64_t t = 0; t < count; ++t) {
      const float *const key = key_at(t), *const next = key_at(min(t + 1, count - 1));
      for (int64_t h = 0; h < row.heads; ++h) {
        prefetch(next + h * size, size), prefetch(next + width + h * size, size);
        scores[h * count + t] = dot(query + h * size, key + h * size, size) * scale;
      }
    }
    for (int64_t h = 0; h < row.heads; ++h) softmax(scores + h * count, count, scores + h * count);
    for (int64_t t = 0; t < count; ++t) {
      const float* const value = key_at(t) + width;
      for (int64_t h = 0; h < row.heads; ++h) {
        add_scaled(value + h * size, scores[h * count + t], size, output + h * size);
      }
    }
  }
  return true;
}

}  // namespace sonant::SONANT_INSTRUCTION_SET
