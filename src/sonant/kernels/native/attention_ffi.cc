// The XLA handler for attention: checks, then a task for each head.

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

// Every array but `segments` is [batch, time, heads, size].
ffi::Error attention(ffi::ThreadPool pool, ffi::BufferR4<ffi::F32> query,
                     ffi::BufferR4<ffi::F32> key, ffi::BufferR4<ffi::F32> value,
                     ffi::BufferR2<ffi::S32> segments, bool may_round,
                     std::string_view instruction_set, ffi::ResultBufferR4<ffi::F32> output) {
  const auto shape = query.dimensions();
  const int64_t batch = shape[0], frames = shape[1], heads = shape[2], size = shape[3];
  if (!(key.dimensions() == shape && value.dimensions() == shape && output->dimensions() == shape &&
        segments.dimensions() == shape.first(2))) {
    return ffi::Error::InvalidArgument("the shapes of the attention kernel's arrays disagree");
  }
  const InstructionSet* set = find_instruction_set(instruction_set);
  if (!set) return ffi::Error::InvalidArgument(kUnknownInstructionSet);

  const int64_t work = 2 * batch * heads * frames * frames * size;
  std::atomic<bool> out_of_memory{false};
  parallel_for(pool, std::min(pool.num_threads(), work / kProductsPerThread), batch * heads,
               [&](int64_t task) {
                 const int64_t b = task / heads, at = (b * frames * heads + task % heads) * size;
                 const AttentionHead head{query.typed_data() + at,
                                          key.typed_data() + at,
                                          value.typed_data() + at,
                                          segments.typed_data() + b * frames,
                                          output->typed_data() + at,
                                          frames,
                                          size,
                                          heads * size,
                                          may_round};
                 if (!set->attention_head(head)) out_of_memory = true;
               });
  if (out_of_memory) {
    return ffi::Error(ffi::ErrorCode::kResourceExhausted, "no memory for attention");
  }
  return ffi::Error::Success();
}

XLA_FFI_DEFINE_HANDLER(kAttentionHandler, attention,
                       ffi::Ffi::Bind()
                           .Ctx<ffi::ThreadPool>()
                           .Arg<ffi::BufferR4<ffi::F32>>()
                           .Arg<ffi::BufferR4<ffi::F32>>()
                           .Arg<ffi::BufferR4<ffi::F32>>()
                           .Arg<ffi::BufferR2<ffi::S32>>()
                           .Attr<bool>("may_round")
                           .Attr<std::string_view>("instruction_set")
                           .Ret<ffi::BufferR4<ffi::F32>>());

}  // namespace

SONANT_EXPORT XLA_FFI_Error* sonant_attention(XLA_FFI_CallFrame* frame) {
  return kAttentionHandler(frame);
}

}  // namespace sonant
