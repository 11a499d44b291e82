// The XLA handler for the CTC loss of a batch.

#include <limits>
#include <optional>

#include "library.h"
#include "xla/ffi/api/ffi.h"

namespace sonant {
namespace {

namespace ffi = xla::ffi;

// Below this many lattice positions and logits, waking a thread costs more than it saves.
constexpr int64_t kWorkPerThread = 20'000;

bool has_good_values(const CtcRow& row, int64_t max_frames, int64_t max_labels) {
  if (row.num_frames < 0 || row.num_frames > max_frames) return false;
  if (row.num_labels < 0 || row.num_labels > max_labels) return false;
  return std::all_of(row.labels, row.labels + row.num_labels, [&](int32_t label) {
    return label >= 0 && label < row.num_classes && label != row.blank;
  });
}

// Deals with padding and bad values, so that `ctc_row` meets neither.
bool run_row(const InstructionSet& set, const CtcRow& row, int64_t max_frames, int64_t max_labels) {
  const int64_t valid = std::clamp<int64_t>(row.num_frames, 0, max_frames) * row.num_classes;
  if (row.gradient) std::fill(row.gradient + valid, row.gradient + max_frames * row.num_classes, 0);
  if (has_good_values(row, max_frames, max_labels)) return set.ctc_row(row);

  *row.loss = std::numeric_limits<float>::quiet_NaN();
  if (row.gradient) std::fill_n(row.gradient, valid, *row.loss);
  return true;
}

// The results are the loss and, if it is wanted, the gradient.
ffi::Error ctc(ffi::ThreadPool pool, ffi::BufferR3<ffi::F32> logits,
               ffi::BufferR1<ffi::S32> lengths, ffi::BufferR2<ffi::S32> labels,
               ffi::BufferR1<ffi::S32> label_lengths, int64_t blank,
               std::string_view instruction_set, ffi::ResultBufferR1<ffi::F32> loss,
               std::optional<ffi::ResultBufferR3<ffi::F32>> gradient) {
  const int64_t num_rows = logits.dimensions()[0];
  const int64_t max_frames = logits.dimensions()[1];
  const int64_t num_classes = logits.dimensions()[2];
  const int64_t max_labels = labels.dimensions()[1];
  if (lengths.dimensions()[0] != num_rows || labels.dimensions()[0] != num_rows ||
      label_lengths.dimensions()[0] != num_rows || loss->dimensions()[0] != num_rows ||
      (gradient && (*gradient)->element_count() != logits.element_count())) {
    return ffi::Error::InvalidArgument("the shapes of the CTC kernel's arrays disagree");
  }
  if (blank < 0 || blank >= num_classes) {
    return ffi::Error::InvalidArgument("blank is not one of the logits' classes");
  }
  const InstructionSet* set = find_instruction_set(instruction_set);
  if (!set) return ffi::Error::InvalidArgument(kUnknownInstructionSet);

  const int64_t work = num_rows * max_frames * (num_classes + max_labels);
  const int64_t num_threads = std::min(pool.num_threads(), work / kWorkPerThread);
  const bool done = parallel_all(pool, num_threads, num_rows, [&](int64_t b) {
    const int64_t offset = b * max_frames * num_classes;
    const CtcRow row{
        logits.typed_data() + offset,  labels.typed_data() + b * max_labels,
        lengths.typed_data()[b],       num_classes,
        label_lengths.typed_data()[b], blank,
        loss->typed_data() + b,        gradient ? (*gradient)->typed_data() + offset : nullptr};
    return run_row(*set, row, max_frames, max_labels);
  });
  if (done) return ffi::Error::Success();
  return ffi::Error(ffi::ErrorCode::kResourceExhausted, "no memory for the CTC lattice");
}

XLA_FFI_DEFINE_HANDLER(kCtcHandler, ctc,
                       ffi::Ffi::Bind()
                           .Ctx<ffi::ThreadPool>()
                           .Arg<ffi::BufferR3<ffi::F32>>()
                           .Arg<ffi::BufferR1<ffi::S32>>()
                           .Arg<ffi::BufferR2<ffi::S32>>()
                           .Arg<ffi::BufferR1<ffi::S32>>()
                           .Attr<int64_t>("blank")
                           .Attr<std::string_view>("instruction_set")
                           .Ret<ffi::BufferR1<ffi::F32>>()
                           .OptionalRet<ffi::BufferR3<ffi::F32>>());

}  // namespace

SONANT_EXPORT XLA_FFI_Error* sonant_ctc(XLA_FFI_CallFrame* frame) { return kCtcHandler(frame); }

}  // namespace sonant
