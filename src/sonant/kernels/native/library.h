// What the XLA handlers share: the choice of an instruction set, and a parallel loop.
#pragma once

#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <memory>
#include <mutex>
#include <string_view>
#include <thread>
#include <vector>

#include "kernels.h"

#define SONANT_EXPORT extern "C" __attribute__((visibility("default")))

namespace sonant {

struct InstructionSet {
  const char* name;
  bool (*ctc_row)(const CtcRow&);
  void (*layer_norm)(const NormFrame&);
  bool (*pack_weights)(const WeightsToPack&);
  bool (*quantize)(const MatmulBlock&);
  bool (*matmul)(const MatmulBlock&);
  bool (*gated_conv)(const GatedConv&);
  bool (*strided_conv)(const StridedConv&);
  bool (*dense)(const DenseBlock&);
  bool (*attention_head)(const AttentionHead&);
  bool (*pack_memory)(const MemoryToPack&);
  bool (*cross_attention_head)(const CrossAttentionHead&);
  bool (*cached_attention_row)(const CachedAttentionRow&);
  void (*picked_softmax)(const PickedSoftmax&);
  bool (*lattice_row)(const LatticeRow&);
  void (*activate)(const ActivationBlock&);
  bool has_bfloat16_attention = false;
  void (*round_operand)(const RoundedOperand&) = nullptr;  // Only a CPU with bfloat16 has it.
};

// The one with this name, or the fastest for an empty name. Null if this CPU cannot run it.
const InstructionSet* find_instruction_set(std::string_view name);

// Splits a matmul into blocks, of which `share` threads will each get the same number.
void split_into_blocks(const MatmulBlock& whole, int64_t share, std::vector<MatmulBlock>& blocks);

inline int64_t ceil_div(int64_t count, int64_t size) { return (count + size - 1) / size; }

// Below this many multiplications, waking a thread costs more than it saves.
constexpr int64_t kMultiplicationsPerThread = 2'000'000;

constexpr int kYieldsBeforeSleep = 300;

constexpr char kUnknownInstructionSet[] = "instruction_set is not one that this CPU can run";

// Calls `body(i)` for each i below `count`, on up to `num_threads` threads.
//
// The caller may itself be running on the pool. It works too, and waits only for items that a
// running thread has claimed, never for a queued task. So a full pool cannot deadlock it. A task
// that starts late finds nothing to claim, and touches only the state that it co-owns.
template <typename Pool, typename Body>
void parallel_for(Pool& pool, int64_t num_threads, int64_t count, const Body& body) {
  struct State {
    std::atomic<int64_t> next{0}, done{0};
    std::mutex mutex;
    std::condition_variable all_done;
  };
  const auto state = std::make_shared<State>();
  const auto work = [state, count, body = &body] {
    int64_t done = 0;
    for (int64_t i; (i = state->next++) < count; ++done) (*body)(i);
    if ((state->done += done) < count) return;
    const std::lock_guard lock(state->mutex);
    state->all_done.notify_one();
  };

  for (int64_t i = 1; i < std::min(num_threads, count); ++i) pool.Schedule([work] { work(); });
  work();
  // The others mostly end sooner than this thread could fall asleep and be woken.
  for (int i = 0; i < kYieldsBeforeSleep && state->done < count; ++i) std::this_thread::yield();
  std::unique_lock lock(state->mutex);
  state->all_done.wait(lock, [&] { return state->done == count; });
}

// `parallel_for`, for a `body` that returns false if it ran out of memory. Says whether none did.
template <typename Pool, typename Body>
bool parallel_all(Pool& pool, int64_t num_threads, int64_t count, const Body& body) {
  std::atomic<bool> succeeded{true};
  parallel_for(pool, num_threads, count, [&](int64_t i) {
    if (!body(i)) succeeded = false;
  });
  return succeeded;
}

}  // namespace sonant
