// The XLA handlers for a transducer's loss: the softmax of its nodes, and its lattices.

#include <optional>

#include "library.h"
#include "xla/ffi/api/ffi.h"

namespace sonant {
namespace {

namespace ffi = xla::ffi;
using Nodes = ffi::BufferR3<ffi::F32>;  // [batch, nodes, classes or picks]
using Picks = ffi::BufferR3<ffi::S32>;  // [batch, nodes, 2]

// About as long as it takes to wake a thread.
constexpr int64_t kLogitsPerTask = 50'000, kArcsPerThread = 10'000;

constexpr char kShapesDisagree[] = "the shapes of the transducer kernel's arrays disagree";

// With a cotangent, the output is the gradient of the logits.
ffi::Error softmax(ffi::ThreadPool pool, Nodes logits, Picks picks, std::optional<Nodes> cotangent,
                   std::string_view instruction_set, ffi::Result<Nodes> output) {
  const auto shape = logits.dimensions(), picked = picks.dimensions();
  if (!(picked.first(2) == shape.first(2)) || picked[2] != 2 ||
      !(output->dimensions() == (cotangent ? shape : picked)) ||
      (cotangent && !(cotangent->dimensions() == picked))) {
    return ffi::Error::InvalidArgument(kShapesDisagree);
  }
  const InstructionSet* set = find_instruction_set(instruction_set);
  if (!set) return ffi::Error::InvalidArgument(kUnknownInstructionSet);

  const int64_t count = shape[0] * shape[1], step = ceil_div(kLogitsPerTask, shape[2] + 32);
  parallel_for(pool, pool.num_threads(), ceil_div(count, step), [&](int64_t task) {
    set->picked_softmax({logits.typed_data(), picks.typed_data(),
                         cotangent ? cotangent->typed_data() : nullptr, output->typed_data(),
                         shape[2], task * step, std::min(count, (task + 1) * step)});
  });
  return ffi::Error::Success();
}

// Arc a advances by `frames[a]` frames and `labels[a]` labels. The caller bounds the lengths.
ffi::Error lattice(ffi::ThreadPool pool, ffi::BufferR4<ffi::F32> log_probs,
                   ffi::BufferR1<ffi::S32> lengths, ffi::BufferR1<ffi::S32> label_lengths,
                   ffi::Span<const int64_t> frames, ffi::Span<const int64_t> labels,
                   std::string_view instruction_set, ffi::ResultBufferR1<ffi::F32> loss,
                   std::optional<ffi::ResultBufferR4<ffi::F32>> posteriors) {
  const auto shape = log_probs.dimensions();
  const int64_t batch = shape[0], num_arcs = shape[3], size = shape[1] * shape[2] * num_arcs;
  if (lengths.dimensions()[0] != batch || label_lengths.dimensions()[0] != batch ||
      loss->dimensions()[0] != batch || shape[2] < 1 || frames.size() != labels.size() ||
      static_cast<int64_t>(frames.size()) != num_arcs ||
      (posteriors && !((*posteriors)->dimensions() == shape))) {
    return ffi::Error::InvalidArgument(kShapesDisagree);
  }
  std::vector<Arc> arcs;
  for (int64_t a = 0; a < num_arcs; ++a) {
    if (frames[a] < 0 || labels[a] < 0 || labels[a] > 1 || frames[a] + labels[a] == 0) {
      return ffi::Error::InvalidArgument("an arc must advance by some frames, a label, or both");
    }
    arcs.push_back({frames[a], labels[a]});
  }
  const InstructionSet* set = find_instruction_set(instruction_set);
  if (!set) return ffi::Error::InvalidArgument(kUnknownInstructionSet);

  const int64_t num_threads = std::min(pool.num_threads(), batch * size / kArcsPerThread);
  const bool done = parallel_all(pool, num_threads, batch, [&](int64_t b) {
    float* const own = posteriors ? (*posteriors)->typed_data() + b * size : nullptr;
    if (own) std::fill_n(own, size, 0);
    return set->lattice_row({log_probs.typed_data() + b * size, arcs.data(), num_arcs,
                             std::clamp<int64_t>(lengths.typed_data()[b], 0, shape[1]),
                             std::clamp<int64_t>(label_lengths.typed_data()[b], 0, shape[2] - 1),
                             shape[2] * num_arcs, loss->typed_data() + b, own});
  });
  if (done) return ffi::Error::Success();
  return ffi::Error(ffi::ErrorCode::kResourceExhausted, "no memory for a transducer's lattice");
}

XLA_FFI_DEFINE_HANDLER(kSoftmaxHandler, softmax,
                       ffi::Ffi::Bind()
                           .Ctx<ffi::ThreadPool>()
                           .Arg<Nodes>()
                           .Arg<Picks>()
                           .OptionalArg<Nodes>()
                           .Attr<std::string_view>("instruction_set")
                           .Ret<Nodes>());

XLA_FFI_DEFINE_HANDLER(kLatticeHandler, lattice,
                       ffi::Ffi::Bind()
                           .Ctx<ffi::ThreadPool>()
                           .Arg<ffi::BufferR4<ffi::F32>>()
                           .Arg<ffi::BufferR1<ffi::S32>>()
                           .Arg<ffi::BufferR1<ffi::S32>>()
                           .Attr<ffi::Span<const int64_t>>("frames")
                           .Attr<ffi::Span<const int64_t>>("labels")
                           .Attr<std::string_view>("instruction_set")
                           .Ret<ffi::BufferR1<ffi::F32>>()
                           .OptionalRet<ffi::BufferR4<ffi::F32>>());

}  // namespace

SONANT_EXPORT XLA_FFI_Error* sonant_picked_softmax(XLA_FFI_CallFrame* frame) {
  return kSoftmaxHandler(frame);
}

SONANT_EXPORT XLA_FFI_Error* sonant_lattice(XLA_FFI_CallFrame* frame) {
  return kLatticeHandler(frame);
}

}  // namespace sonant
