#include "engine/trainer.h"

#include <algorithm>
#include <chrono>
#include <utility>

#include "absl/strings/str_format.h"
#include "engine/input.h"

namespace shoal {
namespace {

constexpr int kMaxSkippedInARow = 10;

std::string Describe(const Metrics& metrics) {
  const auto figure = [](const std::optional<double>& value) {
    return value ? absl::StrFormat("%.4f", *value) : "none";
  };
  return Cat("AUC ", figure(metrics.auc), ", log loss ", figure(metrics.log_loss),
             ", normalized entropy ", figure(metrics.normalized_entropy), ", calibration ",
             figure(metrics.calibration), ", on ", metrics.samples, " samples");
}

}  // namespace

StepValues ValuesAtStep(const Schedule& schedule, int64_t step) {
  return {.step = step, .lr_factor = static_cast<float>(schedule.Factor(step))};
}

absl::StatusOr<TrainResult> Trainer::Run() {
  do {
    const auto start = std::chrono::steady_clock::now();
    SHOAL_RETURN_IF_ERROR(TrainEpoch());
    result_.train_seconds +=
        std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
    ++epoch_;
    if (config_.data.eval.empty()) continue;
    SHOAL_ASSIGN_OR_RETURN(const Metrics metrics, Evaluate());
    reporter_.Note(Cat("epoch ", epoch_, ", step ", result_.steps, ": ", Describe(metrics)));
    result_.eval = metrics;
  } while (epoch_ < config_.train.epochs && !ReachedMaxSteps());
  SHOAL_ASSIGN_OR_RETURN(result_.state_digest, model_.Digest());
  return result_;
}

absl::Status Trainer::TrainEpoch() {
  SHOAL_ASSIGN_OR_RETURN(InputPass input, InputPass::ForTraining(config_, cluster_, epoch_));
  epoch_loss_ = epoch_samples_ = 0;
  const auto report = [&] {
    double done = (static_cast<double>(epoch_) + input.progress()) /
                  static_cast<double>(config_.train.epochs);
    if (const int64_t most = config_.train.max_steps.value_or(0); most > 0) {
      done = std::max(done, static_cast<double>(submitted_) / static_cast<double>(most));
    }
    reporter_.Advance(
        {done, epoch_ + 1, result_.steps, result_.samples, result_.train_loss.value_or(0)});
  };
  while (!ReachedMaxSteps()) {
    SHOAL_ASSIGN_OR_RETURN(std::shared_ptr<const Batch> batch, input.Next());
    if (batch == nullptr) break;
    SHOAL_RETURN_IF_ERROR(pipeline_.Submit(
        {.batch = std::move(batch),
         .values = ValuesAtStep(config_.schedule, ++submitted_),
         .on_finish = [this](const StepResult& step) { return RecordStep(step); }}));
    if (result_.steps > 0) report();
  }
  SHOAL_RETURN_IF_ERROR(pipeline_.Drain());
  report();
  SHOAL_ASSIGN_OR_RETURN(const int64_t dropped, model_.DroppedUpdates());
  if (dropped > std::exchange(result_.dropped_updates, dropped)) {
    reporter_.Note(Cat("warning: ", dropped,
                       " updates so far were not stored, because they were "
                       "not finite or too large for their type; lower the learning rates"));
  }
  return absl::OkStatus();
}

absl::Status Trainer::RecordStep(const StepResult& step) {
  ++result_.steps;
  result_.samples += step.batch.global_real_samples;
  if (!step.skipped) {
    const auto samples = static_cast<double>(step.batch.global_real_samples);
    epoch_loss_ += step.loss * samples;
    epoch_samples_ += samples;
    result_.train_loss = epoch_loss_ / epoch_samples_;
    skipped_in_a_row_ = 0;
    return absl::OkStatus();
  }
  if (result_.skipped_steps++ == 0) {
    reporter_.Note(Cat("warning: skipped step ", result_.steps, ", whose loss is not finite"));
  }
  if (++skipped_in_a_row_ < kMaxSkippedInARow) return absl::OkStatus();
  return World::OnAllRanks(absl::AbortedError(
      Cat("step ", result_.steps, ": the loss was not finite in ", kMaxSkippedInARow,
          " steps in a row; lower the learning rates, or transform large numeric values")));
}

absl::StatusOr<Metrics> Trainer::Evaluate() {
  SHOAL_ASSIGN_OR_RETURN(InputPass input, InputPass::ForEvaluation(config_, cluster_));
  MetricsAccumulator accumulator;
  const auto score = [&](const StepResult& step) {
    for (size_t i = 0; i < step.logits.size(); ++i) {
      accumulator.Add(step.logits[i], step.batch.labels.data()[i],
                      step.batch.sample_weights.data()[i]);
    }
    return absl::OkStatus();
  };
  while (true) {
    SHOAL_ASSIGN_OR_RETURN(std::shared_ptr<const Batch> batch, input.Next());
    if (batch == nullptr) break;
    SHOAL_RETURN_IF_ERROR(pipeline_.Submit(
        {.batch = std::move(batch), .kind = StepKind::kPredict, .on_finish = score}));
  }
  SHOAL_RETURN_IF_ERROR(pipeline_.Drain());

  const Metrics metrics = accumulator.Finish(cluster_.world);
  if (metrics.non_finite > 0) {
    reporter_.Note(Cat("warning: ", metrics.non_finite, " predictions are not finite"));
  } else if (!metrics.auc) {
    reporter_.Note("warning: AUC needs both classes, and the evaluation data lacks one");
  }
  return metrics;
}

}  // namespace shoal
