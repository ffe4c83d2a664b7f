// Counts a column's values in bounded memory. It keeps exact tallies of the values whose hash lies
// below a limit, and halves the limit when they are too many. So it is exact for a few values, and
// for many it is a fair sample of the distinct ones, however often each occurs.
#pragma once

#include <cstdint>
#include <unordered_map>

#include "engine/init/scan/tally.h"

namespace shoal {

class ValueSample {
 public:
  // Hashes lie below this.
  static constexpr int64_t kHashes = INT64_MAX;

  explicit ValueSample(size_t capacity) : capacity_(capacity) {}

  void Add(int64_t hash, RowLabels labels) {
    if (hash > limit()) return;
    values_[hash].Add(labels);
    while (values_.size() > capacity_) {
      ++halvings_;
      std::erase_if(values_, [&](const auto& entry) { return entry.first > limit(); });
    }
  }

  int64_t limit() const { return kHashes >> halvings_; }
  int64_t distinct() const { return static_cast<int64_t>(values_.size()) << halvings_; }
  bool is_exact() const { return halvings_ == 0; }
  const std::unordered_map<int64_t, Tallies>& by_hash() const { return values_; }

 private:
  size_t capacity_;
  int halvings_ = 0;
  std::unordered_map<int64_t, Tallies> values_;
};

}  // namespace shoal
