// Judges a model on a config's evaluation data, and keeps the score of a run.
#pragma once

#include <memory>
#include <optional>

#include "absl/functional/function_ref.h"
#include "engine/config/monitor.h"
#include "engine/metrics/items/item_share.h"
#include "engine/metrics/metrics.h"
#include "engine/saved/run_state.h"
#include "engine/train/input.h"
#include "engine/train/pipeline.h"

namespace shoal {

// A model that gives batches their outputs, in order, within `submit` or a later call.
struct OutputSource {
  absl::FunctionRef<absl::Status(std::shared_ptr<const Batch>, OnStepResult)> submit;
  absl::FunctionRef<absl::Status()> drain;
  OpenTableItems open_table;
};

// Both return nothing if a signal interrupts them. All ranks call them together.
absl::StatusOr<std::optional<Metrics>> EvaluatePass(const Config& config, Cluster& cluster,
                                                    InputPass& input, const OutputSource& model);
// The files must be pinned, and no step running. With train.average, it judges the average.
absl::StatusOr<std::optional<Metrics>> Evaluate(const Config& config, Cluster& cluster,
                                                Model& model, Pipeline& pipeline,
                                                const std::shared_ptr<BatchShelf>& shelf,
                                                RunState* run = nullptr);

// The figure that the monitor names, with the AUC of its task.
RunScore ScoreOf(const Metrics& metrics, const Config& config, const Monitor& monitor,
                 int64_t step);

// Makes this score the run's best if it beats that. Returns whether it did.
bool RecordIfBest(const RunScore& score, const Monitor& monitor, RunState& state);

// An evaluation that is not `scheduled`, but ends a run that max_steps cut short, leaves the count
// for train.patience alone, so that a resumed run goes on as an unbroken one would.
void RecordEvaluation(const RunScore& score, const Monitor& monitor, bool scheduled,
                      RunState& state);

}  // namespace shoal
