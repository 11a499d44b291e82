// A parallel loop on a thread pool that the caller may itself be running on.
#pragma once

#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <memory>
#include <mutex>

namespace sonant {

// Calls `body(i)` for each i below `count`, on up to `num_threads` threads.
//
// The caller works too, and waits only for items that a running thread has claimed, never for a
// queued task. So a full pool cannot deadlock it. A task that starts late finds nothing to claim,
// and touches only the state that it co-owns.
template <typename Pool, typename Body>
void parallel_for(Pool& pool, int64_t num_threads, int64_t count, const Body& body) {
  struct State {
    std::atomic<int64_t> next{0};
    std::mutex mutex;
    std::condition_variable all_done;
    int64_t done = 0;
  };
  const auto state = std::make_shared<State>();
  const auto work = [state, count, body = &body] {
    int64_t done = 0;
    for (int64_t i; (i = state->next++) < count; ++done) (*body)(i);
    const std::lock_guard lock(state->mutex);
    if ((state->done += done) == count) state->all_done.notify_one();
  };

  for (int64_t i = 1; i < std::min(num_threads, count); ++i) pool.Schedule([work] { work(); });
  work();
  std::unique_lock lock(state->mutex);
  state->all_done.wait(lock, [&] { return state->done == count; });
}

}  // namespace sonant
