#include "engine/trainer.h"

#include <algorithm>
#include <chrono>
#include <utility>

#include "absl/strings/str_format.h"
#include "engine/input.h"
#include "kernels/runtime/units.h"

namespace shoal {
namespace {

constexpr int kMaxSkippedInARow = 10;
constexpr char kDivergenceRemedy[] = "lower the learning rates, or transform large numeric values";

std::string Describe(const Metrics& metrics) {
  const auto figure = [](const std::optional<double>& value) {
    return value ? absl::StrFormat("%.4f", *value) : "none";
  };
  return Cat("AUC ", figure(metrics.auc), ", log loss ", figure(metrics.log_loss),
             ", normalized entropy ", figure(metrics.normalized_entropy), ", calibration ",
             figure(metrics.calibration), ", on ", Counted(metrics.samples, "sample"));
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

double Trainer::ShareDone(double of_epoch) const {
  const double done =
      (static_cast<double>(epoch_) + of_epoch) / static_cast<double>(config_.train.epochs);
  if (!config_.train.max_steps) return done;
  return std::max(done,
                  static_cast<double>(submitted_) / static_cast<double>(*config_.train.max_steps));
}

absl::Status Trainer::TrainEpoch() {
  SHOAL_ASSIGN_OR_RETURN(
      InputPass input,
      InputPass::ForTraining(config_, cluster_, model_.tables().bucket_rows(), epoch_));
  epoch_loss_ = epoch_samples_ = 0;
  while (!ReachedMaxSteps()) {
    cluster_.world.SetStep(submitted_ + 1);
    SHOAL_ASSIGN_OR_RETURN(std::shared_ptr<const Batch> batch, input.Next());
    if (batch == nullptr) break;
    const StepValues values = ValuesAtStep(config_.schedule, ++submitted_);
    const auto record = [this, done = ShareDone(input.progress())](const StepResult& step) {
      SHOAL_RETURN_IF_ERROR(RecordStep(step));
      reporter_.Advance(
          {done, epoch_ + 1, result_.steps, result_.samples, result_.train_loss.value_or(0)});
      return absl::OkStatus();
    };
    SHOAL_RETURN_IF_ERROR(
        pipeline_.Submit({.batch = std::move(batch), .values = values, .on_finish = record}));
  }
  cluster_.world.SetStep(submitted_);
  SHOAL_RETURN_IF_ERROR(pipeline_.Drain());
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
  return World::OnAllRanks(
      absl::AbortedError(Cat("step ", result_.steps, ": the loss was not finite in ",
                             kMaxSkippedInARow, " steps in a row; ", kDivergenceRemedy)));
}

absl::StatusOr<Metrics> Trainer::Evaluate() {
  SHOAL_ASSIGN_OR_RETURN(
      InputPass input, InputPass::ForEvaluation(config_, cluster_, model_.tables().bucket_rows()));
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
    return World::OnAllRanks(absl::AbortedError(
        Cat("step ", result_.steps, ": ", metrics.non_finite, " of ", metrics.samples,
            " predictions are not finite; ", kDivergenceRemedy)));
  }
  if (!metrics.auc) {
    reporter_.Note("warning: AUC needs both classes, and the evaluation data lacks one");
  }
  return metrics;
}

}  // namespace shoal
