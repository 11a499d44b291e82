// The forward-backward recursion of CTC for one utterance.
//
// Position u holds two states: label u and the blank before it. Position U has only the closing
// blank. A vector covers a block of neighbouring positions. Emissions are e^(logit - top), since
// the softmax's total is common to all states of a frame and is needed only in the loss.
//
// The backward pass needs every frame's forward variables. To keep them in the cache, the forward
// pass saves a checkpoint for each chunk of frames, and the backward pass computes the chunk again.

#include <math.h>

#include "extended_float.h"
#include "kernels.h"
#include "softmax.h"

namespace sonant::SONANT_INSTRUCTION_SET {
namespace {

// What the cells of one chunk may take, chosen to fit in a second-level cache.
constexpr int64_t kChunkBytes = 256 * 1024;

// A value for each position, which also reads as zero at one position beyond either end.
class StateVector {
 public:
  static int64_t floats_for(int64_t num_blocks) { return 2 * (num_blocks + 2) * kLanes; }

  StateVector(float* memory, int64_t num_blocks)
      : mantissas_(memory + kLanes), exponents_(mantissas_ + (num_blocks + 2) * kLanes) {}

  Extended at(int64_t u) const { return {load(mantissas_ + u), load(exponents_ + u)}; }

  void set(int64_t u, Extended value) const {
    store(mantissas_ + u, value.mantissa);
    store(exponents_ + u, value.exponent);
  }

  void set_one(int64_t u) const { mantissas_[u] = 1, exponents_[u] = 0; }

 private:
  float* mantissas_;
  float* exponents_;
};

// The states of one frame. Each step updates it in place.
struct Column {
  StateVector blanks;
  StateVector labels;
};

// What is fixed about a block of positions.
struct Block {
  Ints classes;
  Ints has_label;
  Ints skips_in;   // Label u may follow label u - 1 with no blank between them.
  Ints skips_out;  // Label u + 1 may follow label u likewise.
};

// What the forward pass leaves for the backward pass, for one block of one frame.
struct Cell {
  Extended blank;
  Extended label;
  Extended emission;
};

// The blocks of a frame that a path can reach from the start and still leave for the end. Values
// just outside are stale, but each meets an exact zero from the other pass.
struct Band {
  int64_t first;
  int64_t last;
};

class Lattice {
 public:
  explicit Lattice(const CtcRow& row)
      : row_(row),
        num_blocks_(row.num_labels / kLanes + 1),
        column_floats_(2 * StateVector::floats_for(num_blocks_)),
        chunk_size_(chunk_frames()),
        num_chunks_((row.num_frames + chunk_size_ - 1) / chunk_size_),
        blocks_(num_blocks_),
        tops_(row.num_frames),
        columns_((row.gradient ? num_chunks_ + 2 : 1) * column_floats_),
        cells_((row.gradient ? chunk_size_ : 1) * num_blocks_) {}

  bool allocated() const { return blocks_ && tops_ && columns_ && cells_; }

  // Returns the loss, and leaves the softmax in the gradient.
  double forward() {
    describe_blocks();
    const Column alpha = starting_column(0, 0);
    double log_totals = 0;
    for (int64_t index = 0; index < num_chunks_; ++index) {
      const bool is_last = index + 1 == num_chunks_;
      if (row_.gradient && !is_last) {
        memcpy(columns_ + (index + 2) * column_floats_, columns_, column_floats_ * sizeof(float));
      }
      for (int64_t t = index * chunk_size_; t < chunk_end(index); ++t) {
        const auto [top, total] =
            softmax(logits(t), row_.num_classes, row_.gradient ? gradient(t) : nullptr);
        tops_[t] = top;
        log_totals += log(static_cast<double>(total));
        // Only the last chunk's cells are used as they stand. The others share one frame's space.
        step_forward(alpha, t, row_.gradient && is_last ? cells(t) : cells(0));
      }
    }
    const Extended end = alpha.blanks.at(row_.num_labels) + alpha.labels.at(row_.num_labels - 1);
    return log_totals - log(static_cast<double>(end.mantissa[0])) - end.exponent[0] * M_LN2;
  }

  // Subtracts the posterior occupancies from the softmax that `forward` left in the gradient.
  void backward() {
    const Column beta = starting_column(1, row_.num_labels);
    for (int64_t index = num_chunks_ - 1; index >= 0; --index) {
      const int64_t begin = index * chunk_size_, end = chunk_end(index);
      if (index + 1 < num_chunks_) {
        for (int64_t t = begin; t < end; ++t) step_forward(column(index + 2), t, cells(t));
      }
      for (int64_t t = end - 1; t >= begin; --t) subtract_occupancy(t, step_backward(beta, t));
    }
  }

 private:
  // At least the square root of the frames, which bounds the saved columns on very long rows.
  int64_t chunk_frames() const {
    const double cached = kChunkBytes / (num_blocks_ * sizeof(Cell));
    const double frames = row_.num_frames;
    return 1 + static_cast<int64_t>(fmin(frames, fmax(cached, sqrt(frames))));
  }

  int64_t chunk_end(int64_t index) const {
    return index + 1 < num_chunks_ ? (index + 1) * chunk_size_ : row_.num_frames;
  }

  const float* logits(int64_t t) const { return row_.logits + t * row_.num_classes; }
  float* gradient(int64_t t) const { return row_.gradient + t * row_.num_classes; }
  Cell* cells(int64_t t) const { return cells_ + t % chunk_size_ * num_blocks_; }
  Extended blank_emission(int64_t t) const {
    return extended_exp(splat(logits(t)[row_.blank]), tops_[t]);
  }

  // Column 0 is the forward pass's, 1 is the backward pass's, and the rest are saved ones.
  Column column(int64_t index) const {
    float* memory = columns_ + index * column_floats_;
    return {StateVector(memory, num_blocks_),
            StateVector(memory + column_floats_ / 2, num_blocks_)};
  }

  // Puts all the probability on the blank of one position.
  Column starting_column(int64_t index, int64_t position) const {
    const Column start = column(index);
    for (int64_t block = -1; block <= num_blocks_; ++block) {
      start.blanks.set(block * kLanes, extended_zero());
      start.labels.set(block * kLanes, extended_zero());
    }
    start.blanks.set_one(position);
    return start;
  }

  Band band(int64_t t) const {
    const int64_t lowest = row_.num_labels - row_.num_frames + t;
    return {(lowest > 0 ? lowest : 0) / kLanes,
            (t < row_.num_labels ? t : row_.num_labels) / kLanes};
  }

  void describe_blocks() {
    const auto skips_into = [this](int64_t u) {
      return u > 0 && u < row_.num_labels && row_.labels[u] != row_.labels[u - 1] ? -1 : 0;
    };
    for (int64_t index = 0; index < num_blocks_; ++index) {
      Block block{};
      for (int lane = 0; lane < kLanes; ++lane) {
        const int64_t u = index * kLanes + lane;
        if (u >= row_.num_labels) break;
        block.classes[lane] = row_.labels[u];
        block.has_label[lane] = -1;
        block.skips_in[lane] = skips_into(u);
        block.skips_out[lane] = skips_into(u + 1);
      }
      blocks_[index] = block;
    }
  }

  // Goes down the blocks, so that each reads the position below before that is overwritten.
  void step_forward(Column alpha, int64_t t, Cell* record) const {
    const float* frame = logits(t);
    const float top = tops_[t];
    const Extended emit_blank = blank_emission(t);
    const auto [first, last] = band(t);
    // A loop of its own, because short loops let the CPU overlap more of their iterations.
    for (int64_t index = last; index >= first; --index) {
      const Block& block = blocks_[index];
      record[index].emission =
          extended_exp(block.has_label ? gather(frame, block.classes) : splat(-kInfinity), top);
    }
    for (int64_t index = last; index >= first; --index) {
      Cell& cell = record[index];
      const int64_t u = index * kLanes;
      const Extended emit_label = cell.emission;
      const Extended old_blank = alpha.blanks.at(u);
      const Extended into_blank = old_blank + alpha.labels.at(u - 1);
      const Extended from_below = select(blocks_[index].skips_in, into_blank, old_blank);
      const Extended blank = normalised(into_blank * emit_blank);
      const Extended label = normalised((alpha.labels.at(u) + from_below) * emit_label);
      alpha.blanks.set(u, blank);
      alpha.labels.set(u, label);
      cell = {blank, label, emit_label};
    }
  }

  // Turns frame t's cells into the mass of all paths through them, and returns its top exponent.
  float step_backward(Column beta, int64_t t) const {
    Cell* record = cells(t);
    const Extended emit_blank = blank_emission(t);
    const auto [first, last] = band(t);
    Floats tops = splat(-kInfinity);
    for (int64_t index = first; index <= last; ++index) {
      Cell& cell = record[index];
      const int64_t u = index * kLanes;
      const Extended same_label = beta.labels.at(u);
      const Extended next_label =
          select(blocks_[index].skips_out, beta.labels.at(u + 1), extended_zero());
      const Extended after_blank = beta.blanks.at(u) + same_label;
      const Extended after_label = same_label + beta.blanks.at(u + 1) + next_label;
      beta.blanks.set(u, normalised(after_blank * emit_blank));
      beta.labels.set(u, normalised(after_label * cell.emission));
      cell.blank = cell.blank * after_blank;
      cell.label = cell.label * after_label;
      tops = max(tops, max(cell.blank.exponent, cell.label.exponent));
    }
    return max_of(tops);
  }

  // Divides by the frame's own total, which cancels the rounding that the two passes gathered.
  void subtract_occupancy(int64_t t, float top_exponent) const {
    const Cell* record = cells(t);
    const Floats top = splat(top_exponent);
    auto [first, last] = band(t);
    // Most of the band is usually too unlikely to show in a float.
    const auto is_significant = [&](const Cell& cell) {
      return any(max(cell.blank.exponent, cell.label.exponent) - top > -127);
    };
    while (first <= last && !is_significant(record[first])) ++first;
    while (first <= last && !is_significant(record[last])) --last;
    if (first > last) return;

    Floats blanks{}, labels{};
    for (int64_t index = first; index <= last; ++index) {
      blanks += scaled_below(record[index].blank, top);
      labels += scaled_below(record[index].label, top);
    }
    const float scale = 1 / sum_of(blanks + labels);
    float* frame = gradient(t);
    frame[row_.blank] -= sum_of(blanks) * scale;
    for (int64_t index = first; index <= last; ++index) {
      const Floats occupancy = scaled_below(record[index].label, top) * scale;
      const Ints& classes = blocks_[index].classes;
      for (int lane = 0; lane < kLanes; ++lane) frame[classes[lane]] -= occupancy[lane];
    }
  }

  const CtcRow row_;
  const int64_t num_blocks_;
  const int64_t column_floats_;
  const int64_t chunk_size_;
  const int64_t num_chunks_;
  Buffer<Block> blocks_;
  Buffer<float> tops_;
  Buffer<float> columns_;
  Buffer<Cell> cells_;
};

}  // namespace

bool ctc_row(const CtcRow& row) {
  Lattice lattice(row);
  if (!lattice.allocated()) return false;
  const float loss = static_cast<float>(lattice.forward());
  *row.loss = loss <= 0 ? 0 : loss;
  if (!row.gradient) return true;

  if (loss < kInfinity) {
    lattice.backward();
  } else {
    const float fill = loss == kInfinity ? 0 : loss;
    for (int64_t i = 0; i < row.num_frames * row.num_classes; ++i) row.gradient[i] = fill;
  }
  return true;
}

}  // namespace sonant::SONANT_INSTRUCTION_SET
