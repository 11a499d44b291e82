// The XLA handlers that train a linear layer: its output, and the gradients of its weights.

#include <cstdlib>
#include <numeric>

#include "library.h"
#include "xla/ffi/api/ffi.h"

namespace sonant {
namespace {

namespace ffi = xla::ffi;
using Matrix = ffi::BufferR2<ffi::F32>;

// Blocks start on a multiple of this many rows: whole tiles, and whole panels.
constexpr int64_t kRowStep = 48;
// With several CPU devices the other cores have work of their own, so a small matmul is not split.
constexpr int64_t kLeastSharedWork = 50'000'000;
// The rows or columns that one task rounds to bfloat16.
constexpr int64_t kRoundedLines = 64;

bool is_shared(const DenseBlock& whole) {
  return whole.num_rows * whole.num_columns * whole.depth > kLeastSharedWork;
}

std::vector<int32_t> valid_rows(const ffi::BufferR1<ffi::S32>& valid) {
  std::vector<int32_t> rows;
  for (size_t t = 0; t < valid.element_count(); ++t) {
    if (valid.typed_data()[t]) rows.push_back(t);
  }
  return rows;
}

// Whether `count` windows of `width` floats, one starting at each frame, lie within the frames.
bool has_windows(const Matrix& frames, int64_t count, int64_t width) {
  const auto shape = frames.dimensions();
  return width > 0 && (count == 0 || (count - 1) * shape[1] + width <= shape[0] * shape[1]);
}

// Both operands are rounded whole, and then multiplied as packed weights are in inference.
bool run_in_bfloat16(ffi::ThreadPool& pool, int64_t threads, const InstructionSet& set,
                     const DenseBlock& whole) {
  const int64_t rows = whole.num_rows, columns = whole.num_columns;
  const int64_t words = ceil_div(whole.depth, 2 * kChunkWords) * kChunkWords;
  const int64_t left_tasks = ceil_div(rows, kRoundedLines), left_lines = left_tasks * kRoundedLines;
  const std::unique_ptr<Word, decltype(&free)> memory(
      static_cast<Word*>(aligned_alloc(64, (left_lines + columns) * words * sizeof(Word))), free);
  if (!memory) return false;
  Word *const left = memory.get(), *const right = left + left_lines * words;
  parallel_for(pool, threads, left_tasks + ceil_div(columns, kRoundedLines), [&](int64_t task) {
    const bool is_left = task < left_tasks;
    const int64_t first = (is_left ? task : task - left_tasks) * kRoundedLines;
    set.round_operand({is_left ? whole.left : whole.right, is_left, whole.depth, words,
                       is_left ? left : right, is_left ? nullptr : whole.sums, first,
                       std::min(first + kRoundedLines, is_left ? rows : columns)});
  });

  std::vector<int32_t> every_row(whole.left.transposed ? rows : 0);
  std::iota(every_row.begin(), every_row.end(), 0);
  std::vector<float> ones(std::max(rows, columns), 1), zeros(columns);
  std::vector<MatmulBlock> blocks;
  // It points at scales and sums of int8, which bfloat16 never reads.
  split_into_blocks(
      {Precision::kBFloat16, Activation::kNone,
       whole.left.transposed ? every_row.data() : whole.left.rows, nullptr, right, nullptr, right,
       ones.data(), whole.bias ? whole.bias : zeros.data(), whole.output, rows, columns,
       whole.depth, words, 0, whole.output_stride, left, ones.data()},
      threads, blocks);
  return parallel_all(pool, threads, blocks.size(),
                      [&](int64_t i) { return set.matmul(blocks[i]); });
}

bool run_in_float32(ffi::ThreadPool& pool, int64_t threads, const InstructionSet& set,
                    const DenseBlock& whole) {
  const bool shared = is_shared(whole);
  const int64_t across = ceil_div(whole.num_columns, kDenseColumns);
  const int64_t steps = ceil_div(whole.num_rows, kRowStep);
  const int64_t down = std::min(steps, shared ? ceil_div(3 * threads, across) : 1);
  return parallel_all(pool, threads, down * across, [&](int64_t task) {
    DenseBlock block = whole;
    block.row = steps * (task / across) / down * kRowStep;
    block.num_rows =
        std::min(whole.num_rows, steps * (task / across + 1) / down * kRowStep) - block.row;
    block.column = task % across * kDenseColumns;
    block.num_columns = std::min(kDenseColumns, whole.num_columns - block.column);
    if (block.row > 0) block.sums = nullptr;
    return set.dense(block);
  });
}

// Whether products are rounded follows from the CPU and the option alone, never from a shape.
ffi::Error run(ffi::ThreadPool& pool, const DenseBlock& whole, bool allow_bfloat16,
               std::string_view instruction_set) {
  const InstructionSet* set = find_instruction_set(instruction_set);
  if (!set) return ffi::Error::InvalidArgument(kUnknownInstructionSet);
  if (whole.num_rows == 0 || whole.depth == 0) return ffi::Error::Success();
  const int64_t threads = is_shared(whole) ? std::max<int64_t>(1, pool.num_threads()) : 1;
  const auto multiply = allow_bfloat16 && set->round_operand ? run_in_bfloat16 : run_in_float32;
  const bool done = multiply(pool, threads, *set, whole);
  if (done) return ffi::Error::Success();
  return ffi::Error(ffi::ErrorCode::kResourceExhausted, "no memory for a matrix multiplication");
}

constexpr char kShapesDisagree[] = "the shapes of the dense kernel's arrays disagree";

// Row t is `window t x weight + bias`, or zeros if it is not valid. An empty bias is none.
ffi::Error dense(ffi::ThreadPool pool, Matrix frames, Matrix weight, ffi::BufferR1<ffi::F32> bias,
                 ffi::BufferR1<ffi::S32> valid, bool transposed, bool allow_bfloat16,
                 std::string_view instruction_set, ffi::Result<Matrix> output) {
  const int64_t count = output->dimensions()[0], columns = output->dimensions()[1];
  const int64_t depth = weight.dimensions()[transposed], biases = bias.dimensions()[0];
  if (valid.dimensions()[0] != count || weight.dimensions()[!transposed] != columns ||
      columns % kPanelWidth || (biases && biases != columns) ||
      !has_windows(frames, count, depth)) {
    return ffi::Error::InvalidArgument(kShapesDisagree);
  }
  for (int64_t t = 0; t < count; ++t) {
    if (!valid.typed_data()[t]) std::fill_n(output->typed_data() + t * columns, columns, 0);
  }
  const std::vector<int32_t> rows = valid_rows(valid);
  return run(pool,
             {{frames.typed_data(), rows.data(), frames.dimensions()[1], false},
              {weight.typed_data(), nullptr, weight.dimensions()[1], transposed},
              biases ? bias.typed_data() : nullptr,
              output->typed_data(),
              nullptr,
              columns,
              depth,
              static_cast<int64_t>(rows.size()),
              columns},
             allow_bfloat16, instruction_set);
}

ffi::Error dense_gradient(ffi::ThreadPool pool, Matrix frames, Matrix cotangent,
                          ffi::BufferR1<ffi::S32> valid, bool allow_bfloat16,
                          std::string_view instruction_set, ffi::Result<Matrix> weight_grad,
                          ffi::ResultBufferR1<ffi::F32> bias_grad) {
  const int64_t count = cotangent.dimensions()[0], columns = cotangent.dimensions()[1];
  const int64_t width = weight_grad->dimensions()[0];
  if (valid.dimensions()[0] != count || weight_grad->dimensions()[1] != columns ||
      bias_grad->dimensions()[0] != columns || columns % kPanelWidth || width % kPanelWidth ||
      !has_windows(frames, count, width)) {
    return ffi::Error::InvalidArgument(kShapesDisagree);
  }
  const std::vector<int32_t> rows = valid_rows(valid);
  std::fill_n(bias_grad->typed_data(), columns, 0);
  if (rows.empty()) std::fill_n(weight_grad->typed_data(), width * columns, 0);
  return run(pool,
             {{frames.typed_data(), rows.data(), frames.dimensions()[1], true},
              {cotangent.typed_data(), rows.data(), columns, false},
              nullptr,
              weight_grad->typed_data(),
              bias_grad->typed_data(),
              columns,
              static_cast<int64_t>(rows.size()),
              width,
              columns},
             allow_bfloat16, instruction_set);
}

XLA_FFI_DEFINE_HANDLER(kDenseHandler, dense,
                       ffi::Ffi::Bind()
                           .Ctx<ffi::ThreadPool>()
                           .Arg<Matrix>()
                           .Arg<Matrix>()
                           .Arg<ffi::BufferR1<ffi::F32>>()
                           .Arg<ffi::BufferR1<ffi::S32>>()
                           .Attr<bool>("transposed")
                           .Attr<bool>("allow_bfloat16")
                           .Attr<std::string_view>("instruction_set")
                           .Ret<Matrix>());

XLA_FFI_DEFINE_HANDLER(kDenseGradientHandler, dense_gradient,
                       ffi::Ffi::Bind()
                           .Ctx<ffi::ThreadPool>()
                           .Arg<Matrix>()
                           .Arg<Matrix>()
                           .Arg<ffi::BufferR1<ffi::S32>>()
                           .Attr<bool>("allow_bfloat16")
                           .Attr<std::string_view>("instruction_set")
                           .Ret<Matrix>()
                           .Ret<ffi::BufferR1<ffi::F32>>());

}  // namespace

SONANT_EXPORT XLA_FFI_Error* sonant_dense(XLA_FFI_CallFrame* frame) { return kDenseHandler(frame); }

SONANT_EXPORT XLA_FFI_Error* sonant_dense_gradient(XLA_FFI_CallFrame* frame) {
  return kDenseGradientHandler(frame);
}

}  // namespace sonant
