// The XLA handler for a prepared layer norm.

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string_view>

#include "library.h"
#include "parallel_for.h"
#include "xla/ffi/api/ffi.h"

namespace sonant {
namespace {

namespace ffi = xla::ffi;

constexpr int64_t kValuesPerTask = 32'768;

// Normalises each valid frame of `input`, or of its sum with `added`. The others give zeros.
ffi::Error layer_norm(ffi::ThreadPool pool, ffi::BufferR1<ffi::S32> valid,
                      ffi::BufferR1<ffi::F32> scale, ffi::BufferR1<ffi::F32> bias,
                      ffi::BufferR2<ffi::F32> input, std::optional<ffi::BufferR2<ffi::F32>> added,
                      float eps, std::string_view instruction_set,
                      ffi::ResultBufferR2<ffi::F32> output) {
  const auto shape = input.dimensions();
  const int64_t frames = shape[0], size = shape[1];
  if (size < 1 || valid.dimensions()[0] != frames || scale.dimensions()[0] != size ||
      bias.dimensions()[0] != size || !(output->dimensions() == shape) ||
      (added && !(added->dimensions() == shape))) {
    return ffi::Error::InvalidArgument("the shapes of the layer norm kernel's arrays disagree");
  }
  const InstructionSet* set = find_instruction_set(instruction_set);
  if (!set) return ffi::Error::InvalidArgument(kUnknownInstructionSet);

  const int64_t per_task = 1 + kValuesPerTask / size;
  parallel_for(pool, pool.num_threads(), (frames + per_task - 1) / per_task, [&](int64_t task) {
    for (int64_t t = task * per_task; t < std::min(frames, (task + 1) * per_task); ++t) {
      float* const to = output->typed_data() + t * size;
      if (!valid.typed_data()[t]) {
        std::fill_n(to, size, 0);
        continue;
      }
      set->layer_norm({input.typed_data() + t * size,
                       added ? added->typed_data() + t * size : nullptr, scale.typed_data(),
                       bias.typed_data(), to, size, eps});
    }
  });
  return ffi::Error::Success();
}

XLA_FFI_DEFINE_HANDLER(kLayerNormHandler, layer_norm,
                       ffi::Ffi::Bind()
                           .Ctx<ffi::ThreadPool>()
                           .Arg<ffi::BufferR1<ffi::S32>>()
                           .Arg<ffi::BufferR1<ffi::F32>>()
                           .Arg<ffi::BufferR1<ffi::F32>>()
                           .Arg<ffi::BufferR2<ffi::F32>>()
                           .OptionalArg<ffi::BufferR2<ffi::F32>>()
                           .Attr<float>("eps")
                           .Attr<std::string_view>("instruction_set")
                           .Ret<ffi::BufferR2<ffi::F32>>());

}  // namespace

SONANT_EXPORT XLA_FFI_Error* sonant_layer_norm(XLA_FFI_CallFrame* frame) {
  return kLayerNormHandler(frame);
}

}  // namespace sonant
