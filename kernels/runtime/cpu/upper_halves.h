// ISA-L returns with the upper halves of the vector registers in use. Until they are cleared, an
// Intel core stalls at each switch between SSE and AVX code, such as a call of exp or log.
#pragma once

namespace shoal {

#ifdef __x86_64__
[[gnu::target("avx")]] inline void ClearUpperHalvesWithAvx() { __builtin_ia32_vzeroupper(); }
#endif

// Call this after each call of ISA-L.
inline void ClearUpperHalves() {
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx")) ClearUpperHalvesWithAvx();
#endif
}

}  // namespace shoal
