// Finds the name that a user most likely meant, for "did you mean" hints.
#pragma once

#include <algorithm>
#include <cctype>
#include <numeric>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace shoal {

// Insertions, deletions, replacements and swaps of neighbours, ignoring the case of ASCII letters.
inline size_t EditDistance(std::string_view a, std::string_view b) {
  const auto same = [](unsigned char x, unsigned char y) {
    return std::tolower(x) == std::tolower(y);
  };
  std::vector<size_t> two_above(b.size() + 1), above(b.size() + 1), row(b.size() + 1);
  std::iota(row.begin(), row.end(), size_t{0});
  for (size_t i = 1; i <= a.size(); ++i) {
    two_above.swap(above);
    above.swap(row);
    row[0] = i;
    for (size_t j = 1; j <= b.size(); ++j) {
      const size_t replace = above[j - 1] + (same(a[i - 1], b[j - 1]) ? 0 : 1);
      row[j] = std::min({replace, above[j] + 1, row[j - 1] + 1});
      if (i > 1 && j > 1 && same(a[i - 1], b[j - 2]) && same(a[i - 2], b[j - 1])) {
        row[j] = std::min(row[j], two_above[j - 2] + 1);
      }
    }
  }
  return row.back();
}

// The closest of `candidates`, the first on a tie, or "" if none is close. Close means an edit for
// every three letters, or that one name starts with the other, as in `batch_size` and `batch`.
inline std::string NearestName(std::string_view name, std::span<const std::string> candidates) {
  constexpr size_t kMinPrefix = 3;
  constexpr size_t kMaxLength = 256;  // The distance takes quadratic time.
  std::string nearest;
  size_t nearest_distance = kMaxLength + 1;
  for (const std::string& candidate : candidates) {
    const size_t longer = std::max(name.size(), candidate.size());
    const size_t shorter = std::min(name.size(), candidate.size());
    if (longer > kMaxLength) continue;
    const size_t distance = EditDistance(name, candidate);
    const bool few_edits = distance <= (longer + 1) / 3;
    const bool prefix =
        shorter >= kMinPrefix && name.substr(0, shorter) == candidate.substr(0, shorter);
    if ((few_edits || prefix) && distance < nearest_distance) {
      nearest = candidate;
      nearest_distance = distance;
    }
  }
  return nearest;
}

}  // namespace shoal
