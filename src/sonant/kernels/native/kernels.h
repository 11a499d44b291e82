// The kernels and their arguments. Each runs on one thread, and is compiled once for every
// instruction set. A file named `*_ffi.cc` checks a call from XLA and shares it between threads.
#pragma once

#include <stdint.h>

namespace sonant {

// The CTC loss of one utterance. The caller has checked that every label is a class but the blank.
struct CtcRow {
  const float* logits;    // [num_frames, num_classes]
  const int32_t* labels;  // [num_labels]
  int64_t num_frames;
  int64_t num_classes;
  int64_t num_labels;
  int64_t blank;
  float* loss;
  float* gradient;  // [num_frames, num_classes], or null for the loss alone
};

// The log-softmax of rows `first` to `stop`, at two classes of each. A row with a pick that is no
// class is not read, and gives zeros.
struct PickedSoftmax {
  const float* logits;     // [rows, num_classes]
  const int32_t* picks;    // [rows, 2]
  const float* cotangent;  // [rows, 2], or null.
  float* output;           // [rows, 2] or, with a cotangent, the gradient of the logits.
  int64_t num_classes;
  int64_t first;
  int64_t stop;
};

// A step in a transducer's lattice. One with no label is a blank.
struct Arc {
  int64_t frames;
  int64_t labels;  // 0 or 1.
};

// The sum over the paths of one utterance's lattice, from node (0, 0) past its last frame.
struct LatticeRow {
  const float* log_probs;  // Of each arc from each node: [num_frames, num_labels + 1, num_arcs].
  const Arc* arcs;
  int64_t num_arcs;
  int64_t num_frames;
  int64_t num_labels;
  int64_t frame_stride;
  float* loss;
  float* posteriors;  // Zeros like `log_probs`, or null. Only a finite loss fills them.
};

enum class Precision { kFloat32, kBFloat16, kInt8 };

// One float32, two bfloat16 or four int8: what a lane of a vector multiplies in one step.
using Word = uint32_t;

// Packed weights are cut into panels of this many columns, as in BLIS, so that a matmul reads them
// in order.
constexpr int64_t kPanelWidth = 16;
// A column of bfloat16 or int8 is padded to whole chunks of this many words. Word j of a chunk
// holds its values j, j + 16 and so on, so that shifts alone put vectors of inputs in the same
// order.
constexpr int64_t kChunkWords = 16;
// One of int8 is padded further, to whole blocks of this many values: see `hadamard` in quantize.h.
constexpr int64_t kHadamardBlock = 256;

// A matrix of weights to pack. Its value (k, c) is at `k * row_stride + c * column_stride`.
struct WeightsToPack {
  Precision precision;
  const float* values;
  int64_t depth;
  int64_t num_columns;
  int64_t row_stride;
  int64_t column_stride;
  int64_t words;
  Word* packed;  // [ceil(num_columns / kPanelWidth), words, kPanelWidth]
  // For int8 only. `MatmulBlock` explains them.
  float* input_scales;
  float* scales;
  Word* column_sums;
};

enum class Activation { kNone, kGelu, kRelu, kSilu };

// A GELU or a SiLU of `input + added`, and its derivative there. `count` is whole panels.
struct ActivationBlock {
  Activation activation;
  const float* input;
  const float* added;  // Or null.
  float* output;
  float* slopes;
  int64_t count;
};

// Quantised inputs are stored in groups of this many rows, each padded to a whole group.
constexpr int64_t kQuantizedRows = 32;

// A block of `activation(input x weights * scales + bias)`. Rows of the input may overlap, as in a
// convolution. Unless it is float32, `quantize` must have had its rows before `matmul` gets it.
struct MatmulBlock {
  Precision precision;
  Activation activation;
  const int32_t* rows;        // [num_rows]. No other row is read or written.
  const float* input;         // Row r is the `depth` floats from `r * input_stride`.
  const Word* packed;         // [num_columns / kPanelWidth, words, kPanelWidth]
  const float* input_scales;  // [4 * words], for int8: what each input is multiplied by.
  const Word* column_sums;    // [num_columns], for int8: the sum of each column of weights.
  const float* scales;        // [num_columns]
  const float* bias;          // [num_columns]
  float* output;              // Row r is the `num_columns` floats from `r * output_stride`.
  int64_t num_rows;
  int64_t num_columns;
  int64_t depth;
  int64_t words;
  int64_t input_stride;
  int64_t output_stride;
  Word* quantized = nullptr;    // `words` for each row, in the order that the kernel reads them.
  float* row_scales = nullptr;  // [num_rows], for int8.
  bool bypass_cache = false;    // The output is aligned, and too large to stay in the cache.
};

// A matrix of floats, or the transpose of one. Its rows may overlap, as in a convolution.
struct DenseOperand {
  const float* values;
  const int32_t* rows;  // Those that take part, before any transposing. Null for all of them.
  int64_t stride;
  bool transposed;
};

constexpr int64_t kDenseColumns = 384;

// A block of `left x right + bias`. The rows of the output are those of `left`.
struct DenseBlock {
  DenseOperand left;
  DenseOperand right;
  const float* bias;  // Or null.
  float* output;
  float* sums;  // Unless it is null, each column of `right` is added to it.
  int64_t output_stride;
  int64_t depth;
  int64_t num_rows;
  int64_t num_columns;  // Whole panels, and at most kDenseColumns.
  int64_t row = 0;
  int64_t column = 0;
};

// Lines `first` to `stop` of an operand, rounded to bfloat16 and laid out for `matmul`. A line is a
// row of the left operand, or a column of the right. `first` starts a panel.
struct RoundedOperand {
  DenseOperand matrix;
  bool is_left;
  int64_t depth;
  int64_t words;
  Word* packed;  // `words` for each line, with room for whole panels.
  float* sums;   // As in `DenseBlock`, for a right operand that is not transposed.
  int64_t first = 0;
  int64_t stop = 0;
};

// The table of relative positions has this many distances to spare at each end.
constexpr int64_t kSpareDistances = 64;

// What relative positions add to one head: see `RelativePositions` in nn/relative_positions.py.
struct RelativeTerms {
  const Word* keys = nullptr;  // Packed weights. Column `zero - (i - j)` is for query i and key j.
  int64_t zero = 0;
  const float* content_bias = nullptr;
  const float* position_bias = nullptr;
};

// One head of self-attention on one row. Frame t of each array starts at `t * stride`.
struct AttentionHead {
  const float* query;
  const float* key;
  const float* value;
  // With a cotangent, the gradient is computed instead, and `output` gets the query's.
  const float* cotangent;
  float* output;
  float* key_grad;
  float* value_grad;
  bool allow_bfloat16;                // It is used only where it is faster.
  const int32_t* segments = nullptr;  // [num_frames]
  int64_t num_frames = 0;
  int64_t size = 0;
  int64_t stride = 0;
  RelativeTerms relative{};  // Its keys are bfloat16 if attention is. It has no gradient.
};

// A decoder's memory is packed in strips of this many columns, and padded to whole strips.
constexpr int64_t kStripColumns = 64;

// One head's keys and values of the frames that a decoder attends to.
struct MemoryHead {
  // The keys as [frames / strip, size, strip], then the values as [size / strip, frames, strip].
  void* entries;
  bool is_int8;  // Or else float32.
  // [3, size]: what each channel's keys and values are multiplied by, and what its values add.
  float* affine;
  const int32_t* segments;  // [num_frames]
  int64_t num_frames;
  int64_t size;
};

// Frame t of `key` and `value` starts at `t * stride`.
struct MemoryToPack {
  MemoryHead packed;
  const float* key;
  const float* value;
  int64_t stride;
};

// One head of cross attention. Query q starts at `q * stride`, and so does its output.
struct CrossAttentionHead {
  MemoryHead memory;
  const float* query;
  const int32_t* valid;  // [num_queries]. The others are not read, and give zeros.
  int64_t num_queries;
  int64_t stride;
  float* output;
  float* weights;  // [num_queries, num_frames]
};

// Causal self-attention of one row's new frames, which are first added to a key-value cache.
struct CachedAttentionRow {
  const float* query;  // [num_frames, heads * size], and so are the next three.
  const float* key;
  const float* value;
  float* output;
  const int32_t* valid;  // [num_frames]
  // The key of row r at position t starts at `t * position_stride + 2 * r * heads * size`. Its
  // value follows.
  float* cache;
  const int32_t* origins;  // [capacity]: the row that holds each position of this one.
  int64_t row;
  int64_t length;  // The positions that it has so far.
  int64_t capacity;
  int64_t position_stride;
  int64_t num_frames;
  int64_t heads;
  int64_t size;
};

// Frames `first` to `stop` of silu(depthwise(glu(input)) * gain + shift), on one row. Padding is
// read as zeros, and gives zeros.
struct GatedConv {
  const float* input;  // [num_frames, 2 * size]
  const int32_t* segments;
  const float* weights;  // [taps, size]
  const float* gain;
  const float* shift;
  float* output;  // [num_frames, size]
  int64_t num_frames;
  int64_t size;  // Whole panels.
  int64_t taps;
  int64_t taps_before;
  int64_t first;
  int64_t stop;
  // With a cotangent of the output's shape, `output` gets the input's gradient instead.
  const float* cotangent;
};

// One output frame of a depthwise 3 x 3 convolution of stride 2, over time and bands.
struct StridedConv {
  const float* weights;  // [10, size]: the taps, then the bias.
  // If there are `first_weights`, the input has one channel, and first passes through such a
  // convolution with those weights and a ReLU. What that gives is never stored.
  const float* first_weights;
  const float* frames[7];  // Those that it reads, 7 or else 3. Each is null if it is padding.
  bool first_is_valid[3];  // Which frames of the first convolution are not padding.
  float* output;           // [bands after the strides, size]
  int64_t num_bands;
  int64_t size;  // Whole panels.
};

// The layer norm of one frame. Every array has `size` floats.
struct NormFrame {
  const float* input;
  const float* added;  // To the input, unless it is null.
  const float* scale;
  const float* bias;
  float* output;
  int64_t size;
  float eps;
  // With a cotangent, `output` gets the input's gradient, and the weights' are accumulated.
  const float* cotangent = nullptr;
  float* scale_grad = nullptr;
  float* bias_grad = nullptr;
  // What `added` is multiplied by, and where the sum is kept, unless that is null.
  float added_weight = 1;
  float* sum = nullptr;
};

// Those that return a bool give false if there is no memory for the work.
#define SONANT_DECLARE_KERNELS(instruction_set)              \
  namespace instruction_set {                                \
  bool ctc_row(const CtcRow& row);                           \
  void activate(const ActivationBlock& block);               \
  void picked_softmax(const PickedSoftmax& rows);            \
  bool lattice_row(const LatticeRow& row);                   \
  void round_operand(const RoundedOperand& operand);         \
  void layer_norm(const NormFrame& frame);                   \
  bool pack_weights(const WeightsToPack& weights);           \
  bool quantize(const MatmulBlock& block);                   \
  bool matmul(const MatmulBlock& block);                     \
  bool gated_conv(const GatedConv& conv);                    \
  bool strided_conv(const StridedConv& conv);                \
  bool dense(const DenseBlock& block);                       \
  bool attention_head(const AttentionHead& head);            \
  bool pack_memory(const MemoryToPack& memory);              \
  bool cross_attention_head(const CrossAttentionHead& head); \
  bool cached_attention_row(const CachedAttentionRow& row);  \
  }

SONANT_DECLARE_KERNELS(portable)
SONANT_DECLARE_KERNELS(neon_dot)
SONANT_DECLARE_KERNELS(avx2)
SONANT_DECLARE_KERNELS(avx2_vnni)
SONANT_DECLARE_KERNELS(avx512)
SONANT_DECLARE_KERNELS(avx512_vnni)
SONANT_DECLARE_KERNELS(avx512_bf16)
SONANT_DECLARE_KERNELS(avx512_amx)

}  // namespace sonant
