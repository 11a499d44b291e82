// The XLA handlers for the depthwise convolutions.

#include <optional>

#include "library.h"
#include "xla/ffi/api/ffi.h"

namespace sonant {
namespace {

namespace ffi = xla::ffi;
using Segments = ffi::BufferR2<ffi::S32>;
using Vector = ffi::BufferR1<ffi::F32>;
using Matrix = ffi::BufferR2<ffi::F32>;

constexpr int64_t kFramesPerTask = 32;

const ffi::Error kShapesDisagree =
    ffi::Error::InvalidArgument("the shapes of the depthwise kernel's arrays disagree");

ffi::Error outcome(bool done) {
  if (done) return ffi::Error::Success();
  return ffi::Error(ffi::ErrorCode::kResourceExhausted, "no memory for a convolution");
}

template <typename Array>
bool has_shape(const Array& array, std::initializer_list<int64_t> shape) {
  const auto own = array.dimensions();
  return std::equal(own.begin(), own.end(), shape.begin(), shape.end());
}

// With a cotangent, the output is the gradient of the input.
ffi::Error gated_conv(ffi::ThreadPool pool, ffi::BufferR3<ffi::F32> input, Segments segments,
                      Matrix weights, Vector gain, Vector shift,
                      std::optional<ffi::BufferR3<ffi::F32>> cotangent, int64_t taps_before,
                      std::string_view instruction_set, ffi::ResultBufferR3<ffi::F32> output) {
  const auto shape = cotangent ? cotangent->dimensions() : output->dimensions();
  const int64_t batch = shape[0], frames = shape[1], size = shape[2];
  const int64_t taps = weights.dimensions()[0], width = cotangent ? 2 * size : size;
  if (size % kPanelWidth || !has_shape(*output, {batch, frames, width}) || taps < 1 ||
      !has_shape(input, {batch, frames, 2 * size}) || !has_shape(segments, {batch, frames}) ||
      !has_shape(weights, {taps, size}) || !has_shape(gain, {size}) || !has_shape(shift, {size})) {
    return kShapesDisagree;
  }
  const InstructionSet* set = find_instruction_set(instruction_set);
  if (!set) return ffi::Error::InvalidArgument(kUnknownInstructionSet);

  const int64_t per_row = ceil_div(frames, kFramesPerTask);
  return outcome(parallel_all(pool, pool.num_threads(), batch * per_row, [&](int64_t task) {
    const int64_t row = task / per_row * frames, first = task % per_row * kFramesPerTask;
    return set->gated_conv({input.typed_data() + 2 * row * size, segments.typed_data() + row,
                            weights.typed_data(), gain.typed_data(), shift.typed_data(),
                            output->typed_data() + row * width, frames, size, taps, taps_before,
                            first, std::min(frames, first + kFramesPerTask),
                            cotangent ? cotangent->typed_data() + row * size : nullptr});
  }));
}

// Frame j of a convolution's output is padding if frame 2j of its input is.
ffi::Error strided_conv(ffi::ThreadPool pool, ffi::BufferR4<ffi::F32> input, Segments segments,
                        Matrix weights, std::optional<Matrix> first_weights,
                        std::string_view instruction_set, ffi::ResultBufferR4<ffi::F32> output) {
  const auto in = input.dimensions();
  const int64_t batch = in[0], size = weights.dimensions()[1], stride = first_weights ? 4 : 2;
  const int64_t frames = ceil_div(in[1], stride), bands = ceil_div(in[2], stride);
  if (size % kPanelWidth || in[3] != (first_weights ? 1 : size) ||
      !has_shape(segments, {batch, in[1]}) || !has_shape(weights, {10, size}) ||
      (first_weights && !has_shape(*first_weights, {10, size})) ||
      !has_shape(*output, {batch, frames, bands, size})) {
    return kShapesDisagree;
  }
  const InstructionSet* set = find_instruction_set(instruction_set);
  if (!set) return ffi::Error::InvalidArgument(kUnknownInstructionSet);

  return outcome(parallel_all(pool, pool.num_threads(), batch * frames, [&](int64_t task) {
    const int64_t row = task / frames * in[1], middle = task % frames * stride;
    StridedConv conv{weights.typed_data(),
                     first_weights ? first_weights->typed_data() : nullptr,
                     {},
                     {},
                     output->typed_data() + task * bands * size,
                     in[2],
                     size};
    for (int64_t n = 0, t = middle - stride + 1; t < middle + stride; ++n, ++t) {
      if (t < 0 || t >= in[1] || !segments.typed_data()[row + t]) continue;
      conv.frames[n] = input.typed_data() + (row + t) * in[2] * in[3];
      if (n % 2) conv.first_is_valid[n / 2] = true;
    }
    if (conv.frames[stride - 1]) return set->strided_conv(conv);
    return std::fill_n(conv.output, bands * size, 0), true;
  }));
}

XLA_FFI_DEFINE_HANDLER(kGatedHandler, gated_conv,
                       ffi::Ffi::Bind()
                           .Ctx<ffi::ThreadPool>()
                           .Arg<ffi::BufferR3<ffi::F32>>()
                           .Arg<Segments>()
                           .Arg<Matrix>()
                           .Arg<Vector>()
                           .Arg<Vector>()
                           .OptionalArg<ffi::BufferR3<ffi::F32>>()
                           .Attr<int64_t>("taps_before")
                           .Attr<std::string_view>("instruction_set")
                           .Ret<ffi::BufferR3<ffi::F32>>());

XLA_FFI_DEFINE_HANDLER(kStridedHandler, strided_conv,
                       ffi::Ffi::Bind()
                           .Ctx<ffi::ThreadPool>()
                           .Arg<ffi::BufferR4<ffi::F32>>()
                           .Arg<Segments>()
                           .Arg<Matrix>()
                           .OptionalArg<Matrix>()
                           .Attr<std::string_view>("instruction_set")
                           .Ret<ffi::BufferR4<ffi::F32>>());

}  // namespace

SONANT_EXPORT XLA_FFI_Error* sonant_gated_conv(XLA_FFI_CallFrame* frame) {
  return kGatedHandler(frame);
}

SONANT_EXPORT XLA_FFI_Error* sonant_strided_conv(XLA_FFI_CallFrame* frame) {
  return kStridedHandler(frame);
}

}  // namespace sonant
