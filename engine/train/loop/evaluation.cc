#include "engine/train/loop/evaluation.h"

#include <utility>

#include "engine/metrics/evaluator.h"

namespace shoal {

absl::StatusOr<std::optional<Metrics>> EvaluatePass(const Config& config, const World& world,
                                                    InputPass& input, const OutputSource& model) {
  Evaluator evaluator(config, world);
  auto batch = input.Next();
  while (batch.ok() && *batch != nullptr && input.stop_signal() == 0) {
    auto add = [&evaluator, notes = std::move(input.notes())](const Batch& scored,
                                                              std::span<const float> outputs) {
      evaluator.Add(scored, outputs, notes);
      return absl::OkStatus();
    };
    SHOAL_RETURN_IF_ERROR(model.submit(*batch, std::move(add)));
    const absl::Status kept_up = evaluator.KeepUp();
    batch = kept_up.ok() ? input.Next() : kept_up;
  }
  SHOAL_RETURN_IF_ERROR(model.drain());
  SHOAL_RETURN_IF_ERROR(batch.status());
  if (*batch != nullptr) return std::nullopt;
  return evaluator.Finish(input.skipped());
}

absl::StatusOr<std::optional<Metrics>> Evaluate(const Config& config, Cluster& cluster,
                                                Model& model, Pipeline& pipeline,
                                                const std::shared_ptr<BatchShelf>& shelf,
                                                RunState* run) {
  SHOAL_ASSIGN_OR_RETURN(
      InputPass input,
      InputPass::ForEvaluation(config, cluster, model.tables().bucket_rows(), shelf, run));
  const auto submit = [&](std::shared_ptr<const Batch> batch, OutputSource::OnOutputs on_outputs) {
    auto on_finish = [on_outputs = std::move(on_outputs)](const StepResult& step) {
      return on_outputs(step.batch, step.outputs);
    };
    return pipeline.Submit(
        {.batch = std::move(batch), .kind = StepKind::kPredict, .on_finish = std::move(on_finish)});
  };
  return EvaluatePass(config, cluster.world, input, {submit, [&] { return pipeline.Drain(); }});
}

bool RecordIfBest(const Metrics& metrics, const Monitor& monitor, int64_t step, RunState& state) {
  const TaskMetrics& task = metrics.tasks[monitor.task];
  const std::optional<double>& value = task.*monitor.metric->figure;
  if (!value || !monitor.metric->Beats(*value, state.best.value)) return false;
  state.best = {step, value, task.auc};
  return true;
}

void RecordEvaluation(const Metrics& metrics, const Monitor& monitor, bool scheduled,
                      RunState& state) {
  if (state.last.step == state.steps) return;
  const TaskMetrics& task = metrics.tasks[monitor.task];
  const std::optional<double>& value = task.*monitor.metric->figure;
  state.last = {state.steps, value, task.auc};
  RecordIfBest(metrics, monitor, state.steps, state);
  if (!value || !scheduled) return;
  const bool gains = monitor.metric->Beats(*value, state.value_to_beat);
  state.evaluations_without_gain = gains ? 0 : state.evaluations_without_gain + 1;
  if (gains) state.value_to_beat = value;
}

}  // namespace shoal
