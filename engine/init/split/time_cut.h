// Finds the time from which about a wanted share of all the data's rows are held out.
#pragma once

#include <set>
#include <string>

#include "engine/init/scan/column_sampler.h"

namespace shoal {

struct Draft;

struct TimeCut {
  size_t column = 0;  // Among the source's columns.
  HoldoutRule rule;
  double share = 0;
  std::set<std::string> odd_cells;  // As in ReadTimes.
};

// A failure says why no time will do, and completes "the column is the time, but".
absl::StatusOr<TimeCut> FindTimeCut(const ColumnSampler& sampler, size_t column, const Draft& draft,
                                    double wanted);

}  // namespace shoal
