// Table rows lie at random, so the processor must be told of them ahead of time.
#pragma once

#include <algorithm>

namespace shoal {

inline constexpr int kPrefetchDistance = 8;  // Rows.

inline void PrefetchRow(const float* row, int dim) {
  constexpr int kPerCacheLine = 16;
  constexpr int kUntilHardwareTakesOver = 256;
  for (int k = 0; k < std::min(dim, kUntilHardwareTakesOver); k += kPerCacheLine) {
    __builtin_prefetch(row + k);
  }
}

}  // namespace shoal
