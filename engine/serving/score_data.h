// One pass of a scorer over a config's pinned data.eval. All ranks call these together.
#pragma once

#include <string_view>

#include "absl/functional/function_ref.h"
#include "engine/metrics/metrics.h"
#include "engine/serving/scorer.h"

namespace shoal {

inline constexpr char kPredictionColumn[] = "prediction";

absl::StatusOr<Metrics> EvaluateData(const Config& config, Cluster& cluster, Scorer& scorer);

struct Predicted {
  int64_t samples = 0;
  SkippedRows skipped;
};

// Makes CSV of the kept columns and the prediction, a line for each row in the order of the files.
// Only rank 0's `write` is called, with a batch at a time. A skipped row's prediction is empty.
absl::StatusOr<Predicted> PredictData(const Config& config, Cluster& cluster, Scorer& scorer,
                                      absl::FunctionRef<absl::Status(std::string_view)> write);

}  // namespace shoal
