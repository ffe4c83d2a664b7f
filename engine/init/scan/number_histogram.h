// Tallies all of a column's numbers by their size, in bounded memory. A bucket is a prefix of the
// bits of a float, and the prefix loses a bit when the buckets are too many. No row is left out, so
// even the rarest class is counted in full.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <map>
#include <optional>
#include <unordered_map>
#include <utility>
#include <vector>

#include "engine/init/scan/tally.h"

namespace shoal {

class NumberHistogram {
 public:
  explicit NumberHistogram(size_t capacity) : capacity_(capacity) {}

  void Add(double number, RowLabels labels) {
    // Measured from one of the numbers, buckets stay fine for numbers that lie far from 0.
    if (!origin_) origin_ = number;
    const auto bits =
        std::bit_cast<uint32_t>(static_cast<float>(std::clamp(number - *origin_, -1e38, 1e38)));
    const uint32_t rising = bits >> 31 == 0 ? bits | 1U << 31 : ~bits;
    buckets_[rising >> lost_bits_].Add(labels);
    while (buckets_.size() > capacity_) {
      ++lost_bits_;
      for (const auto& [key, tallies] : std::exchange(buckets_, {})) {
        buckets_[key >> 1].Add(tallies);
      }
    }
  }

  // The buckets in which a row has the label, from the least numbers on.
  std::vector<Tally> Rising(size_t label) const {
    std::map<uint32_t, Tally> sorted;
    for (const auto& [key, tallies] : buckets_) sorted[key] = tallies.Of(label);
    std::vector<Tally> rising;
    for (const auto& [key, tally] : sorted) {
      if (tally.count > 0) rising.push_back(tally);
    }
    return rising;
  }

 private:
  size_t capacity_;
  std::optional<double> origin_;
  int lost_bits_ = 0;
  std::unordered_map<uint32_t, Tallies> buckets_;
};

}  // namespace shoal
