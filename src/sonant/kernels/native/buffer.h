// Scratch memory for the code that is compiled once per instruction set.
#pragma once

#include <stdint.h>
#include <stdlib.h>

namespace sonant {
namespace {

// Uninitialised memory, aligned for vectors. Its pointer is null if there was none to be had.
template <typename T>
class Buffer {
 public:
  explicit Buffer(int64_t count) {
    if (posix_memalign(&data_, 64, (count + 1) * sizeof(T)) != 0) data_ = nullptr;
  }
  Buffer(const Buffer&) = delete;
  Buffer& operator=(const Buffer&) = delete;
  ~Buffer() { free(data_); }
  operator T*() const { return static_cast<T*>(data_); }

 private:
  void* data_;
};

}  // namespace
}  // namespace sonant
