// Relaxed atomic operations on integers, for code that both devices run with many threads.
#pragma once

#include <cstdint>

#include "kernels/runtime/host_device.h"

// NOLINTBEGIN(readability-non-const-parameter): the builtins write through these pointers.
namespace shoal::atomic {

// A word that other threads may be writing. Either of its values must do.
template <typename T>
SHOAL_HOST_DEVICE T Peek(const T* word) {
#ifdef __CUDA_ARCH__
  return *word;
#else
  return __atomic_load_n(word, __ATOMIC_RELAXED);
#endif
}

// Other threads may be writing the same value.
SHOAL_HOST_DEVICE void Put(uint32_t* word, uint32_t value) {
#ifdef __CUDA_ARCH__
  *word = value;
#else
  __atomic_store_n(word, value, __ATOMIC_RELAXED);
#endif
}

// Makes the word at least `value`.
SHOAL_HOST_DEVICE void Raise(uint64_t* word, uint64_t value) {
  uint64_t held = Peek(word);
#ifdef __CUDA_ARCH__
  if (held < value) {
    atomicMax(reinterpret_cast<unsigned long long*>(word), static_cast<unsigned long long>(value));
  }
#else
  while (held < value && !__atomic_compare_exchange_n(word, &held, value, true, __ATOMIC_RELAXED,
                                                      __ATOMIC_RELAXED)) {
  }
#endif
}

// This and the functions below return the word's value before.
SHOAL_HOST_DEVICE int32_t Add(int32_t* word, int32_t value) {
#ifdef __CUDA_ARCH__
  return atomicAdd(word, value);
#else
  return __atomic_fetch_add(word, value, __ATOMIC_RELAXED);
#endif
}

SHOAL_HOST_DEVICE int64_t Add(int64_t* word, int64_t value) {
#ifdef __CUDA_ARCH__
  return static_cast<int64_t>(atomicAdd(reinterpret_cast<unsigned long long*>(word), value));
#else
  return __atomic_fetch_add(word, value, __ATOMIC_RELAXED);
#endif
}

// Adds 1. The threads of a warp that name one word do so together.
template <typename T>
SHOAL_HOST_DEVICE T Increment(T* word) {
#ifdef __CUDA_ARCH__
  const unsigned peers = __match_any_sync(__activemask(), reinterpret_cast<uint64_t>(word));
  const int earlier = __popc(peers & ((1U << threadIdx.x % 32) - 1));
  const T first = earlier == 0 ? Add(word, __popc(peers)) : 0;
  return __shfl_sync(peers, first, __ffs(peers) - 1) + earlier;
#else
  return Add(word, 1);
#endif
}

SHOAL_HOST_DEVICE uint32_t CompareAndSwap(uint32_t* word, uint32_t expected, uint32_t value) {
#ifdef __CUDA_ARCH__
  return atomicCAS(word, expected, value);
#else
  __atomic_compare_exchange_n(word, &expected, value, false, __ATOMIC_RELAXED, __ATOMIC_RELAXED);
  return expected;
#endif
}

// Replaces the word by change(word).
template <typename Change>
SHOAL_HOST_DEVICE uint32_t Update(uint32_t* word, const Change& change) {
  uint32_t expected = Peek(word);
  for (;;) {
    const uint32_t seen = CompareAndSwap(word, expected, change(expected));
    if (seen == expected) return seen;
    expected = seen;
  }
}

}  // namespace shoal::atomic
// NOLINTEND(readability-non-const-parameter)
