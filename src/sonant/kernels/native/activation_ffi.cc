// The XLA handler for an activation with its derivative.

#include <optional>

#include "library.h"
#include "xla/ffi/api/ffi.h"

namespace sonant {
namespace {

namespace ffi = xla::ffi;
using Values = ffi::Buffer<ffi::F32>;

constexpr int64_t kValuesPerTask = 65'536;

ffi::Error activate(ffi::ThreadPool pool, Values input, std::optional<Values> added,
                    std::string_view name, std::string_view instruction_set,
                    ffi::Result<Values> output, ffi::Result<Values> slopes) {
  const size_t count = input.element_count();
  if (count % kPanelWidth || output->element_count() != count || slopes->element_count() != count ||
      (added && added->element_count() != count) || (name != "gelu" && name != "silu")) {
    return ffi::Error::InvalidArgument("the activation kernel's arguments disagree");
  }
  const InstructionSet* set = find_instruction_set(instruction_set);
  if (!set) return ffi::Error::InvalidArgument(kUnknownInstructionSet);
  parallel_for(pool, pool.num_threads(), ceil_div(count, kValuesPerTask), [&](int64_t task) {
    const int64_t at = task * kValuesPerTask;
    set->activate({name == "gelu" ? Activation::kGelu : Activation::kSilu, input.typed_data() + at,
                   added ? added->typed_data() + at : nullptr, output->typed_data() + at,
                   slopes->typed_data() + at, std::min<int64_t>(kValuesPerTask, count - at)});
  });
  return ffi::Error::Success();
}

XLA_FFI_DEFINE_HANDLER(kActivationHandler, activate,
                       ffi::Ffi::Bind()
                           .Ctx<ffi::ThreadPool>()
                           .Arg<Values>()
                           .OptionalArg<Values>()
                           .Attr<std::string_view>("activation")
                           .Attr<std::string_view>("instruction_set")
                           .Ret<Values>()
                           .Ret<Values>());

}  // namespace

SONANT_EXPORT XLA_FFI_Error* sonant_activation(XLA_FFI_CallFrame* frame) {
  return kActivationHandler(frame);
}

}  // namespace sonant
