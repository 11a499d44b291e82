// A vector of floats as wide as the instruction set that this file is compiled for.
//
// The file is compiled once per instruction set into one library. So everything here has internal
// linkage and uses no template of the standard library: the linker keeps one copy of each shared
// inline function, and might keep the one that this CPU cannot run.
#pragma once

#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#if defined(__SSE2__)
#include <immintrin.h>
#endif

namespace sonant {
namespace {

#if defined(__AVX512F__)
constexpr int kLanes = 16;
#elif defined(__AVX2__)
constexpr int kLanes = 8;
#else
constexpr int kLanes = 4;
#endif

using Floats = float __attribute__((vector_size(4 * kLanes)));
using Ints = int32_t __attribute__((vector_size(4 * kLanes)));
using Bits = uint32_t __attribute__((vector_size(4 * kLanes)));

constexpr float kInfinity = __builtin_inff();

inline Floats splat(float value) { return value - Floats{}; }

inline Floats load(const float* from) {
  Floats values;
  memcpy(&values, from, sizeof values);
  return values;
}

inline void store(float* to, Floats values) { memcpy(to, &values, sizeof values); }

inline Bits load(const uint32_t* from) {
  Bits values;
  memcpy(&values, from, sizeof values);
  return values;
}

inline void store(uint32_t* to, Bits values) { memcpy(to, &values, sizeof values); }

// Starts to fetch some floats into the second-level cache.
inline void prefetch(const float* from, int64_t count) {
  for (int64_t at = 0; at < count; at += 16) __builtin_prefetch(from + at, 0, 2);
}

inline Floats gather(const float* from, Ints indices) {
  Floats values{};
  for (int lane = 0; lane < kLanes; ++lane) values[lane] = from[indices[lane]];
  return values;
}

// Gives `b` where either is NaN. Callers rely on that, both to drop a NaN and to keep one.
inline Floats max(Floats a, Floats b) {
#if defined(__AVX512F__)
  return _mm512_maskz_max_ps(0xffff, a, b);
#elif defined(__AVX2__)
  return _mm256_max_ps(a, b);
#elif defined(__SSE2__)
  return _mm_max_ps(a, b);
#else
  return a > b ? a : b;
#endif
}

// Whether a comparison held in any lane.
inline bool any(Ints mask) {
#if defined(__AVX512F__)
  return _mm512_test_epi32_mask((__m512i)mask, (__m512i)mask);
#elif defined(__AVX2__)
  return _mm256_movemask_ps((Floats)mask);
#elif defined(__SSE2__)
  return _mm_movemask_ps((Floats)mask);
#else
  return mask[0] | mask[1] | mask[2] | mask[3];
#endif
}

// Combines the lanes as a tree, for a short chain of dependent operations.
template <int kCount = kLanes, typename Combine>
inline float reduce(Floats values, Combine combine, int first = 0) {
  if constexpr (kCount == 1) {
    return values[first];
  } else {
    return combine(reduce<kCount / 2>(values, combine, first),
                   reduce<kCount / 2>(values, combine, first + kCount / 2));
  }
}

inline float sum_of(Floats values) {
  return reduce(values, [](float a, float b) { return a + b; });
}

inline float max_of(Floats values) {
#if defined(__AVX512F__)
  values = max(values, _mm512_maskz_shuffle_f32x4(0xffff, values, values, 0x4e));
  values = max(values, _mm512_maskz_shuffle_f32x4(0xffff, values, values, 0xb1));
  values = max(values, _mm512_maskz_permute_ps(0xffff, values, 0x4e));
  return max(values, _mm512_maskz_permute_ps(0xffff, values, 0xb1))[0];
#else
  return reduce(values, [](float a, float b) { return a > b ? a : b; });
#endif
}

// Uninitialised scratch memory, aligned for vectors. Its pointer is null if there was none to be
// had.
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
