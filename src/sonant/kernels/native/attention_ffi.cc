// The XLA handlers for attention and its gradient: checks, then a task for each head.

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <initializer_list>
#include <string_view>

#include "library.h"
#include "parallel_for.h"
#include "xla/ffi/api/ffi.h"

namespace sonant {
namespace {

namespace ffi = xla::ffi;
using Heads = ffi::BufferR4<ffi::F32>;  // [batch, time, heads, size]
using Segments = ffi::BufferR2<ffi::S32>;

// `first` points at the start of each of the `arrays`.
ffi::Error each_head(ffi::ThreadPool& pool, std::initializer_list<Heads> arrays, Segments segments,
                     const AttentionHead& first, std::string_view instruction_set) {
  const auto shape = arrays.begin()->dimensions();
  const int64_t batch = shape[0], frames = shape[1], heads = shape[2], size = shape[3];
  const auto fits = [&](const Heads& array) { return array.dimensions() == shape; };
  if (!std::all_of(arrays.begin(), arrays.end(), fits) ||
      !(segments.dimensions() == shape.first(2))) {
    return ffi::Error::InvalidArgument("the shapes of the attention kernel's arrays disagree");
  }
  const InstructionSet* set = find_instruction_set(instruction_set);
  if (!set) return ffi::Error::InvalidArgument(kUnknownInstructionSet);

  const int64_t work = 2 * batch * heads * frames * frames * size;
  const int64_t num_threads = std::min(pool.num_threads(), work / kProductsPerThread);
  std::atomic<bool> out_of_memory{false};
  parallel_for(pool, num_threads, batch * heads, [&](int64_t task) {
    const int64_t b = task / heads, offset = (b * frames * heads + task % heads) * size;
    const auto at = [&](auto* array) { return array ? array + offset : nullptr; };
    if (!set->attention_head({at(first.query), at(first.key), at(first.value), at(first.cotangent),
                              at(first.output), at(first.of_key), at(first.of_value),
                              first.may_round, segments.typed_data() + b * frames, frames, size,
                              heads * size})) {
      out_of_memory = true;
    }
  });
  if (out_of_memory) {
    return ffi::Error(ffi::ErrorCode::kResourceExhausted, "no memory for attention");
  }
  return ffi::Error::Success();
}

ffi::Error attention(ffi::ThreadPool pool, Heads query, Heads key, Heads value, Segments segments,
                     bool may_round, std::string_view instruction_set, ffi::Result<Heads> output) {
  const AttentionHead first{query.typed_data(),
                            key.typed_data(),
                            value.typed_data(),
                            nullptr,
                            output->typed_data(),
                            nullptr,
                            nullptr,
                            may_round};
  return each_head(pool, {query, key, value, *output}, segments, first, instruction_set);
}

ffi::Error gradient(ffi::ThreadPool pool, Heads query, Heads key, Heads value, Segments segments,
                    Heads cotangent, std::string_view instruction_set, ffi::Result<Heads> of_query,
                    ffi::Result<Heads> of_key, ffi::Result<Heads> of_value) {
  const AttentionHead first{
      query.typed_data(),     key.typed_data(),     value.typed_data(),     cotangent.typed_data(),
      of_query->typed_data(), of_key->typed_data(), of_value->typed_data(), false};
  return each_head(pool, {query, key, value, cotangent, *of_query, *of_key, *of_value}, segments,
                   first, instruction_set);
}

auto inputs() {
  return ffi::Ffi::Bind()
      .Ctx<ffi::ThreadPool>()
      .Arg<Heads>()
      .Arg<Heads>()
      .Arg<Heads>()
      .Arg<Segments>();
}

XLA_FFI_DEFINE_HANDLER(
    kAttentionHandler, attention,
    inputs().Attr<bool>("may_round").Attr<std::string_view>("instruction_set").Ret<Heads>());

XLA_FFI_DEFINE_HANDLER(kGradientHandler, gradient,
                       inputs()
                           .Arg<Heads>()
                           .Attr<std::string_view>("instruction_set")
                           .Ret<Heads>()
                           .Ret<Heads>()
                           .Ret<Heads>());

}  // namespace

SONANT_EXPORT XLA_FFI_Error* sonant_attention(XLA_FFI_CallFrame* frame) {
  return kAttentionHandler(frame);
}

SONANT_EXPORT XLA_FFI_Error* sonant_attention_gradient(XLA_FFI_CallFrame* frame) {
  return kGradientHandler(frame);
}

}  // namespace sonant
