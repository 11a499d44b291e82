// The XLA handler for a prepared layer's product: checks, then blocks for the threads.

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "library.h"
#include "parallel_for.h"
#include "xla/ffi/api/ffi.h"

namespace sonant {
namespace {

namespace ffi = xla::ffi;

// A block reads its inputs and its weights from memory once, and works on them in the cache.
constexpr int64_t kFloatRows = 240, kFloatColumns = 128, kRoundedWords = 200'000;
// Blocks start on a multiple of this, which is one of every instruction set's tile.
constexpr int64_t kColumnStep = 64;

std::optional<Precision> precision_of(ffi::DataType type) {
  if (type == ffi::F32) return Precision::kFloat32;
  if (type == ffi::BF16) return Precision::kBFloat16;
  if (type == ffi::S8) return Precision::kInt8;
  return std::nullopt;
}

// Cuts a product into blocks, of which `share` threads will each get the same number.
void cut(const Product& whole, int64_t share, std::vector<Product>& blocks) {
  const int64_t rows = whole.num_rows, steps = parts_of(whole.num_columns, kColumnStep);
  // Every block rounds its own inputs, so those that do are as wide as they can be.
  const bool in_place = whole.precision == Precision::kFloat32;
  int64_t down =
      parts_of(rows, in_place ? kFloatRows : std::max<int64_t>(32, kRoundedWords / whole.words));
  int64_t across =
      in_place && whole.depth > kFloatColumns ? parts_of(whole.num_columns, kFloatColumns) : 1;
  while (down * across % share && down * across < 4 * share) {
    const bool wide = whole.num_columns * whole.words / across > rows * whole.depth / down;
    ++(wide && across < steps ? across : down);
  }
  for (int64_t i = 0; i < down * across; ++i) {
    const auto row_at = [&](int64_t part) {
      return std::min(rows, parts_of(rows, 6) * part / down * 6);
    };
    const auto column_at = [&](int64_t part) {
      return std::min(whole.num_columns, steps * part / across * kColumnStep);
    };
    const int64_t row = row_at(i / across), column = column_at(i % across);
    Product block = whole;
    block.num_rows = row_at(i / across + 1) - row;
    block.num_columns = column_at(i % across + 1) - column;
    block.rows += row;
    block.panels += column * whole.words;
    block.totals += column;
    block.gain += column;
    block.bias += column;
    block.output += column;
    if (block.num_rows > 0 && block.num_columns > 0) blocks.push_back(block);
  }
}

// Row b of the batch takes matrix `which[b]`. Output frame j reads `depth` inputs from frame
// `j * stride` on, or is zero if it is not valid.
ffi::Error product(ffi::ThreadPool pool, ffi::BufferR3<ffi::F32> input, ffi::AnyBuffer matrices,
                   ffi::BufferR2<ffi::F32> balance, ffi::BufferR2<ffi::S32> totals,
                   ffi::BufferR1<ffi::S32> which, ffi::BufferR2<ffi::S32> valid,
                   ffi::BufferR2<ffi::F32> gain, ffi::BufferR2<ffi::F32> bias, int64_t depth,
                   int64_t stride, bool gelu, std::string_view instruction_set,
                   ffi::ResultBufferR3<ffi::F32> output) {
  const auto in = input.dimensions(), weights = matrices.dimensions(), out = output->dimensions();
  const auto precision = precision_of(matrices.element_type());
  if (!precision || weights.size() != 5) {
    return ffi::Error::InvalidArgument("the product kernel's weights are not panels");
  }
  const int64_t batch = in[0], frames = out[1], columns = out[2], words = weights[2];
  const int64_t per_word = sizeof(Word) / ffi::ByteWidth(matrices.element_type());
  const int64_t chunk = per_word == 4 ? kMixedValues / 4 : per_word == 2 ? kChunkWords : 1;
  const int32_t* chosen = which.typed_data();
  const auto is = [](auto shape, int64_t rows, int64_t size) {
    return shape[0] == rows && shape[1] == size;
  };
  if (out[0] != batch || which.dimensions()[0] != batch || !is(valid.dimensions(), batch, frames) ||
      !is(gain.dimensions(), batch, columns) || !is(bias.dimensions(), batch, columns) ||
      !is(balance.dimensions(), weights[0], per_word == 4 ? 4 * words : 0) ||
      !is(totals.dimensions(), weights[0], columns) || weights[1] * kPanelWidth != columns ||
      weights[3] != kPanelWidth || weights[4] != per_word || depth < 1 || stride < 1 ||
      words != parts_of(depth, chunk * per_word) * chunk ||
      (frames > 0 && (frames - 1) * stride * in[2] + depth > in[1] * in[2]) ||
      std::any_of(chosen, chosen + batch, [&](int32_t i) { return i < 0 || i >= weights[0]; })) {
    return ffi::Error::InvalidArgument("the shapes of the product kernel's arrays disagree");
  }
  const InstructionSet* set = find_instruction_set(instruction_set);
  if (!set) return ffi::Error::InvalidArgument(kUnknownInstructionSet);

  const int64_t work = batch * frames * columns * (depth + 32);
  const int64_t num_threads =
      std::clamp<int64_t>(work / kProductsPerThread, 1, std::max<int64_t>(1, pool.num_threads()));
  std::vector<int32_t> rows(batch * frames);
  std::vector<Product> blocks;
  for (int64_t b = 0; b < batch; ++b) {
    int64_t count = 0;
    for (int32_t t = 0; t < frames; ++t) {
      if (valid.typed_data()[b * frames + t]) rows[b * frames + count++] = t;
    }
    if (count == 0) continue;
    cut({*precision, gelu, rows.data() + b * frames, input.typed_data() + b * in[1] * in[2],
         static_cast<const Word*>(matrices.untyped_data()) + chosen[b] * columns * words,
         balance.typed_data() + chosen[b] * balance.dimensions()[1],
         reinterpret_cast<const Word*>(totals.typed_data()) + chosen[b] * columns,
         gain.typed_data() + b * columns, bias.typed_data() + b * columns,
         output->typed_data() + b * frames * columns, count, columns, depth, words, stride * in[2],
         columns},
        batch < 4 * num_threads ? num_threads : 1, blocks);
  }

  // The last tasks clear the padding, and are short enough to even out the threads' ends.
  constexpr int64_t kClearedRows = 32;
  const int64_t num_blocks = blocks.size();
  std::atomic<bool> out_of_memory{false};
  parallel_for(
      pool, num_threads, num_blocks + parts_of(batch * frames, kClearedRows), [&](int64_t task) {
        if (task < num_blocks) {
          if (!set->product(blocks[task])) out_of_memory = true;
          return;
        }
        const int64_t first = (task - num_blocks) * kClearedRows;
        for (int64_t row = first; row < std::min(first + kClearedRows, batch * frames); ++row) {
          if (!valid.typed_data()[row])
            std::fill_n(output->typed_data() + row * columns, columns, 0);
        }
      });
  if (out_of_memory) {
    return ffi::Error(ffi::ErrorCode::kResourceExhausted, "no memory for a matrix product");
  }
  return ffi::Error::Success();
}

XLA_FFI_DEFINE_HANDLER(kProductHandler, product,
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
                           .Attr<bool>("gelu")
                           .Attr<std::string_view>("instruction_set")
                           .Ret<ffi::BufferR3<ffi::F32>>());

}  // namespace

SONANT_EXPORT XLA_FFI_Error* sonant_product(XLA_FFI_CallFrame* frame) {
  return kProductHandler(frame);
}

}  // namespace sonant
