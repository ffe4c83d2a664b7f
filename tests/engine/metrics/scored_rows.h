// One task's rows, as the tests of the metrics make and measure them.
#pragma once

#include <vector>

#include "engine/metrics/score_bins.h"
#include "engine/metrics/task_sums.h"

namespace shoal {

struct ScoredRow {
  float output = 0;
  float label = 0;
  float weight = 1;
};

inline TaskMetrics MeasureBinary(const std::vector<ScoredRow>& rows,
                                 size_t max_bins = ScoreBins::kMostBins) {
  TaskSums sums;
  ScoreBins bins(max_bins);
  for (const ScoredRow& row : rows) {
    sums.AddBinary(row.output, row.label, row.weight);
    bins.Add(row.output, row.label, row.weight);
  }
  sums.curve = bins.Finish(*World::Alone());
  return sums.ToMetrics(/*is_binary=*/true);
}

inline TaskMetrics MeasureRegression(const std::vector<ScoredRow>& rows) {
  TaskSums sums;
  for (const ScoredRow& row : rows) sums.AddRegression(row.output, row.label, row.weight);
  return sums.ToMetrics(/*is_binary=*/false);
}

}  // namespace shoal
