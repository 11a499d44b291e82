// Finding the utterances of a row, for attention.
#pragma once

#include <string.h>

#include "buffer.h"
#include "work.h"

namespace sonant {
namespace {

// Clears the padding, and calls `attend(head, offsets, count)` with where each utterance's frames
// are.
template <typename Attend>
bool for_each_utterance(const AttentionHead& head, Attend attend) {
  Buffer<int64_t> offsets(head.num_frames);
  if (!offsets) return false;
  int64_t count = 0;
  int32_t segment = 0;
  for (int64_t t = 0; t < head.num_frames; ++t) {
    if (!head.segments[t]) {
      float* const results[] = {head.output, head.of_key, head.of_value};
      for (float* result : results) {
        if (result) memset(result + t * head.stride, 0, head.size * sizeof(float));
      }
      continue;
    }
    if (head.segments[t] != segment) {
      if (count > 0 && !attend(head, offsets, count)) return false;
      count = 0;
      segment = head.segments[t];
    }
    offsets[count++] = t * head.stride;
  }
  return count == 0 || attend(head, offsets, count);
}

}  // namespace
}  // namespace sonant
