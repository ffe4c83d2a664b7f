// Counts a column's values in bounded memory. It keeps exact tallies of the values whose hash lies
// below a limit, and halves the limit when they are too many. So it is exact for a few values, and
// for many it is a fair sample of the distinct ones, however often each occurs.
#pragma once

#include <cstdint>
#include <unordered_map>
#include <vector>

namespace shoal {

struct Tally {
  int64_t count = 0;
  int64_t positives = 0;

  void Add(bool positive) {
    ++count;
    positives += positive ? 1 : 0;
  }
  double rate() const { return static_cast<double>(positives) / static_cast<double>(count); }
};

struct SampledValue {
  Tally tally;
  double number = 0;  // NaN for text.
};

class ValueSample {
 public:
  // Hashes lie below this.
  static constexpr int64_t kHashes = INT64_MAX;

  explicit ValueSample(size_t capacity) : capacity_(capacity) {}

  void Add(int64_t hash, double number, bool positive) {
    if (hash > kHashes >> halvings_) return;
    SampledValue& value = values_[hash];
    value.number = number;
    value.tally.Add(positive);
    while (values_.size() > capacity_) {
      ++halvings_;
      std::erase_if(values_, [&](const auto& entry) { return entry.first > kHashes >> halvings_; });
    }
  }

  int64_t distinct() const { return static_cast<int64_t>(values_.size()) << halvings_; }

  std::vector<SampledValue> Values() const {
    std::vector<SampledValue> values;
    values.reserve(values_.size());
    for (const auto& [hash, value] : values_) values.push_back(value);
    return values;
  }

 private:
  size_t capacity_;
  int halvings_ = 0;
  std::unordered_map<int64_t, SampledValue> values_;
};

}  // namespace shoal
