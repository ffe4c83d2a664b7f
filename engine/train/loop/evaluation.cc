#include "engine/train/loop/evaluation.h"

#include <cmath>
#include <utility>

#include "engine/metrics/evaluator.h"
#include "engine/metrics/items/table_items.h"

namespace shoal {
namespace {

// As in training, a task counts by its weight and by the share of the rows that have its label, and
// a regression in units of its deviation. The loss of a matching task depends on a step's
// negatives, so what its NDCG lacks stands in for it.
std::optional<double> TotalLoss(const Metrics& metrics, const Config& config) {
  std::optional<double> total;
  for (size_t i = 0; i < metrics.tasks.size(); ++i) {
    const TaskMetrics& task = metrics.tasks[i];
    std::optional<double> loss = task.log_loss;
    if (task.rmse) loss = std::pow(*task.rmse / config.tasks[i].deviation.value_or(1), 2) / 2;
    if (task.ndcg_at_10) loss = 1 - *task.ndcg_at_10;
    if (!loss) continue;
    const double share = static_cast<double>(task.samples) / static_cast<double>(metrics.samples);
    total = total.value_or(0) + config.tasks[i].weight * share * *loss;
  }
  return total;
}

}  // namespace

absl::StatusOr<std::optional<Metrics>> EvaluatePass(const Config& config, Cluster& cluster,
                                                    InputPass& input, const OutputSource& model) {
  Evaluator evaluator(config, cluster.world);
  auto batch = input.Next();
  while (batch.ok() && *batch != nullptr && input.stop_signal() == 0) {
    auto add = [&evaluator, notes = std::move(input.notes())](const StepResult& step) {
      evaluator.Add(step.batch, step.outputs, notes, step.vectors);
      return absl::OkStatus();
    };
    SHOAL_RETURN_IF_ERROR(model.submit(*batch, std::move(add)));
    const absl::Status kept_up = evaluator.KeepUp();
    batch = kept_up.ok() ? input.Next() : kept_up;
  }
  SHOAL_RETURN_IF_ERROR(model.drain());
  SHOAL_RETURN_IF_ERROR(batch.status());
  if (*batch != nullptr) return std::nullopt;
  SHOAL_ASSIGN_OR_RETURN(const bool is_ranked, evaluator.RankItems(cluster, model.open_table));
  if (!is_ranked) return std::nullopt;
  return evaluator.Finish(input.skipped());
}

absl::StatusOr<std::optional<Metrics>> Evaluate(const Config& config, Cluster& cluster,
                                                Model& model, Pipeline& pipeline,
                                                const std::shared_ptr<BatchShelf>& shelf,
                                                RunState* run) {
  SHOAL_ASSIGN_OR_RETURN(
      InputPass input,
      InputPass::ForEvaluation(config, cluster, model.tables().bucket_rows(), shelf, run));
  const auto submit = [&](std::shared_ptr<const Batch> batch, OnStepResult on_finish) {
    return pipeline.Submit(
        {.batch = std::move(batch), .kind = StepKind::kPredict, .on_finish = std::move(on_finish)});
  };
  const auto drain = [&] { return pipeline.Drain(); };
  const auto open_table = [&](int table) { return ItemsOfShards(cluster, model.tables(), table); };
  SHOAL_RETURN_IF_ERROR(model.SwapAverage());
  auto metrics = EvaluatePass(config, cluster, input, {submit, drain, open_table});
  // After a failure of one rank, steps may still be running, and nothing will be saved.
  if (metrics.ok() || World::IsOnAllRanks(metrics.status())) {
    SHOAL_RETURN_IF_ERROR(model.SwapAverage());
  }
  return metrics;
}

RunScore ScoreOf(const Metrics& metrics, const Config& config, const Monitor& monitor,
                 int64_t step) {
  const TaskMetrics& task = metrics.tasks[monitor.task];
  return {step, monitor.is_total_loss() ? TotalLoss(metrics, config) : task.*monitor.metric->figure,
          task.auc};
}

bool RecordIfBest(const RunScore& score, const Monitor& monitor, RunState& state) {
  if (!score.value || !monitor.metric->Beats(*score.value, state.best.value)) return false;
  state.best = score;
  return true;
}

void RecordEvaluation(const RunScore& score, const Monitor& monitor, bool scheduled,
                      RunState& state) {
  if (state.last.step == score.step) return;
  state.last = score;
  RecordIfBest(score, monitor, state);
  if (!score.value || !scheduled) return;
  const bool gains = monitor.metric->Beats(*score.value, state.value_to_beat);
  state.evaluations_without_gain = gains ? 0 : state.evaluations_without_gain + 1;
  if (gains) state.value_to_beat = score.value;
}

}  // namespace shoal
