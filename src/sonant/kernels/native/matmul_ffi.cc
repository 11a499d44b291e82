// The XLA handler for a matmul with packed weights: checks, then blocks for the threads.

#include <cstdlib>
#include <optional>
#include <thread>

#include "library.h"
#include "xla/ffi/api/ffi.h"

namespace sonant {
namespace {

namespace ffi = xla::ffi;

// A block reads its inputs and its weights from memory once, and works on them in the cache.
constexpr int64_t kFloatRows = 240, kFloatColumns = 128, kQuantizedWords = 280'000;
// Inputs are quantised once for all blocks if they take no more than this. Those of a long
// convolution would leave the cache, so there each block quantises its own.
constexpr int64_t kSharedWords = 1'200'000;
// Blocks start on a multiple of this, which is a multiple of every instruction set's tile width.
constexpr int64_t kColumnStep = 64;
// Reading a weight from memory takes as long as multiplying this many rows by it.
constexpr int64_t kRowsPerRead = 8;
constexpr int64_t kCachedOutputsPerThread = 100'000;

constexpr char kNoMemory[] = "no memory for a matrix multiplication";

std::optional<Precision> precision_of(ffi::DataType type) {
  if (type == ffi::F32) return Precision::kFloat32;
  if (type == ffi::BF16) return Precision::kBFloat16;
  if (type == ffi::S8) return Precision::kInt8;
  return std::nullopt;
}

std::optional<Activation> activation_of(std::string_view name) {
  if (name.empty()) return Activation::kNone;
  if (name == "gelu") return Activation::kGelu;
  if (name == "relu") return Activation::kRelu;
  if (name == "silu") return Activation::kSilu;
  return std::nullopt;
}

// Room for quantised rows and their scales. `memory` is null if there was none to be had.
struct QuantizedRows {
  std::unique_ptr<void, decltype(&free)> memory;
  std::vector<float> scales;

  QuantizedRows(int64_t count, int64_t words)
      : memory(aligned_alloc(64, (count * words / kChunkWords + 1) * 64), free), scales(count) {}

  void lend(int64_t first_row, MatmulBlock& block) {
    block.quantized = static_cast<Word*>(memory.get()) + first_row * block.words;
    block.row_scales = scales.data() + first_row;
  }
};

MatmulBlock rows_of(MatmulBlock block, int64_t first, int64_t stop) {
  block.num_rows = std::min(stop, block.num_rows) - first;
  block.rows += first;
  if (block.quantized) block.quantized += first * block.words, block.row_scales += first;
  return block;
}

}  // namespace

void split_into_blocks(const MatmulBlock& whole, int64_t share, std::vector<MatmulBlock>& blocks) {
  const int64_t rows = whole.num_rows, steps = ceil_div(whole.num_columns, kColumnStep);
  const bool in_place = whole.precision == Precision::kFloat32;
  const int64_t row_step = in_place ? 6 : kQuantizedRows;
  int64_t down =
      ceil_div(rows, in_place ? kFloatRows : std::max(row_step, kQuantizedWords / whole.words));
  int64_t across =
      in_place && whole.depth > kFloatColumns ? ceil_div(whole.num_columns, kFloatColumns) : 1;
  while (down * across % share && down * across < 4 * share) {
    const int64_t row_cost = in_place || whole.quantized ? 1 : 4;  // If each block quantises it.
    const bool wide = whole.num_columns / across > row_cost * rows / down;
    ++(wide && across < steps ? across : down);
  }
  for (int64_t i = 0; i < down * across; ++i) {
    const auto row_at = [&](int64_t part) {
      return ceil_div(rows, row_step) * part / down * row_step;
    };
    const auto column_at = [&](int64_t part) {
      return std::min(whole.num_columns, steps * part / across * kColumnStep);
    };
    const int64_t column = column_at(i % across);
    MatmulBlock block = rows_of(whole, row_at(i / across), row_at(i / across + 1));
    block.num_columns = column_at(i % across + 1) - column;
    block.packed += column * whole.words;
    block.column_sums += column;
    block.scales += column;
    block.bias += column;
    block.output += column;
    if (block.num_rows > 0 && block.num_columns > 0) blocks.push_back(block);
  }
}

namespace {

// Row b of the batch takes matrix `matrix_ids[b]`. Output frame j reads `depth` inputs from frame
// `j * stride` on, or is zero if it is not valid.
ffi::Error matmul(ffi::ThreadPool pool, ffi::BufferR3<ffi::F32> input, ffi::AnyBuffer matrices,
                  ffi::BufferR2<ffi::F32> input_scales, ffi::BufferR2<ffi::S32> column_sums,
                  ffi::BufferR1<ffi::S32> matrix_ids, ffi::BufferR2<ffi::S32> valid,
                  ffi::BufferR2<ffi::F32> scales, ffi::BufferR2<ffi::F32> bias, int64_t depth,
                  int64_t stride, std::string_view activation_name,
                  std::string_view instruction_set, ffi::ResultBufferR3<ffi::F32> output) {
  const auto in = input.dimensions(), weights = matrices.dimensions(), out = output->dimensions();
  const auto precision = precision_of(matrices.element_type());
  if (!precision || weights.size() != 5) {
    return ffi::Error::InvalidArgument("the matmul kernel's weights are not packed");
  }
  const int64_t batch = in[0], frames = out[1], columns = out[2], words = weights[2];
  const int64_t per_word = sizeof(Word) / ffi::ByteWidth(matrices.element_type());
  const int64_t chunk = per_word == 4 ? kHadamardBlock / 4 : per_word == 2 ? kChunkWords : 1;
  const int32_t* chosen = matrix_ids.typed_data();
  const auto is = [](auto shape, int64_t rows, int64_t size) {
    return shape[0] == rows && shape[1] == size;
  };
  if (out[0] != batch || matrix_ids.dimensions()[0] != batch ||
      !is(valid.dimensions(), batch, frames) || !is(scales.dimensions(), batch, columns) ||
      !is(bias.dimensions(), batch, columns) ||
      !is(input_scales.dimensions(), weights[0], per_word == 4 ? 4 * words : 0) ||
      !is(column_sums.dimensions(), weights[0], columns) || weights[1] * kPanelWidth != columns ||
      weights[3] != kPanelWidth || weights[4] != per_word || depth < 1 || stride < 1 ||
      words != ceil_div(depth, chunk * per_word) * chunk ||
      (frames > 0 && (frames - 1) * stride * in[2] + depth > in[1] * in[2]) ||
      std::any_of(chosen, chosen + batch, [&](int32_t i) { return i < 0 || i >= weights[0]; })) {
    return ffi::Error::InvalidArgument("the shapes of the matmul kernel's arrays disagree");
  }
  const InstructionSet* set = find_instruction_set(instruction_set);
  if (!set) return ffi::Error::InvalidArgument(kUnknownInstructionSet);

  const auto activation = activation_of(activation_name);
  if (!activation) return ffi::Error::InvalidArgument("the matmul kernel has no such activation");

  const int32_t* is_valid = valid.typed_data();
  const int64_t num_valid = batch * frames - std::count(is_valid, is_valid + batch * frames, 0);
  const int64_t work = (num_valid + kRowsPerRead) * columns * (depth + 32);
  const int64_t num_threads = std::clamp<int64_t>(work / kMultiplicationsPerThread, 1,
                                                  std::max<int64_t>(1, pool.num_threads()));
  const bool quantizes = precision != Precision::kFloat32;
  const int64_t most_rows = num_valid + batch * kQuantizedRows;
  const bool shares_inputs = quantizes && most_rows * words <= kSharedWords;
  QuantizedRows shared(shares_inputs ? most_rows : 0, words);
  if (!shared.memory) return ffi::Error(ffi::ErrorCode::kResourceExhausted, kNoMemory);
  std::vector<int32_t> rows(batch * frames);
  std::vector<MatmulBlock> groups, blocks;
  for (int64_t b = 0; b < batch; ++b) {
    int64_t count = 0;
    for (int32_t t = 0; t < frames; ++t) {
      if (is_valid[b * frames + t]) rows[b * frames + count++] = t;
    }
    if (count == 0) continue;
    MatmulBlock whole{
        *precision,
        *activation,
        rows.data() + b * frames,
        input.typed_data() + b * in[1] * in[2],
        static_cast<const Word*>(matrices.untyped_data()) + chosen[b] * columns * words,
        input_scales.typed_data() + chosen[b] * input_scales.dimensions()[1],
        reinterpret_cast<const Word*>(column_sums.typed_data()) + chosen[b] * columns,
        scales.typed_data() + b * columns,
        bias.typed_data() + b * columns,
        output->typed_data() + b * frames * columns,
        count,
        columns,
        depth,
        words,
        stride * in[2],
        columns};
    whole.bypass_cache = count * columns > num_threads * kCachedOutputsPerThread &&
                         reinterpret_cast<uintptr_t>(whole.output) % 64 == 0;
    if (shares_inputs) {
      shared.lend(groups.size() * kQuantizedRows, whole);
      for (int64_t row = 0; row < count; row += kQuantizedRows) {
        groups.push_back(rows_of(whole, row, row + kQuantizedRows));
      }
    }
    split_into_blocks(whole, batch < 4 * num_threads ? num_threads : 1, blocks);
  }

  // Tasks are claimed in order. The first quantise any shared inputs, and the blocks wait for
  // them. The last clear the padding, and are short enough to even out the threads' ends.
  constexpr int64_t kClearedRows = 32;
  const int64_t num_groups = groups.size(), num_blocks = blocks.size();
  const int64_t num_tasks = num_groups + num_blocks + ceil_div(batch * frames, kClearedRows);
  std::atomic<int64_t> num_quantized{0};
  const bool done = parallel_all(pool, num_threads, num_tasks, [&](int64_t task) {
    if (task < num_groups) {
      const bool succeeded = set->quantize(groups[task]);
      return ++num_quantized, succeeded;
    }
    if ((task -= num_groups) < num_blocks) {
      while (num_quantized < num_groups) std::this_thread::yield();
      MatmulBlock& block = blocks[task];
      if (shares_inputs || !quantizes) return set->matmul(block);
      QuantizedRows own(block.num_rows + kQuantizedRows, words);
      return own.memory && (own.lend(0, block), set->quantize(block)) && set->matmul(block);
    }
    const int64_t first = (task - num_blocks) * kClearedRows;
    for (int64_t row = first; row < std::min(first + kClearedRows, batch * frames); ++row) {
      if (!is_valid[row]) std::fill_n(output->typed_data() + row * columns, columns, 0);
    }
    return true;
  });
  if (done) return ffi::Error::Success();
  return ffi::Error(ffi::ErrorCode::kResourceExhausted, kNoMemory);
}

XLA_FFI_DEFINE_HANDLER(kMatmulHandler, matmul,
                       ffi::Ffi::Bind()
                           .Ctx<ffi::ThreadPool>()
                           .Arg<ffi::BufferR3<ffi::F32>>()
                           .Arg<ffi::AnyBuffer>()
                           .Arg<ffi::BufferR2<ffi::F32>>()
                           .Arg<ffi::BufferR2<ffi::S32>>()
                           .Arg<ffi::BufferR1<ffi::S32>>()
                           .Arg<ffi::BufferR2<ffi::S32>>()
                           .Arg<ffi::BufferR2<ffi::F32>>()
                           .Arg<ffi::BufferR2<ffi::F32>>()
                           .Attr<int64_t>("depth")
                           .Attr<int64_t>("stride")
                           .Attr<std::string_view>("activation")
                           .Attr<std::string_view>("instruction_set")
                           .Ret<ffi::BufferR3<ffi::F32>>());

}  // namespace

SONANT_EXPORT XLA_FFI_Error* sonant_matmul(XLA_FFI_CallFrame* frame) {
  return kMatmulHandler(frame);
}

}  // namespace sonant
