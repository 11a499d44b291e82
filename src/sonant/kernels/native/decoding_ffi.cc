// The XLA handlers for a decoder's attention: checks, then a task for each head or row.

#include "library.h"
#include "xla/ffi/api/ffi.h"

namespace sonant {
namespace {

namespace ffi = xla::ffi;
using Heads = ffi::BufferR4<ffi::F32>;  // [batch, time, heads, size]
using Mask = ffi::BufferR2<ffi::S32>;   // [batch, time]
using Index = ffi::BufferR0<ffi::S32>;
using Stacked = ffi::Buffer<ffi::F32, 5>;

// Reading a key or a value from memory takes as long as this many multiplications.
constexpr int64_t kMultiplicationsPerRead = 16;

ffi::Error disagree() {
  return ffi::Error::InvalidArgument("the shapes of the decoding kernel's arrays disagree");
}

// Runs `body(set, task)` on as many threads as reading so many values is worth.
template <typename Body>
ffi::Error run(ffi::ThreadPool& pool, std::string_view instruction_set, int64_t num_reads,
               int64_t num_tasks, const Body& body) {
  const InstructionSet* set = find_instruction_set(instruction_set);
  if (!set) return ffi::Error::InvalidArgument(kUnknownInstructionSet);
  const int64_t wanted = num_reads * kMultiplicationsPerRead / kMultiplicationsPerThread;
  if (parallel_all(pool, std::min(pool.num_threads(), wanted), num_tasks,
                   [&](int64_t task) { return body(*set, task); })) {
    return ffi::Error::Success();
  }
  return ffi::Error(ffi::ErrorCode::kResourceExhausted, "no memory for attention");
}

// The keys and values of one head.
int64_t entries_per_head(int64_t frames, int64_t size) {
  const auto padded = [](int64_t count) { return ceil_div(count, kStripColumns) * kStripColumns; };
  return 2 * padded(frames) * padded(size);
}

bool holds(const ffi::AnyBuffer& entries, int64_t count) {
  return (entries.element_type() == ffi::S8 || entries.element_type() == ffi::F32) &&
         static_cast<int64_t>(entries.element_count()) == count;
}

MemoryHead head_of(const ffi::AnyBuffer& entries, int64_t index, float* affine,
                   const int32_t* segments, int64_t frames, int64_t size) {
  const int64_t bytes = entries_per_head(frames, size) * ffi::ByteWidth(entries.element_type());
  return {static_cast<char*>(entries.untyped_data()) + index * bytes,
          entries.element_type() == ffi::S8,
          affine,
          segments,
          frames,
          size};
}

// Of one row.
ffi::Error pack_memory(ffi::ThreadPool pool, Heads key, Heads value, Mask segments,
                       std::string_view instruction_set, ffi::Result<ffi::AnyBuffer> entries,
                       ffi::ResultBufferR4<ffi::F32> affine) {
  const auto shape = key.dimensions();
  const int64_t frames = shape[1], heads = shape[2], size = shape[3];
  if (shape[0] != 1 || !(value.dimensions() == shape) ||
      !(segments.dimensions() == shape.first(2)) ||
      !holds(*entries, heads * entries_per_head(frames, size)) ||
      static_cast<int64_t>(affine->element_count()) != 3 * heads * size) {
    return disagree();
  }
  const auto pack_head = [&](const InstructionSet& set, int64_t h) {
    const MemoryHead packed = head_of(*entries, h, affine->typed_data() + 3 * h * size,
                                      segments.typed_data(), frames, size);
    return set.pack_memory(
        {packed, key.typed_data() + h * size, value.typed_data() + h * size, heads * size});
  };
  return run(pool, instruction_set, 2 * key.element_count(), heads, pack_head);
}

// `rows` are the entries of each row. They, `segments` and `affine` have layers on a first axis.
ffi::Error cross_attention(ffi::ThreadPool pool, Heads query, Mask valid,
                           ffi::BufferR3<ffi::S32> segments, Stacked affine, Index layer_index,
                           ffi::RemainingArgs rows, std::string_view instruction_set,
                           ffi::Result<Heads> output, ffi::ResultBufferR4<ffi::F32> weights) {
  const auto shape = query.dimensions();
  const int64_t batch = shape[0], queries = shape[1], heads = shape[2], size = shape[3];
  const int64_t layers = segments.dimensions()[0], frames = segments.dimensions()[2];
  const int64_t layer = *layer_index.typed_data();
  if (static_cast<int64_t>(rows.size()) != batch || segments.dimensions()[1] != batch ||
      layer < 0 || layer >= layers || !(valid.dimensions() == shape.first(2)) ||
      !(output->dimensions() == shape) ||
      static_cast<int64_t>(affine.element_count()) != layers * batch * heads * 3 * size ||
      static_cast<int64_t>(weights->element_count()) != batch * heads * queries * frames) {
    return disagree();
  }
  std::vector<ffi::AnyBuffer> entries;
  int64_t num_reads = 0;
  for (int64_t b = 0; b < batch; ++b) {
    const auto row = rows.get<ffi::AnyBuffer>(b);
    if (!row || !holds(*row, layers * heads * entries_per_head(frames, size))) return disagree();
    entries.push_back(*row);
    const int32_t* own = valid.typed_data() + b * queries;
    if (std::count(own, own + queries, 0) < queries) num_reads += 2 * frames * heads * size;
  }
  const auto attend = [&](const InstructionSet& set, int64_t task) {
    const int64_t b = task / heads, h = task % heads, row = layer * batch + b;
    const int64_t offset = (b * queries * heads + h) * size;
    const MemoryHead memory =
        head_of(entries[b], layer * heads + h, affine.typed_data() + (row * heads + h) * 3 * size,
                segments.typed_data() + row * frames, frames, size);
    return set.cross_attention_head({memory, query.typed_data() + offset,
                                     valid.typed_data() + b * queries, queries, heads * size,
                                     output->typed_data() + offset,
                                     weights->typed_data() + task * queries * frames});
  };
  return run(pool, instruction_set, num_reads, batch * heads, attend);
}

// `cache` is [capacity, layers, batch, 2, heads * size], and is updated in place.
ffi::Error cached_attention(ffi::ThreadPool pool, Heads query, Heads key, Heads value, Mask valid,
                            Stacked cache, Mask lengths, Mask origins, Index layer_index,
                            std::string_view instruction_set, ffi::Result<Heads> output,
                            ffi::Result<Stacked> updated) {
  const auto shape = query.dimensions(), held = cache.dimensions();
  const int64_t batch = shape[0], frames = shape[1], width = shape[2] * shape[3];
  const int64_t capacity = held[0], layers = held[1], layer = *layer_index.typed_data();
  const int32_t* const origin = origins.typed_data();
  if (!(key.dimensions() == shape) || !(value.dimensions() == shape) ||
      !(output->dimensions() == shape) || !(valid.dimensions() == shape.first(2)) ||
      updated->typed_data() != cache.typed_data() || held[2] != batch || held[3] != 2 ||
      held[4] != width || layer < 0 || layer >= layers ||
      !(lengths.dimensions() == held.first(3).last(2)) || origins.dimensions()[0] != batch ||
      origins.dimensions()[1] != capacity) {
    return disagree();
  }
  const int32_t* const length = lengths.typed_data() + layer * batch;
  int64_t num_reads = 0;
  for (int64_t b = 0; b < batch; ++b) {
    const auto is_outside = [&](int32_t row) { return row < 0 || row >= batch; };
    const int32_t* const own = origin + b * capacity;
    if (length[b] < 0 ||
        std::any_of(own, own + std::min<int64_t>(length[b], capacity), is_outside)) {
      return ffi::Error::InvalidArgument("a key-value cache names a row that it lacks");
    }
    const int32_t* const is_valid = valid.typed_data() + b * frames;
    num_reads += (frames - std::count(is_valid, is_valid + frames, 0)) * length[b] * 2 * width;
  }
  const auto attend = [&](const InstructionSet& set, int64_t b) {
    const int64_t offset = b * frames * width;
    return set.cached_attention_row(
        {query.typed_data() + offset, key.typed_data() + offset, value.typed_data() + offset,
         output->typed_data() + offset, valid.typed_data() + b * frames,
         updated->typed_data() + layer * batch * 2 * width, origin + b * capacity, b, length[b],
         capacity, layers * batch * 2 * width, frames, shape[2], shape[3]});
  };
  return run(pool, instruction_set, num_reads, batch, attend);
}

auto on_pool() { return ffi::Ffi::Bind().Ctx<ffi::ThreadPool>(); }

XLA_FFI_DEFINE_HANDLER(kPackHandler, pack_memory,
                       on_pool()
                           .Arg<Heads>()
                           .Arg<Heads>()
                           .Arg<Mask>()
                           .Attr<std::string_view>("instruction_set")
                           .Ret<ffi::AnyBuffer>()
                           .Ret<ffi::BufferR4<ffi::F32>>());

XLA_FFI_DEFINE_HANDLER(kCrossHandler, cross_attention,
                       on_pool()
                           .Arg<Heads>()
                           .Arg<Mask>()
                           .Arg<ffi::BufferR3<ffi::S32>>()
                           .Arg<Stacked>()
                           .Arg<Index>()
                           .RemainingArgs()
                           .Attr<std::string_view>("instruction_set")
                           .Ret<Heads>()
                           .Ret<ffi::BufferR4<ffi::F32>>());

XLA_FFI_DEFINE_HANDLER(kCachedHandler, cached_attention,
                       on_pool()
                           .Arg<Heads>()
                           .Arg<Heads>()
                           .Arg<Heads>()
                           .Arg<Mask>()
                           .Arg<Stacked>()
                           .Arg<Mask>()
                           .Arg<Mask>()
                           .Arg<Index>()
                           .Attr<std::string_view>("instruction_set")
                           .Ret<Heads>()
                           .Ret<Stacked>());

// XLA has no array that it does not first fill, and the pages that it fills become resident.
XLA_FFI_DEFINE_HANDLER(
    kUninitializedHandler, [](ffi::Result<ffi::AnyBuffer>) { return ffi::Error::Success(); },
    ffi::Ffi::Bind().Ret<ffi::AnyBuffer>());

}  // namespace

SONANT_EXPORT XLA_FFI_Error* sonant_pack_memory(XLA_FFI_CallFrame* frame) {
  return kPackHandler(frame);
}

SONANT_EXPORT XLA_FFI_Error* sonant_cross_attention(XLA_FFI_CallFrame* frame) {
  return kCrossHandler(frame);
}

SONANT_EXPORT XLA_FFI_Error* sonant_cached_attention(XLA_FFI_CallFrame* frame) {
  return kCachedHandler(frame);
}

SONANT_EXPORT XLA_FFI_Error* sonant_uninitialized(XLA_FFI_CallFrame* frame) {
  return kUninitializedHandler(frame);
}

}  // namespace sonant
