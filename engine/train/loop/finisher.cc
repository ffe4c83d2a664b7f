#include "engine/train/loop/finisher.h"

#include <algorithm>
#include <chrono>
#include <utility>

#include "engine/cluster/in_step.h"
#include "engine/cluster/stop_signal.h"
#include "engine/saved/trained_files.h"
#include "engine/train/loop/evaluation.h"
#include "engine/train/loop/trainer.h"
#include "kernels/runtime/units.h"

namespace shoal {

absl::StatusOr<std::optional<RunState>> Finisher::Run(std::optional<Metrics>& best_eval) {
  SHOAL_RETURN_IF_ERROR(GoBack());
  if (!best_eval) {
    parts_.telemetry.Enter(Phase::kEvaluation);
    SHOAL_ASSIGN_OR_RETURN(best_eval, Evaluate(parts_.config, parts_.cluster, parts_.model,
                                               parts_.pipeline, parts_.shelf, &state_));
  }
  if (!best_eval) {
    signal_ = std::ranges::max(parts_.cluster.world.AllGatherOne(StopSignal(parts_.cluster)));
    return std::nullopt;
  }
  parts_.reporter.Note(Cat("finishing: step ", finish_.from_step, " trains on the ",
                           Counted(best_eval->samples, "held-out sample")));
  if (parts_.config.schedule.Factor(finish_.from_step + 1) == 0) {
    parts_.reporter.Warn(
        "the learning rates have decayed to 0, so the final model learns nothing from the "
        "holdout; set optimizer.schedule.end_factor");
  }
  SHOAL_RETURN_IF_ERROR(
      parts_.saver.WithLastSave(TrainOnHoldout(best_eval->samples + best_eval->skipped.count)));
  if (signal_ != 0) return std::nullopt;

  SHOAL_ASSIGN_OR_RETURN(const std::optional<std::string> symptom, Symptom());
  if (symptom) {
    parts_.reporter.Warn(Cat("training on the holdout has diverged: ", *symptom, "; step ",
                             finish_.from_step, " remains the run's model"));
    return std::nullopt;
  }
  if (skipped_steps_ > 0 || dropped_updates_ > 0) {
    parts_.reporter.Warn(Cat("training on the holdout skipped ", Counted(skipped_steps_, "step"),
                             " and ", Counted(dropped_updates_, "update"),
                             " that were not finite"));
  }
  finish_.eval = JsonLine(ToJson(best_eval));
  state_.finish = finish_;
  state_.skipped_steps += skipped_steps_;
  state_.dropped_updates += dropped_updates_;
  const World& world = parts_.cluster.world;
  const auto note_holdout = [&](const OnProgress& on_progress) {
    if (world.rank() == 0) NoteTrainingFiles(parts_.config, state_, on_progress);
    return absl::OkStatus();
  };
  SHOAL_RETURN_IF_ERROR(WorkInStep(world, parts_.config.cluster.timeout_s, note_holdout));
  SHOAL_RETURN_IF_ERROR(parts_.saver.SaveAtEnd(state_));
  return state_;
}

absl::Status Finisher::GoBack() {
  if (finish_.from_step != state_.steps) {
    absl::StatusOr<RunState> best = parts_.checkpoints.Load(finish_.from_step);
    SHOAL_RETURN_IF_ERROR(WithContext(best.status(), "train.finish_on_holdout"));
    state_.keyed_tables = std::move(best->keyed_tables);
  }
  return parts_.key_tally.Start(state_);
}

absl::Status Finisher::TrainOnHoldout(int64_t records) {
  using Clock = std::chrono::steady_clock;
  Telemetry& telemetry = parts_.telemetry;
  SHOAL_ASSIGN_OR_RETURN(const int64_t dropped_before, parts_.model.DroppedUpdates());
  const Clock::time_point start = Clock::now();
  telemetry.Finishing(finish_.from_step);
  telemetry.Enter(Phase::kTraining);
  SHOAL_ASSIGN_OR_RETURN(
      InputPass input,
      InputPass::ForFinishing(parts_.config, parts_.cluster, parts_.model.tables().bucket_rows(),
                              parts_.shelf, &state_));
  for (int64_t step = 1;; ++step) {
    parts_.cluster.world.SetStep(finish_.after_step + step);
    const Clock::time_point asked = Clock::now();
    SHOAL_ASSIGN_OR_RETURN(std::shared_ptr<const Batch> batch, input.Next());
    telemetry.WaitedForInput(Clock::now() - asked);
    if (batch == nullptr) break;
    signal_ = input.stop_signal();
    if (signal_ != 0) break;
    const auto record = [this, records,
                         bad_rows = input.global_bad_rows()](const StepResult& done) {
      RecordStep(done, bad_rows, records);
      return absl::OkStatus();
    };
    telemetry.Submitting(finish_.after_step + step);
    SHOAL_RETURN_IF_ERROR(parts_.pipeline.Submit(
        {.batch = batch,
         .values = ValuesAtStep(parts_.config.schedule, finish_.from_step + step),
         .on_finish = record}));
    telemetry.Submitted();
    divergence_.Submitted(std::move(batch));
  }
  SHOAL_RETURN_IF_ERROR(parts_.pipeline.Drain());
  telemetry.Drained();
  telemetry.Enter(Phase::kSetup);
  state_.train_seconds += std::chrono::duration<double>(Clock::now() - start).count();
  SHOAL_ASSIGN_OR_RETURN(dropped_updates_, parts_.model.DroppedUpdates());
  dropped_updates_ -= dropped_before;
  return parts_.key_tally.Update(state_);
}

void Finisher::RecordStep(const StepResult& step, int64_t bad_rows, int64_t records) {
  const int64_t samples = step.batch.global_real_samples;
  ++state_.steps;
  state_.samples += samples - bad_rows;
  finish_.samples += samples - bad_rows;
  records_ += samples;
  skipped_steps_ += step.skipped ? 1 : 0;
  if (!step.skipped) loss_ += step.loss * static_cast<double>(samples);
  const int64_t epoch = state_.epoch + (state_.record > 0 ? 1 : 0);
  divergence_.Finished(step, epoch);
  Progress progress = {1, epoch, state_.steps, state_.samples,
                       loss_ / static_cast<double>(records_)};
  parts_.telemetry.Finished(step, state_, progress);
  // The run's share is 1 by now, and a person wants to see that of this pass.
  progress.done = static_cast<double>(records_) / static_cast<double>(std::max(records, records_));
  parts_.reporter.Advance(progress);
}

absl::StatusOr<std::optional<std::string>> Finisher::Symptom() {
  const int64_t steps = state_.steps - finish_.after_step;
  if (2 * skipped_steps_ >= steps) {
    return Cat("the loss was not finite in ", skipped_steps_, " of ", Counted(steps, "step"));
  }
  return divergence_.Run(parts_.cluster.world, parts_.pipeline);
}

}  // namespace shoal
