// Writes past the caches, so that the lines written are not first read from memory. It pays for
// an output too large to stay in cache.
#pragma once

#ifdef __x86_64__
#include <emmintrin.h>
#endif

#include <algorithm>
#include <cstdint>

namespace shoal {

// A core of the Skylake servers streams more slowly than it writes through its cache.
inline bool StreamingPays() {
#ifdef __x86_64__
  return !(__builtin_cpu_is("skylake-avx512") || __builtin_cpu_is("cascadelake") ||
           __builtin_cpu_is("cooperlake"));
#else
  return false;
#endif
}

template <typename T>
void StreamCopy(T* to, const T* from, int64_t count) {
  int64_t i = 0;
#ifdef __x86_64__
  constexpr int64_t kAtOnce = sizeof(__m128i) / sizeof(T);
  for (; i < count && reinterpret_cast<uintptr_t>(to + i) % sizeof(__m128i) != 0; ++i) {
    to[i] = from[i];
  }
  for (; i + kAtOnce <= count; i += kAtOnce) {
    _mm_stream_si128(reinterpret_cast<__m128i*>(to + i),
                     _mm_loadu_si128(reinterpret_cast<const __m128i*>(from + i)));
  }
#endif
  std::copy(from + i, from + count, to + i);
}

// Other threads may not see a thread's copies until it has called this.
inline void FinishStreamCopies() {
#ifdef __x86_64__
  _mm_sfence();
#endif
}

}  // namespace shoal
