// The epilogue of a matmul: scale, bias and activation, applied while the sums are in the L1 cache.
#pragma once

#include "activations.h"
#include "microkernel.h"

namespace sonant {
namespace {

inline float* output_of(const MatmulBlock& block, int64_t row) {
  return block.output + block.rows[row] * block.output_stride;
}

// What turns one vector of a row's sums into outputs. The sums of int8 are integers.
template <bool kInt8>
struct ColumnTerms {
  Floats scales, bias;
  Bits offsets{};

  ColumnTerms(const MatmulBlock& block, int64_t column)
      : scales(load(block.scales + column)), bias(load(block.bias + column)) {
    if constexpr (kInt8) offsets = load(block.column_sums + column) * Int8::kZeroPoint;
  }

  Floats operator()(Bits sums, float row_scale) const {
    if constexpr (!kInt8) return (Floats)sums * scales + bias;
    return __builtin_convertvector((Ints)(sums - offsets), Floats) * row_scale * scales + bias;
  }
};

// Finishes `count` outputs of one row, which hold its sums.
template <bool kInt8>
inline void epilogue(const MatmulBlock& block, int64_t row, int64_t column, int64_t count) {
  float* const output = output_of(block, row);
  const float row_scale = kInt8 ? block.row_scales[row] : 1;
  with_activation(block.activation, [&](auto activate) {
    for (int64_t c = column; c < column + count; c += kLanes) {
      store(output + c, activate(ColumnTerms<kInt8>(block, c)((Bits)load(output + c), row_scale)));
    }
  });
}

}  // namespace
}  // namespace sonant
