// The XLA handlers for a prepared layer's product and attention: checks, then tasks for threads.

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <string_view>

#include "library.h"
#include "parallel_for.h"
#include "xla/ffi/api/ffi.h"

namespace sonant {
namespace {

namespace ffi = xla::ffi;

// Below this many multiplications, waking a thread costs more than it saves.
constexpr int64_t kWorkPerThread = 2'000'000;
// A task reads its inputs and its weights from memory once, and works on them in the cache.
constexpr int64_t kMaxTaskRows = 240;
constexpr int64_t kTaskColumns = 128;

int64_t parts_of(int64_t count, int64_t size) { return (count + size - 1) / size; }

// Row b of the batch takes matrix `which[b]`. Output frame j reads input frames from `j * stride`.
ffi::Error product(ffi::ThreadPool pool, ffi::BufferR3<ffi::F32> input,
                   ffi::BufferR4<ffi::F32> matrices, ffi::BufferR1<ffi::S32> which,
                   ffi::BufferR2<ffi::S32> valid, int64_t stride, std::string_view instruction_set,
                   ffi::ResultBufferR3<ffi::F32> output) {
  const auto in = input.dimensions(), weights = matrices.dimensions(), out = output->dimensions();
  const int64_t batch = in[0], frames = out[1], columns = out[2], depth = weights[2];
  const int32_t* chosen = which.typed_data();
  if (out[0] != batch || which.dimensions()[0] != batch || valid.dimensions()[0] != batch ||
      valid.dimensions()[1] != frames || weights[1] * weights[3] != columns ||
      weights[3] != kPanelWidth || depth < 1 || stride < 1 ||
      (frames > 0 && (frames - 1) * stride * in[2] + depth > in[1] * in[2]) ||
      std::any_of(chosen, chosen + batch, [&](int32_t i) { return i < 0 || i >= weights[0]; })) {
    return ffi::Error::InvalidArgument("the shapes of the product kernel's arrays disagree");
  }
  const InstructionSet* set = find_instruction_set(instruction_set);
  if (!set) return ffi::Error::InvalidArgument(kUnknownInstructionSet);
  if (frames == 0) return ffi::Error::Success();

  const int64_t task_rows = 6 * parts_of(frames, 6 * parts_of(frames, kMaxTaskRows));
  const int64_t down = parts_of(frames, task_rows), across = parts_of(columns, kTaskColumns);
  const int64_t work = batch * frames * columns * depth;
  const int64_t num_threads = std::min(pool.num_threads(), work / kWorkPerThread);
  parallel_for(pool, num_threads, batch * down * across, [&](int64_t task) {
    const int64_t b = task / across / down;
    const int64_t row = task / across % down * task_rows, column = task % across * kTaskColumns;
    set->product({input.typed_data() + (b * in[1] + row * stride) * in[2],
                  matrices.typed_data() + (chosen[b] * columns + column) * depth,
                  valid.typed_data() + b * frames + row,
                  output->typed_data() + (b * frames + row) * columns + column,
                  std::min(task_rows, frames - row), std::min(kTaskColumns, columns - column),
                  depth, stride * in[2], columns});
  });
  return ffi::Error::Success();
}

// Every array but `segments` is [batch, time, heads, size].
ffi::Error attention(ffi::ThreadPool pool, ffi::BufferR4<ffi::F32> query,
                     ffi::BufferR4<ffi::F32> key, ffi::BufferR4<ffi::F32> value,
                     ffi::BufferR2<ffi::S32> segments, std::string_view instruction_set,
                     ffi::ResultBufferR4<ffi::F32> output) {
  const auto shape = query.dimensions();
  const int64_t batch = shape[0], frames = shape[1], heads = shape[2], size = shape[3];
  if (!(key.dimensions() == shape && value.dimensions() == shape &&
        output->dimensions() == shape && segments.dimensions() == shape.first(2))) {
    return ffi::Error::InvalidArgument("the shapes of the attention kernel's arrays disagree");
  }
  const InstructionSet* set = find_instruction_set(instruction_set);
  if (!set) return ffi::Error::InvalidArgument(kUnknownInstructionSet);

  const int64_t work = 2 * batch * heads * frames * frames * size;
  std::atomic<bool> out_of_memory{false};
  parallel_for(pool, std::min(pool.num_threads(), work / kWorkPerThread), batch * heads,
               [&](int64_t task) {
                 const int64_t b = task / heads, at = (b * frames * heads + task % heads) * size;
                 const AttentionHead head{query.typed_data() + at,
                                          key.typed_data() + at,
                                          value.typed_data() + at,
                                          segments.typed_data() + b * frames,
                                          output->typed_data() + at,
                                          frames,
                                          size,
                                          heads * size};
                 if (!set->attention_head(head)) out_of_memory = true;
               });
  if (out_of_memory) {
    return ffi::Error(ffi::ErrorCode::kResourceExhausted, "no memory for attention");
  }
  return ffi::Error::Success();
}

XLA_FFI_DEFINE_HANDLER(kProductHandler, product,
                       ffi::Ffi::Bind()
                           .Ctx<ffi::ThreadPool>()
                           .Arg<ffi::BufferR3<ffi::F32>>()
                           .Arg<ffi::BufferR4<ffi::F32>>()
                           .Arg<ffi::BufferR1<ffi::S32>>()
                           .Arg<ffi::BufferR2<ffi::S32>>()
                           .Attr<int64_t>("stride")
                           .Attr<std::string_view>("instruction_set")
                           .Ret<ffi::BufferR3<ffi::F32>>());

XLA_FFI_DEFINE_HANDLER(kAttentionHandler, attention,
                       ffi::Ffi::Bind()
                           .Ctx<ffi::ThreadPool>()
                           .Arg<ffi::BufferR4<ffi::F32>>()
                           .Arg<ffi::BufferR4<ffi::F32>>()
                           .Arg<ffi::BufferR4<ffi::F32>>()
                           .Arg<ffi::BufferR2<ffi::S32>>()
                           .Attr<std::string_view>("instruction_set")
                           .Ret<ffi::BufferR4<ffi::F32>>());

}  // namespace

SONANT_EXPORT XLA_FFI_Error* sonant_product(XLA_FFI_CallFrame* frame) {
  return kProductHandler(frame);
}

SONANT_EXPORT XLA_FFI_Error* sonant_attention(XLA_FFI_CallFrame* frame) {
  return kAttentionHandler(frame);
}

}  // namespace sonant
