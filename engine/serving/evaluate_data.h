// The work of `shoal eval`: a saved model's metrics on a config's pinned data.eval.
#pragma once

#include <string>

#include "engine/metrics/metrics.h"
#include "engine/serving/scorer.h"

namespace shoal {

// Makes the config read the columns of --group-by and --slice, either of which may be empty.
absl::Status GroupAndSlice(const std::string& group_by, const std::string& slice, Config& config);

// Also warns of what makes the figures doubtful. `run` is the model's. All ranks call it together.
absl::StatusOr<Metrics> EvaluateData(const Config& config, const RunState& run, Cluster& cluster,
                                     Scorer& scorer, Reporter& reporter);

}  // namespace shoal
