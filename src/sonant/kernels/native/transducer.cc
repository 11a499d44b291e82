// The two halves of a transducer's loss: a softmax for each node of the lattice, and the sum over
// its paths.

#include <math.h>

#include "kernels.h"
#include "softmax.h"

namespace sonant::SONANT_INSTRUCTION_SET {
namespace {

// Values on the anti-diagonals t + u = n of a lattice, whose nodes do not depend on each other.
// Each has a vector of zeros at either end, so that its neighbours can be read shifted.
class Diagonals {
 public:
  Diagonals(int64_t count, int64_t width)
      : stride_(width + 2 * kLanes), size_(count * stride_), values_(2 * size_) {
    for (int64_t at = 0; values_ && at < size_; at += kLanes) put_at(at, extended_zero());
  }
  explicit operator bool() const { return values_; }

  Extended get(int64_t n, int64_t u) const {
    return {load(values_ + place(n, u)), load(values_ + size_ + place(n, u))};
  }
  void put(int64_t n, int64_t u, Extended value) { put_at(place(n, u), value); }
  float& mantissa(int64_t n, int64_t u) { return values_[place(n, u)]; }
  float& exponent(int64_t n, int64_t u) { return values_[size_ + place(n, u)]; }

 private:
  int64_t place(int64_t n, int64_t u) const { return n * stride_ + kLanes + u; }
  void put_at(int64_t at, Extended value) {
    store(values_ + at, value.mantissa);
    store(values_ + size_ + at, value.exponent);
  }

  int64_t stride_, size_;
  Buffer<float> values_;
};

// Only a blank may end a path, and only after the last label.
bool has_arc(const LatticeRow& row, Arc arc, int64_t t, int64_t u) {
  const int64_t next = t + arc.frames;
  if (arc.labels) return u < row.num_labels && next < row.num_frames;
  return next < row.num_frames || (next == row.num_frames && u == row.num_labels);
}

// Calls `visit(a, n, u, index)` for each arc a that leaves a node. `index` is into `log_probs`.
template <typename Visit>
void for_each_arc(const LatticeRow& row, const Visit& visit) {
  for (int64_t t = 0; t < row.num_frames; ++t) {
    for (int64_t u = 0; u <= row.num_labels; ++u) {
      for (int64_t a = 0; a < row.num_arcs; ++a) {
        if (!has_arc(row, row.arcs[a], t, u)) continue;
        visit(a, t + u, u, t * row.frame_stride + u * row.num_arcs + a);
      }
    }
  }
}

}  // namespace

void picked_softmax(const PickedSoftmax& rows) {
  const int64_t size = rows.num_classes;
  for (int64_t row = rows.first; row < rows.stop; ++row) {
    const float* const logits = rows.logits + row * size;
    const int32_t* const picks = rows.picks + 2 * row;
    const bool is_valid = picks[0] >= 0 && picks[0] < size && picks[1] >= 0 && picks[1] < size;
    if (!rows.cotangent) {
      const auto [top, total] = is_valid ? softmax(logits, size, nullptr) : Normaliser{0, 1};
      const float log_total = logf(total);
      for (int i = 0; i < 2; ++i) {
        rows.output[2 * row + i] = is_valid ? logits[picks[i]] - top - log_total : 0;
      }
      continue;
    }
    const float* const cotangent = rows.cotangent + 2 * row;
    float* const gradient = rows.output + row * size;
    if (!is_valid || (cotangent[0] == 0 && cotangent[1] == 0)) {
      memset(gradient, 0, size * sizeof(float));
      continue;
    }
    softmax(logits, size, gradient, -(cotangent[0] + cotangent[1]));
    for (int i = 0; i < 2; ++i) gradient[picks[i]] += cotangent[i];
  }
}

bool lattice_row(const LatticeRow& row) {
  const int64_t last = row.num_frames + row.num_labels, count = last + 1;
  const int64_t width = (row.num_labels / kLanes + 1) * kLanes;
  // The diagonals of arc a start at a * count.
  Diagonals arcs(row.num_arcs * count, width), alphas(count, width);
  Diagonals betas(row.posteriors ? count : 0, width);
  if (!arcs || !alphas || !betas) return false;

  bool has_nan = false;
  for_each_arc(row, [&](int64_t a, int64_t n, int64_t u, int64_t index) {
    has_nan |= row.log_probs[index] != row.log_probs[index];
    arcs.exponent(a * count + n, u) = row.log_probs[index];
  });
  // Lanes outside these bounds have no node, and stay zero.
  const auto first_of = [&](int64_t n) {
    return n > row.num_frames ? (n - row.num_frames) / kLanes * kLanes : 0;
  };
  const auto stop_of = [&](int64_t n) { return n < width ? n + 1 : width; };

  alphas.exponent(0, 0) = 0;
  for (int64_t n = 0; n <= last; ++n) {
    for (int64_t u = first_of(n); u < stop_of(n); u += kLanes) {
      Extended sum = alphas.get(n, u);
      for (int64_t a = 0; a < row.num_arcs; ++a) {
        arcs.put(a * count + n, u, extended_exp(arcs.get(a * count + n, u).exponent, 0));
        const int64_t from = n - row.arcs[a].frames - row.arcs[a].labels;
        const int64_t before = u - row.arcs[a].labels;
        if (from >= 0) sum = sum + alphas.get(from, before) * arcs.get(a * count + from, before);
      }
      alphas.put(n, u, normalised(sum));
    }
  }
  const float mantissa = alphas.mantissa(last, row.num_labels);
  const float exponent = alphas.exponent(last, row.num_labels);
  *row.loss = has_nan ? __builtin_nanf("") : 0 - (log(double{mantissa}) + exponent * M_LN2);
  if (!row.posteriors || exponent == -kInfinity || has_nan) return true;

  // Each arc's probability is replaced by its posterior, once its diagonal has been passed.
  betas.exponent(last, row.num_labels) = 0;
  for (int64_t n = last - 1; n >= 0; --n) {
    for (int64_t u = first_of(n); u < stop_of(n); u += kLanes) {
      Extended sum = extended_zero();
      for (int64_t a = 0; a < row.num_arcs; ++a) {
        const int64_t to = n + row.arcs[a].frames + row.arcs[a].labels;
        if (to > last) continue;
        const Extended onward = arcs.get(a * count + n, u) * betas.get(to, u + row.arcs[a].labels);
        sum = sum + onward;
        const Extended through = alphas.get(n, u) * onward;
        // The mantissa is below 8, so the exponent of a posterior exceeds the total's by at most 1.
        const Floats excess = -max(exponent + 2 - through.exponent, Floats{});
        const Floats posterior = through.mantissa * power_of_two(excess) * (4 / mantissa);
        arcs.put(a * count + n, u, {posterior, Floats{}});
      }
      betas.put(n, u, normalised(sum));
    }
  }
  for_each_arc(row, [&](int64_t a, int64_t n, int64_t u, int64_t index) {
    row.posteriors[index] = arcs.mantissa(a * count + n, u);
  });
  return true;
}

}  // namespace sonant::SONANT_INSTRUCTION_SET
