#include "engine/train/loop/evaluation.h"

#include "absl/strings/str_format.h"
#include "engine/train/input.h"
#include "kernels/runtime/units.h"

namespace shoal {

absl::StatusOr<std::optional<Metrics>> Evaluate(const Config& config, Cluster& cluster,
                                                Model& model, Pipeline& pipeline,
                                                const std::shared_ptr<BatchShelf>& shelf,
                                                RunState* run) {
  SHOAL_ASSIGN_OR_RETURN(
      InputPass input,
      InputPass::ForEvaluation(config, cluster, model.tables().bucket_rows(), shelf, run));
  MetricsAccumulator accumulator;
  const auto score = [&](const StepResult& step) {
    accumulator.Add(step.batch, step.outputs);
    return absl::OkStatus();
  };
  auto batch = input.Next();
  for (; batch.ok() && *batch != nullptr && input.stop_signal() == 0; batch = input.Next()) {
    SHOAL_RETURN_IF_ERROR(
        pipeline.Submit({.batch = *batch, .kind = StepKind::kPredict, .on_finish = score}));
  }
  SHOAL_RETURN_IF_ERROR(pipeline.Drain());
  SHOAL_RETURN_IF_ERROR(batch.status());
  if (*batch != nullptr) return std::nullopt;
  return accumulator.Finish(cluster.world, input.skipped());
}

std::string Describe(const Metrics& metrics) {
  const auto figure = [](const std::optional<double>& value) {
    return value ? absl::StrFormat("%.4f", *value) : "none";
  };
  return Cat("AUC ", figure(metrics.auc), ", log loss ", figure(metrics.log_loss),
             ", normalized entropy ", figure(metrics.normalized_entropy), ", calibration ",
             figure(metrics.calibration), ", on ", Counted(metrics.samples, "sample"),
             metrics.skipped.count > 0
                 ? Cat(", without ", Counted(metrics.skipped.count, "bad row"))
                 : "");
}

void RecordEvaluation(const std::optional<double>& auc, bool scheduled, RunState& state) {
  if (state.evaluated_step == state.steps) return;
  state.evaluated_step = state.steps;
  state.auc = auc;
  if (!auc) return;
  if (auc > state.best_auc) {
    state.best_auc = auc;
    state.best_step = state.steps;
  }
  if (!scheduled) return;
  state.evaluations_without_gain = auc > state.auc_to_beat ? 0 : state.evaluations_without_gain + 1;
  state.auc_to_beat = std::max(state.auc_to_beat, auc);
}

}  // namespace shoal
