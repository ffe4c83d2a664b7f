// Finds a key in a sorted list, without an index.
#pragma once

#include <algorithm>
#include <cstdint>
#include <span>

namespace shoal {

inline constexpr int64_t kNoSuchKey = -1;

// Returns the key's position, or kNoSuchKey. Hashes are spread evenly, so interpolation finds one
// in about log log n reads. Other lists end in a binary search, which bounds the worst case.
inline int64_t FindSortedKey(std::span<const uint64_t> keys, uint64_t key) {
  constexpr int kMostGuesses = 12;
  if (keys.empty() || key < keys.front() || key > keys.back()) return kNoSuchKey;
  if (key == keys.front()) return 0;
  int64_t low = 0;  // keys[low] < key <= keys[high]
  int64_t high = std::ssize(keys) - 1;
  for (int guesses = 0; high - low > 1; ++guesses) {
    int64_t step = (high - low) / 2;
    if (guesses < kMostGuesses) {
      const double share =
          static_cast<double>(key - keys[low]) / static_cast<double>(keys[high] - keys[low]);
      step = static_cast<int64_t>(share * static_cast<double>(high - low));
    }
    const int64_t at = std::clamp(low + step, low + 1, high - 1);
    if (keys[at] == key) return at;
    (keys[at] < key ? low : high) = at;
  }
  return keys[high] == key ? high : kNoSuchKey;
}

}  // namespace shoal
