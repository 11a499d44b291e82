// Rounding an operand of a training matmul to bfloat16, in the layout that `matmul` reads.

#include "microkernel.h"
#include "quantize.h"

namespace sonant::SONANT_INSTRUCTION_SET {
namespace {

static_assert(kLanes == kChunkWords && kLanes == kPanelWidth, "a chunk of a panel is 16 vectors");

// Interleaving the two halves four times moves each word to its mirrored place.
inline void transpose(Bits (&words)[kLanes]) {
  const Ints low{0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23};
#pragma GCC unroll 4
  for (int round = 0; round < 4; ++round) {
    Bits mixed[kLanes];
#pragma GCC unroll 16
    for (int i = 0; i < kLanes; ++i) {
      mixed[i] = (Bits)_mm512_permutex2var_epi32((__m512i)words[i / 2], (__m512i)(low + i % 2 * 8),
                                                 (__m512i)words[i / 2 + 8]);
    }
    memcpy(words, mixed, sizeof mixed);
  }
}

// Up to a vector of floats, and then zeros.
inline Floats load_some(const float* from, int64_t count) {
  return _mm512_maskz_loadu_ps(count >= kLanes ? 0xffff : count > 0 ? (1 << count) - 1 : 0, from);
}

inline Bits paired(Floats low, Floats high) {
  return rounded_bfloat16(low) | rounded_bfloat16(high) << 16;
}

}  // namespace

void round_operand(const RoundedOperand& operand) {
  const DenseOperand& matrix = operand.matrix;
  const auto row_of = [&](int64_t row) {
    return matrix.values + (matrix.rows ? matrix.rows[row] : row) * matrix.stride;
  };
  const bool lines_are_rows = operand.is_left != matrix.transposed;
#if defined(__AMX_INT8__)
  const bool by_line = false;
#else
  const bool by_line = operand.is_left;
#endif
  for (int64_t k = 0; k < operand.depth; k += 2 * kChunkWords) {
    for (int64_t first = operand.first; first < operand.stop; first += kLanes) {
      const int64_t count = operand.stop - first;
      Bits words[kLanes];
      Floats sum{};
      for (int i = 0; i < kLanes; ++i) {
        Floats halves[2] = {};
        for (int half = 0; half < 2; ++half) {
          const int64_t at = k + half * kChunkWords;
          if (lines_are_rows ? i < count : at + i < operand.depth) {
            halves[half] = lines_are_rows ? load_some(row_of(first + i) + at, operand.depth - at)
                                          : load_some(row_of(at + i) + first, count);
          }
        }
        words[i] = paired(halves[0], halves[1]);
        sum += halves[0] + halves[1];
      }
      if (operand.sums) store(operand.sums + first, load(operand.sums + first) + sum);
      if (matrix.transposed) transpose(words);
      Word* const to = operand.packed + first * operand.words + k / 2 * (by_line ? 1 : kLanes);
      for (int i = 0; i < kLanes; ++i) store(to + i * (by_line ? operand.words : kLanes), words[i]);
    }
  }
}

}  // namespace sonant::SONANT_INSTRUCTION_SET
