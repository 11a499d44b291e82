// The XLA handlers for attention and its gradient: checks, then a task for each head.

#include <initializer_list>

#include "library.h"
#include "xla/ffi/api/ffi.h"

namespace sonant {
namespace {

namespace ffi = xla::ffi;
using Heads = ffi::BufferR4<ffi::F32>;   // [batch, time, heads, size]
using Biases = ffi::BufferR2<ffi::F32>;  // [heads, size]
using Segments = ffi::BufferR2<ffi::S32>;

// `first` points at the start of each of the `arrays`, and has the relative terms of head 0.
ffi::Error for_each_head(ffi::ThreadPool& pool, std::initializer_list<Heads> arrays,
                         Segments segments, const AttentionHead& first,
                         std::string_view instruction_set, int64_t relative_words = 0) {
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
  const int64_t num_threads = std::min(pool.num_threads(), work / kMultiplicationsPerThread);
  const bool done = parallel_all(pool, num_threads, batch * heads, [&](int64_t task) {
    const int64_t b = task / heads, offset = (b * frames * heads + task % heads) * size;
    const auto at = [&](auto* array) { return array ? array + offset : nullptr; };
    RelativeTerms terms = first.relative;
    if (terms.keys) {
      terms.keys += task % heads * relative_words;
      terms.content_bias += task % heads * size, terms.position_bias += task % heads * size;
    }
    return set->attention_head(
        {at(first.query), at(first.key), at(first.value), at(first.cotangent), at(first.output),
         at(first.key_grad), at(first.value_grad), first.allow_bfloat16,
         segments.typed_data() + b * frames, frames, size, heads * size, terms});
  });
  if (done) return ffi::Error::Success();
  return ffi::Error(ffi::ErrorCode::kResourceExhausted, "no memory for attention");
}

ffi::Error attention(ffi::ThreadPool pool, Heads query, Heads key, Heads value, Segments segments,
                     bool allow_bfloat16, std::string_view instruction_set,
                     ffi::Result<Heads> output) {
  const AttentionHead first{query.typed_data(),
                            key.typed_data(),
                            value.typed_data(),
                            nullptr,
                            output->typed_data(),
                            nullptr,
                            nullptr,
                            allow_bfloat16};
  return for_each_head(pool, {query, key, value, *output}, segments, first, instruction_set);
}

// `keys` are packed weights, with a group for each head of each layer.
ffi::Error relative_attention(ffi::ThreadPool pool, Heads query, Heads key, Heads value,
                              Segments segments, ffi::AnyBuffer keys, ffi::BufferR0<ffi::S32> layer,
                              Biases content_bias, Biases position_bias,
                              std::string_view instruction_set, ffi::Result<Heads> output) {
  const auto shape = query.dimensions(), packed = keys.dimensions();
  const int64_t heads = shape[2], size = shape[3], first_group = *layer.typed_data() * heads;
  const bool bfloat16 = keys.element_type() == ffi::BF16;
  const int64_t words = bfloat16 ? ceil_div(size, 2 * kChunkWords) * kChunkWords : size;
  if ((!bfloat16 && keys.element_type() != ffi::F32) || packed.size() != 5 || first_group < 0 ||
      first_group + heads > packed[0] || packed[2] != words || packed[3] != kPanelWidth ||
      packed[4] != 1 + bfloat16 || shape[1] + kSpareDistances > packed[1] * kPanelWidth / 2 ||
      !(content_bias.dimensions() == shape.last(2)) ||
      !(position_bias.dimensions() == shape.last(2))) {
    return ffi::Error::InvalidArgument("the shapes of the relative positions' arrays disagree");
  }
  const InstructionSet* set = find_instruction_set(instruction_set);
  if (set && bfloat16 && !set->has_bfloat16_attention) {
    return ffi::Error::InvalidArgument("this instruction set has no attention in bfloat16");
  }
  const int64_t columns = packed[1] * kPanelWidth;
  AttentionHead first{query.typed_data(),
                      key.typed_data(),
                      value.typed_data(),
                      nullptr,
                      output->typed_data(),
                      nullptr,
                      nullptr,
                      bfloat16};
  first.relative = {static_cast<const Word*>(keys.untyped_data()) + first_group * columns * words,
                    columns / 2, content_bias.typed_data(), position_bias.typed_data()};
  return for_each_head(pool, {query, key, value, *output}, segments, first, instruction_set,
                       columns * words);
}

ffi::Error attention_gradient(ffi::ThreadPool pool, Heads query, Heads key, Heads value,
                              Segments segments, Heads cotangent, std::string_view instruction_set,
                              ffi::Result<Heads> query_grad, ffi::Result<Heads> key_grad,
                              ffi::Result<Heads> value_grad) {
  const AttentionHead first{query.typed_data(),       key.typed_data(),
                            value.typed_data(),       cotangent.typed_data(),
                            query_grad->typed_data(), key_grad->typed_data(),
                            value_grad->typed_data(), false};
  return for_each_head(pool, {query, key, value, cotangent, *query_grad, *key_grad, *value_grad},
                       segments, first, instruction_set);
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
    inputs().Attr<bool>("allow_bfloat16").Attr<std::string_view>("instruction_set").Ret<Heads>());

XLA_FFI_DEFINE_HANDLER(kRelativeHandler, relative_attention,
                       inputs()
                           .Arg<ffi::AnyBuffer>()
                           .Arg<ffi::BufferR0<ffi::S32>>()
                           .Arg<Biases>()
                           .Arg<Biases>()
                           .Attr<std::string_view>("instruction_set")
                           .Ret<Heads>());

XLA_FFI_DEFINE_HANDLER(kGradientHandler, attention_gradient,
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

SONANT_EXPORT XLA_FFI_Error* sonant_relative_attention(XLA_FFI_CallFrame* frame) {
  return kRelativeHandler(frame);
}

SONANT_EXPORT XLA_FFI_Error* sonant_attention_gradient(XLA_FFI_CallFrame* frame) {
  return kGradientHandler(frame);
}

}  // namespace sonant
