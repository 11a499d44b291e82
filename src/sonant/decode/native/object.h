// What `library.py` expects of the native objects and functions that it calls.
#pragma once

#include <cstdint>
#include <exception>

// Marks the functions that Python calls through ctypes. No exception may leave one.
#define SONANT_EXPORT extern "C" __attribute__((visibility("default")))

namespace sonant {

// Python owns these through a pointer, and ends them with `sonant_free`.
struct Object {
  virtual ~Object() = default;
};

// The result of `work` as a whole number, or -1 if memory ran out.
template <typename Work>
int64_t Guarded(Work work) noexcept {
  try {
    return (int64_t)work();
  } catch (const std::exception&) {
    return -1;
  }
}

}  // namespace sonant
