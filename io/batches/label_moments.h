// The mean and the deviation of each label, from a sample that the data alone decides.
#pragma once

#include <cstdint>
#include <vector>

#include "absl/functional/function_ref.h"
#include "io/batches/batch_reader.h"

namespace shoal {

// Missing labels and rows of weight 0 do not count. All others count alike.
struct LabelMoments {
  void Add(double label);
  double deviation() const;

  int64_t count = 0;
  double mean = 0;
  double squares = 0;  // The sum of the squared distances from the mean.
};

inline constexpr int64_t kMostRowsForMoments = 1 << 20;

// By task, for the files, plan, holdout and seed of `pass`. If the data has at most `most_rows`, or
// fewer long rows, these are the moments of the whole pass. Otherwise they are of so many rows from
// places all over the files, on both sides of the holdout. Damage is left to the pass to report.
std::vector<LabelMoments> SampleLabelMoments(const DataSpec& spec, const ReadOptions& pass,
                                             absl::FunctionRef<void()> on_progress,
                                             int64_t most_rows = kMostRowsForMoments);

}  // namespace shoal
