// One pass of a scorer over a config's pinned data.eval. All ranks call these together.
#pragma once

#include "engine/metrics/skipped_rows.h"
#include "engine/serving/scorer.h"
#include "io/predictions/prediction_writer.h"

namespace shoal {

struct Predicted {
  int64_t samples = 0;
  SkippedRows skipped;
};

// Gives `writer`, which only rank 0 has, every row in the order of the files. They are pinned with
// PinOptions::in_order.
absl::StatusOr<Predicted> PredictData(const Config& config, Cluster& cluster, Scorer& scorer,
                                      PredictionWriter* writer);

}  // namespace shoal
