// The statistics of one numeric input, as docs/reference/data.md defines them.
#pragma once

#include <cstdint>
#include <vector>

#include "io/batches/training_sample.h"

namespace shoal {

class SortedValues {
 public:
  // The values are finite, and there may be none.
  explicit SortedValues(std::vector<float> values);

  int64_t size() const { return std::ssize(values_); }
  // Leaves out values so far from all others that those would look alike after scaling.
  Moments MomentsWithoutOutliers() const;
  // From 1 to `bins` + 1 rising edges.
  std::vector<float> Edges(int bins) const;
  std::vector<float> BinMeans(const std::vector<float>& edges) const;

 private:
  std::vector<float> values_;
};

}  // namespace shoal
