// The XLA handlers for a layer norm and its gradient.

#include <optional>

#include "library.h"
#include "xla/ffi/api/ffi.h"

namespace sonant {
namespace {

namespace ffi = xla::ffi;
using Vector = ffi::BufferR1<ffi::F32>;
using Frames = ffi::BufferR2<ffi::F32>;

constexpr int64_t kValuesPerTask = 65'536;

// Normalises each valid frame of `input`, or of its sum with `added`. The others give zeros. With a
// `cotangent`, the output is the input's gradient, and `weight_grads` gets the scale's and the
// bias's. With `sum`, that gets `input + added_weight * added`, which is what is normalised.
ffi::Error run(ffi::ThreadPool pool, ffi::BufferR1<ffi::S32> valid, Vector scale, Vector bias,
               Frames input, std::optional<Frames> added, float eps,
               std::string_view instruction_set, ffi::Result<Frames> output, const float* cotangent,
               float* weight_grads, float added_weight = 1, float* sum = nullptr) {
  const auto shape = input.dimensions();
  const int64_t frames = shape[0], size = shape[1];
  if (size < 1 || valid.dimensions()[0] != frames || scale.dimensions()[0] != size ||
      bias.dimensions()[0] != size || !(output->dimensions() == shape) ||
      (added && !(added->dimensions() == shape))) {
    return ffi::Error::InvalidArgument("the shapes of the layer norm kernel's arrays disagree");
  }
  const InstructionSet* set = find_instruction_set(instruction_set);
  if (!set) return ffi::Error::InvalidArgument(kUnknownInstructionSet);

  const int64_t per_task = 1 + kValuesPerTask / (sum ? 4 : 1) / size,
                tasks = ceil_div(frames, per_task);
  // Each task has sums of its own, so that their order does not depend on the threads.
  std::vector<float> sums(weight_grads ? tasks * 2 * size : 0);
  parallel_for(pool, pool.num_threads(), tasks, [&](int64_t task) {
    for (int64_t t = task * per_task; t < std::min(frames, (task + 1) * per_task); ++t) {
      NormFrame frame{input.typed_data() + t * size,
                      added ? added->typed_data() + t * size : nullptr,
                      scale.typed_data(),
                      bias.typed_data(),
                      output->typed_data() + t * size,
                      size,
                      eps};
      if (weight_grads) {
        frame.cotangent = cotangent + t * size;
        frame.scale_grad = &sums[task * 2 * size];
        frame.bias_grad = frame.scale_grad + size;
      }
      if (sum) frame.added_weight = added_weight, frame.sum = sum + t * size;
      if (valid.typed_data()[t]) {
        set->layer_norm(frame);
        continue;
      }
      std::fill_n(frame.output, size, 0);
      if (sum) std::fill_n(frame.sum, size, 0);
    }
  });
  if (weight_grads) std::fill_n(weight_grads, 2 * size, 0);
  for (size_t first = 0; first < sums.size(); first += 2 * size) {
    for (int64_t c = 0; c < 2 * size; ++c) weight_grads[c] += sums[first + c];
  }
  return ffi::Error::Success();
}

ffi::Error layer_norm(ffi::ThreadPool pool, ffi::BufferR1<ffi::S32> valid, Vector scale,
                      Vector bias, Frames input, std::optional<Frames> added, float eps,
                      std::string_view instruction_set, ffi::Result<Frames> output) {
  return run(pool, valid, scale, bias, input, added, eps, instruction_set, output, nullptr,
             nullptr);
}

ffi::Error residual_norm(ffi::ThreadPool pool, ffi::BufferR1<ffi::S32> valid, Vector scale,
                         Vector bias, Frames input, Frames added, float added_weight, float eps,
                         std::string_view instruction_set, ffi::Result<Frames> sum,
                         ffi::Result<Frames> output) {
  if (!(sum->dimensions() == input.dimensions())) {
    return ffi::Error::InvalidArgument("the shapes of the layer norm kernel's arrays disagree");
  }
  return run(pool, valid, scale, bias, input, added, eps, instruction_set, output, nullptr, nullptr,
             added_weight, sum->typed_data());
}

ffi::Error layer_norm_gradient(ffi::ThreadPool pool, ffi::BufferR1<ffi::S32> valid, Vector scale,
                               Frames cotangent, Frames input, std::optional<Frames> added,
                               float eps, std::string_view instruction_set,
                               ffi::Result<Frames> input_grad, ffi::Result<Frames> weight_grads) {
  if (!(cotangent.dimensions() == input.dimensions()) ||
      weight_grads->element_count() != 2 * scale.element_count()) {
    return ffi::Error::InvalidArgument("the shapes of the layer norm's gradients disagree");
  }
  return run(pool, valid, scale, scale, input, added, eps, instruction_set, input_grad,
             cotangent.typed_data(), weight_grads->typed_data());
}

XLA_FFI_DEFINE_HANDLER(kLayerNormHandler, layer_norm,
                       ffi::Ffi::Bind()
                           .Ctx<ffi::ThreadPool>()
                           .Arg<ffi::BufferR1<ffi::S32>>()
                           .Arg<Vector>()
                           .Arg<Vector>()
                           .Arg<Frames>()
                           .OptionalArg<Frames>()
                           .Attr<float>("eps")
                           .Attr<std::string_view>("instruction_set")
                           .Ret<Frames>());

XLA_FFI_DEFINE_HANDLER(kResidualNormHandler, residual_norm,
                       ffi::Ffi::Bind()
                           .Ctx<ffi::ThreadPool>()
                           .Arg<ffi::BufferR1<ffi::S32>>()
                           .Arg<Vector>()
                           .Arg<Vector>()
                           .Arg<Frames>()
                           .Arg<Frames>()
                           .Attr<float>("added_weight")
                           .Attr<float>("eps")
                           .Attr<std::string_view>("instruction_set")
                           .Ret<Frames>()
                           .Ret<Frames>());

XLA_FFI_DEFINE_HANDLER(kLayerNormGradientHandler, layer_norm_gradient,
                       ffi::Ffi::Bind()
                           .Ctx<ffi::ThreadPool>()
                           .Arg<ffi::BufferR1<ffi::S32>>()
                           .Arg<Vector>()
                           .Arg<Frames>()
                           .Arg<Frames>()
                           .OptionalArg<Frames>()
                           .Attr<float>("eps")
                           .Attr<std::string_view>("instruction_set")
                           .Ret<Frames>()
                           .Ret<Frames>());

}  // namespace

SONANT_EXPORT XLA_FFI_Error* sonant_layer_norm(XLA_FFI_CallFrame* frame) {
  return kLayerNormHandler(frame);
}

SONANT_EXPORT XLA_FFI_Error* sonant_residual_norm(XLA_FFI_CallFrame* frame) {
  return kResidualNormHandler(frame);
}

SONANT_EXPORT XLA_FFI_Error* sonant_layer_norm_gradient(XLA_FFI_CallFrame* frame) {
  return kLayerNormGradientHandler(frame);
}

}  // namespace sonant
