// One pass of a scorer over a config's pinned data.eval. All ranks call these together.
#pragma once

#include <string>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "engine/metrics/skipped_rows.h"
#include "engine/serving/scorer.h"
#include "io/predictions/prediction_writer.h"

namespace shoal {

struct Predicted {
  int64_t samples = 0;
  SkippedRows skipped;
};

// The status of a pass that Engine::Stop has ended.
absl::Status StoppedScoring();

using OnScoredSlice = absl::FunctionRef<absl::Status(const StepResult&, const SliceNotes&)>;
absl::StatusOr<SkippedRows> ScoreAll(const Config& config, Cluster& cluster, Scorer& scorer,
                                     OnScoredSlice on_slice);

// A packed row is whether it was skipped, the bytes that `put_result` appends for it, and the text
// of each kept cell.
std::string PackSlice(const Config& config, const SliceNotes& notes,
                      absl::FunctionRef<void(int64_t, std::string&)> put_result);
// Returns a PackSlice.
using PackResults =
    absl::FunctionRef<absl::StatusOr<std::string>(const StepResult&, const SliceNotes&)>;
// Calls `write` on rank 0, with one or more packed rows at a time, in the order of the files.
absl::StatusOr<Predicted> ScoreInOrder(const Config& config, Cluster& cluster, Scorer& scorer,
                                       PackResults pack,
                                       absl::FunctionRef<absl::Status(std::string_view)> write);

// Gives `writer`, which only rank 0 has, every row in the order of the files. They are pinned with
// PinOptions::in_order.
absl::StatusOr<Predicted> PredictData(const Config& config, Cluster& cluster, Scorer& scorer,
                                      PredictionWriter* writer);

}  // namespace shoal
