#include "engine/train/loop/trainer.h"

#include <algorithm>
#include <utility>

#include "engine/cluster/stop_signal.h"
#include "engine/metrics/doubts.h"
#include "engine/metrics/unknown_ids.h"
#include "engine/train/file_guard.h"
#include "engine/train/loop/evaluation.h"
#include "engine/train/loop/finisher.h"
#include "sharding/collectives/gpu_wait.h"

namespace shoal {
namespace {

constexpr int kMaxSkippedInARow = 10;
constexpr int64_t kStepsToRecover = 1000;
constexpr char kDivergenceRemedy[] = "lower the learning rates, or transform large numeric values";
// A shorter run that meets a bad row in its first epoch is simply started again, in a folder that
// is still free.
constexpr double kSecondsWorthSaving = 30;

}  // namespace

StepValues ValuesAtStep(const Schedule& schedule, int64_t step) {
  return {.step = step, .lr_factor = static_cast<float>(schedule.Factor(step))};
}

absl::StatusOr<TrainResult> Trainer::Run(const RunState& start) {
  SHOAL_ASSIGN_OR_RETURN(monitor_, FindMonitor(config_));
  state_ = start;
  submitted_ = start.steps;
  dropped_before_ = start.dropped_updates;
  SHOAL_RETURN_IF_ERROR(key_tally_.Start(state_));
  if (state_.finish) {
    result_.reason = *shoal::ReasonToStop(config_.train, state_, state_.finish->after_step);
  } else if (const absl::Status trained = TrainUntilStopped(); !trained.ok()) {
    return saver_.SettleAfter(trained, state_);
  }
  SHOAL_ASSIGN_OR_RETURN(const HostCounters counters, ReadHostCounters(model_, pipeline_));
  result_.host_tables =
      HostTrafficOf(cluster_.world, model_, {}, counters, state_.steps - start.steps);
  SHOAL_ASSIGN_OR_RETURN(result_.state_digest, model_.Digest());
  if (FinishesOnHoldout(config_) && !state_.finish) SHOAL_RETURN_IF_ERROR(FinishOnHoldout());
  WarnOfDoubts();
  return result_;
}

absl::Status Trainer::TrainUntilStopped() {
  if (!ReasonToStop()) {
    // The run goes on to the final model of an unbroken one.
    state_.best = std::exchange(state_.scheduled_best, std::nullopt).value_or(state_.best);
  }
  eval_schedule_.Start(cluster_);
  if (state_.best.step >= 0 && !state_.best.value) SHOAL_RETURN_IF_ERROR(EvaluateFormerBest());
  // Nothing is saved then, so the next resume evaluates it.
  if (result_.signal != 0) result_.reason = StopReason::kSignal;
  timed_until_ = Clock::now();
  telemetry_.Enter(Phase::kTraining);
  for (bool ends = result_.signal != 0; !ends;) {
    // What is due after a step depends on whether it ends an epoch, so the reader looks ahead.
    absl::StatusOr<std::shared_ptr<const Batch>> batch = nullptr;
    if (state_.epoch < config_.train.epochs) batch = NextBatch();
    if (!batch.ok() && !ReasonToStop()) {
      SHOAL_RETURN_IF_ERROR(Drain());
      const bool worth_it =
          checkpoints_ != nullptr &&
          (checkpoints_->latest_step() || checkpoints_->is_writing() || state_.epoch > 0 ||
           state_.train_seconds > kSecondsWorthSaving || IsChangedData(batch.status()));
      return cluster_.world.AllGatherOne(int{worth_it}).front() != 0
                 ? Rescue(batch.status(), "--resume --accept-changed-data")
                 : batch.status();
    }
    SHOAL_ASSIGN_OR_RETURN(ends, Pause());
    if (!ends && *batch != nullptr) SHOAL_RETURN_IF_ERROR(Submit(*std::move(batch)));
  }
  telemetry_.Enter(Phase::kSetup);
  return absl::OkStatus();
}

// Unless it succeeds, the result stays that of the last checkpoint.
absl::Status Trainer::FinishOnHoldout() {
  if (checkpoints_ == nullptr) {
    reporter_.Note("the holdout is not trained on, since checkpoint.enabled is false");
    return absl::OkStatus();
  }
  if (!IsInterruption(result_.reason)) {
    input_.reset();
    if (!state_.best.value || state_.best.step == state_.steps) {
      best_eval_ = result_.eval;
    } else if (!HoldsBestEval()) {
      best_eval_.reset();
    }
    Finisher finisher({config_, cluster_, model_, pipeline_, reporter_, *checkpoints_, telemetry_,
                       saver_, key_tally_, shelf_},
                      state_);
    SHOAL_ASSIGN_OR_RETURN(const std::optional<RunState> finished, finisher.Run(best_eval_));
    telemetry_.Enter(Phase::kSetup);
    if (finished) {
      state_ = *finished;
      SHOAL_ASSIGN_OR_RETURN(result_.state_digest, model_.Digest());
    }
    result_.signal = finisher.signal();
    if (result_.signal == 0) return absl::OkStatus();
    result_.reason = StopReason::kSignal;
  }
  reporter_.Note("the holdout is not trained on yet; --resume does that once the run has ended");
  return absl::OkStatus();
}

// A best that could not be saved has given way to the one before.
bool Trainer::HoldsBestEval() const {
  return best_eval_ && ScoreOf(*best_eval_, config_, monitor_, state_.best.step) == state_.best;
}

absl::Status Trainer::EvaluateFormerBest() {
  const int64_t step = std::exchange(state_.best.step, -1);
  if (checkpoints_ == nullptr) return absl::OkStatus();
  const auto switch_to = [&](int64_t other) {
    return step == state_.steps ? absl::OkStatus() : checkpoints_->Load(other).status();
  };
  if (const absl::Status loaded = switch_to(step); !loaded.ok()) {
    if (!absl::IsInvalidArgument(loaded)) return loaded;
    reporter_.Warn(Cat(loaded.message(), "; the search for the best ", MonitorTitle(monitor_.name),
                       " starts anew"));
    return switch_to(state_.steps);
  }
  telemetry_.Enter(Phase::kEvaluation);
  SHOAL_ASSIGN_OR_RETURN(best_eval_,
                         Evaluate(config_, cluster_, model_, pipeline_, shelf_, &state_));
  if (!best_eval_) {
    result_.signal = std::ranges::max(cluster_.world.AllGatherOne(StopSignal(cluster_)));
  } else if (RecordIfBest(ScoreOf(*best_eval_, config_, monitor_, step), monitor_, state_)) {
    reporter_.Note(Cat("the best so far, step ", step, ": ", Describe(*best_eval_)));
  } else {
    best_eval_.reset();
  }
  return switch_to(state_.steps);
}

absl::StatusOr<std::shared_ptr<const Batch>> Trainer::NextBatch() {
  cluster_.world.SetStep(submitted_ + 1);
  if (!input_) {
    SHOAL_ASSIGN_OR_RETURN(input_,
                           InputPass::ForTraining(config_, cluster_, model_.tables().bucket_rows(),
                                                  state_.epoch, shelf_, &state_));
    if (state_.record > 0) SHOAL_RETURN_IF_ERROR(AwaitPosition());
  }
  const Clock::time_point asked = Clock::now();
  auto batch = input_->Next(submitted_ > 0 ? saver_.Request(asked) : 0);
  telemetry_.WaitedForInput(Clock::now() - asked);
  due_ = saver_.Interpret(input_->stop_signal());
  result_.signal = std::max(0, input_->stop_signal());
  input_->skipped().ReportCauses(reporter_, causes_reported_);
  causes_reported_ = std::max(causes_reported_, input_->skipped().causes.size());
  if (batch.ok() && *batch == nullptr) {
    WarnOfPadding();
    input_.reset();
    eval_schedule_.EndEpoch();
    ++state_.epoch;
    state_.record = 0;
    state_.position = {};
  }
  return batch;
}

// Lanes end apart if their files are unlike the samples from which their records were estimated.
void Trainer::WarnOfPadding() {
  constexpr double kUsualShare = 0.05;
  const int64_t spare_steps = pass_steps_ - CeilDiv(pass_samples_, config_.train.batch);
  if (spare_steps > 2 + kUsualShare * static_cast<double>(pass_steps_) &&
      !std::exchange(warned_of_padding_, true)) {
    reporter_.Warn(
        Cat("the lanes ended apart, so the last batches were mostly empty, and the epoch ", "took ",
            spare_steps, " steps more; unpack or convert the files, or set ", "data.lanes to 1"));
  }
  pass_steps_ = pass_samples_ = 0;
}

absl::Status Trainer::AwaitPosition() {
  reporter_.Note(Cat("going on at record ", state_.record, " of epoch ", state_.epoch + 1));
  telemetry_.Enter(Phase::kSetup);
  SHOAL_RETURN_IF_ERROR(input_->AwaitFirstBatch(config_.cluster.timeout_s));
  telemetry_.Enter(Phase::kTraining);
  timed_until_ = Clock::now();
  return absl::OkStatus();
}

absl::Status Trainer::Submit(std::shared_ptr<const Batch> batch) {
  if (state_.record == 0) state_.epoch_loss = state_.epoch_samples = 0;
  const int64_t samples = batch->global_real_samples;
  cluster_.world.SetStep(submitted_ + 1);
  const auto record = [this, done = ShareDone(input_->progress()), epoch = state_.epoch + 1,
                       bad_rows = input_->global_bad_rows()](const StepResult& step) {
    divergence_.Finished(step, epoch);
    absl::Status recorded = RecordStep(step, bad_rows);
    const Progress progress = {done, epoch, state_.steps, state_.samples,
                               state_.train_loss.value_or(0)};
    telemetry_.Finished(step, state_, progress);
    if (recorded.ok()) reporter_.Advance(progress);
    return recorded;
  };
  telemetry_.Submitting(submitted_ + 1);
  const absl::Status status =
      pipeline_.Submit({.batch = batch,
                        .values = ValuesAtStep(config_.schedule, submitted_ + 1),
                        .on_finish = record});
  if (status.ok()) telemetry_.Submitted();
  // The batch could not be loaded. An abort comes from RecordStep.
  if (World::IsOnAllRanks(status) && !absl::IsAborted(status)) {
    SHOAL_RETURN_IF_ERROR(Drain());
    return Rescue(status, "--resume");
  }
  divergence_.Submitted(std::move(batch));
  label_runs_.Add(input_->global_classes());
  ++submitted_;
  ++pass_steps_;
  pass_samples_ += samples;
  eval_schedule_.Advance(samples);
  state_.record += samples;
  if (status.ok()) key_tally_.Glance(submitted_, telemetry_.keyed_tables());
  return status;
}

absl::Status Trainer::RecordStep(const StepResult& step, int64_t bad_rows) {
  ++state_.steps;
  const int64_t samples = step.batch.global_real_samples - bad_rows;
  state_.samples += samples;
  state_.skipped_rows += bad_rows;
  if (!step.skipped) {
    state_.epoch_loss += step.loss * static_cast<double>(samples + bad_rows);
    state_.epoch_samples += samples;
    if (samples > 0)
      state_.train_loss = state_.epoch_loss / static_cast<double>(state_.epoch_samples);
    state_.skipped_in_a_row = 0;
    return absl::OkStatus();
  }
  if (state_.skipped_steps++ == 0) {
    reporter_.Warn(Cat("skipped step ", state_.steps, ", whose loss is not finite"));
  }
  if (++state_.skipped_in_a_row < kMaxSkippedInARow) return absl::OkStatus();
  return World::OnAllRanks(
      absl::AbortedError(Cat("step ", state_.steps, ": the loss was not finite in ",
                             kMaxSkippedInARow, " steps in a row; ", kDivergenceRemedy)));
}

absl::StatusOr<bool> Trainer::Pause() {
  const bool scheduled =
      (state_.evaluation_due && submitted_ > 0) || IsMultiple(config_.train.eval_every_steps);
  const Saver::Due due = std::exchange(due_, Saver::Due::kNothing);
  const bool save_due = due == Saver::Due::kSave || recover_by_ == submitted_ ||
                        IsMultiple(config_.checkpoint.every_steps);
  const bool ends = ReasonToStop() || result_.signal != 0;
  if (!scheduled && !save_due && !ends && due == Saver::Due::kNothing) return false;

  SHOAL_RETURN_IF_ERROR(Drain());
  if (due == Saver::Due::kSettle) SHOAL_RETURN_IF_ERROR(saver_.Settle(state_));
  // A run that ends reports an evaluation, even if the checkpoint it resumed from had this one.
  const bool evaluated = state_.last.step == submitted_;
  const bool wanted = ReasonToStop() ? !(evaluated && result_.eval) : scheduled && !evaluated;
  const bool evaluates = wanted && config_.data.has_eval() && result_.signal == 0;
  bool fit = true;
  if (evaluates || save_due || ends) {
    telemetry_.Enter(evaluates ? Phase::kEvaluation : Phase::kSetup);
    SHOAL_ASSIGN_OR_RETURN(fit, CheckModel(ends));
  }
  const RunScore before = state_.best;
  if (fit && evaluates) SHOAL_RETURN_IF_ERROR(EvaluateNow(scheduled));

  const std::optional<StopReason> reason =
      result_.signal != 0 ? StopReason::kSignal : ReasonToStop();
  if (checkpoints_ != nullptr && fit && (reason || save_due || state_.best.step == submitted_)) {
    SHOAL_RETURN_IF_ERROR(reason ? saver_.SaveAtEnd(state_) : saver_.SaveInMidRun(state_, before));
  } else if (save_due) {
    saver_.Skip();
  }
  if (!reason) telemetry_.Enter(Phase::kTraining);
  timed_until_ = Clock::now();
  if (reason) result_.reason = *reason;
  return reason.has_value();
}

absl::Status Trainer::Drain() {
  cluster_.world.SetStep(submitted_);
  SHOAL_RETURN_IF_ERROR(pipeline_.Drain());
  telemetry_.Drained();
  state_.train_seconds += std::chrono::duration<double>(Clock::now() - timed_until_).count();
  if (input_) input_->UpdateRun();
  SHOAL_ASSIGN_OR_RETURN(int64_t dropped, model_.DroppedUpdates());
  dropped += dropped_before_;
  if (const int64_t before = std::exchange(state_.dropped_updates, dropped); dropped > before) {
    const std::string text =
        Cat(dropped,
            " updates so far were not stored, because they were "
            "not finite or too large for their type; lower the learning rates");
    before == dropped_before_ ? reporter_.Warn(text) : reporter_.Note(text);
  }
  return key_tally_.Update(state_);
}

absl::Status Trainer::EvaluateNow(bool scheduled) {
  telemetry_.Enter(Phase::kEvaluation);
  SHOAL_RETURN_IF_ERROR(TakeScoredIds().status());  // CheckModel has scored training batches.
  const auto evaluated = Evaluate(config_, cluster_, model_, pipeline_, shelf_, &state_);
  if (!evaluated.ok()) {
    const absl::Status& failure = evaluated.status();
    return World::IsOnAllRanks(failure) ? Rescue(failure, "--resume") : failure;
  }
  if (!*evaluated) {
    result_.signal = std::ranges::max(cluster_.world.AllGatherOne(StopSignal(cluster_)));
    return absl::OkStatus();
  }
  SHOAL_RETURN_IF_ERROR(CountUnknownIds());
  const bool is_first = !result_.eval;
  if (is_first) (*evaluated)->skipped.ReportCauses(reporter_);
  const Metrics& metrics = result_.eval.emplace(**evaluated);
  if (metrics.non_finite > 0) {
    telemetry_.Evaluated(metrics, state_);
    const absl::Status failure = World::OnAllRanks(absl::AbortedError(
        Cat("step ", state_.steps, ": ", metrics.non_finite, " of ", metrics.samples,
            " predictions are not finite; ", kDivergenceRemedy)));
    // A model that has diverged must not push out the checkpoints from before.
    return metrics.non_finite < metrics.samples / 2 ? Rescue(failure, "--resume") : failure;
  }
  if (is_first) WarnOfMissingFigures(metrics);
  const int64_t epoch = std::max<int64_t>(1, state_.epoch + (state_.record > 0 ? 1 : 0));
  const RunScore score = ScoreOf(metrics, config_, monitor_, state_.steps);
  reporter_.Note(Cat("epoch ", epoch, ", step ", state_.steps, ": ", Describe(metrics),
                     monitor_.is_total_loss() ? "; loss " + kTotalLoss.Format(score.value) : ""));
  const RunScore former_best = state_.best;
  RecordEvaluation(score, monitor_, scheduled, state_);
  if (state_.best != former_best && !scheduled && FinishesOnHoldout(config_)) {
    state_.scheduled_best = former_best;
  }
  if (state_.best.step == state_.steps) best_eval_ = metrics;
  telemetry_.Evaluated(metrics, state_);
  return absl::OkStatus();
}

absl::StatusOr<std::vector<ScoredIds>> Trainer::TakeScoredIds() {
  const GpuWait wait(cluster_.world, *cluster_.device, "the GPU to count the unknown ids");
  return model_.tables().TakeScoredIds(pipeline_.main_stream());
}

// A holdout is spelt as the training rows are, so its unknown ids are simply new. Their share tells
// later scoring what to expect.
absl::Status Trainer::CountUnknownIds() {
  SHOAL_ASSIGN_OR_RETURN(const std::vector<ScoredIds> scored, TakeScoredIds());
  if (config_.data.holdout.is_set()) {
    state_.known_in_holdout = SharesOfKnownIds(config_, cluster_.world, scored);
  } else {
    doubts_about_ids_ = DoubtsAboutIds(config_, cluster_.world, scored, {});
  }
  return absl::OkStatus();
}

void Trainer::WarnOfMissingFigures(const Metrics& metrics) {
  for (const std::string& cause :
       WhyFiguresAreMissing(metrics.tasks, "the evaluation data", config_.data.spec.group)) {
    reporter_.Warn(cause);
  }
  // Without the plain AUC, the warning above has said enough.
  if (ScoreOf(metrics, config_, monitor_, state_.steps).value || monitor_.name == kPlainMonitor) {
    return;
  }
  reporter_.Warn(Cat("train.monitor goes by ", monitor_.name,
                     ", which has no value, so the run has no best checkpoint and no patience"));
}

absl::StatusOr<bool> Trainer::CheckModel(bool ends) {
  SHOAL_ASSIGN_OR_RETURN(std::optional<std::string> symptom,
                         divergence_.Run(cluster_.world, pipeline_));
  if (state_.steps > 0 && state_.skipped_steps == state_.steps) {
    symptom = "the loss was not finite in any step";
  }
  if (!symptom) {
    recover_by_.reset();
    return true;
  }
  const std::string verdict = Cat("step ", state_.steps, ": the model has diverged: ", *symptom);
  if (ends || submitted_ >= recover_by_.value_or(submitted_ + 1)) {
    SHOAL_RETURN_IF_ERROR(saver_.Settle(state_));
    return saver_.WithLastSave(
        World::OnAllRanks(absl::AbortedError(Cat(verdict, "; ", kDivergenceRemedy))));
  }
  if (!recover_by_) {
    recover_by_ = submitted_ + kStepsToRecover;
    reporter_.Warn(Cat(verdict,
                       "; it is not evaluated or saved unless it recovers, for which it "
                       "has until step ",
                       *recover_by_));
  }
  return false;
}

// Early evaluations are often poor, so only the last and the best are looked at. Nor is the last,
// where early stopping has rightly left it behind.
void Trainer::WarnOfDoubts() {
  if (const std::optional<std::string> doubt = label_runs_.Doubt(config_)) reporter_.Warn(*doubt);
  for (const std::string& flaw : divergence_.flaws()) reporter_.Warn(flaw);
  for (const std::string& doubt : doubts_about_ids_) {
    reporter_.Warn(Cat("in the evaluation data, ", doubt));
  }
  const auto warn = [&](const std::optional<Metrics>& metrics, int64_t step) {
    if (!metrics) return false;
    const std::vector<std::string> doubts = DoubtsAbout(metrics->tasks);
    for (const std::string& doubt : doubts) reporter_.Warn(Cat("step ", step, ": ", doubt));
    return !doubts.empty();
  };
  const std::optional<std::string> high_loss = divergence_.DoubtAboutLoss(cluster_.world);
  const bool leaves_last = state_.best.value && state_.best.step != state_.last.step &&
                           (result_.reason == StopReason::kPatience || state_.finish);
  if (!leaves_last && warn(result_.eval, state_.last.step)) return;
  const auto beats_guessing = [](const TaskMetrics& task) {
    return task.relative_loss.value_or(1) < 1;
  };
  const std::optional<Metrics>& kept = leaves_last && HoldsBestEval() ? best_eval_ : result_.eval;
  const bool has_recovered = kept && std::ranges::all_of(kept->tasks, beats_guessing);
  if (high_loss && !has_recovered) reporter_.Warn(Cat(*high_loss, "; ", kDivergenceRemedy));
  if (HoldsBestEval()) warn(best_eval_, state_.best.step);
}

absl::Status Trainer::Rescue(const absl::Status& failure, const char* flags) {
  if (checkpoints_ == nullptr || state_.steps == 0) return failure;
  absl::Status saved = CheckModel(/*ends=*/true).status();
  if (saved.ok()) saved = saver_.SaveAtEnd(state_);
  const std::string outcome =
      saved.ok() ? Cat("step ", state_.steps, " is saved, so correct that and add ", flags)
                 : std::string(saved.message());
  return World::OnAllRanks(absl::Status(failure.code(), Cat(failure.message(), "; ", outcome)));
}

bool Trainer::IsMultiple(const std::optional<int64_t>& period) const {
  return period && submitted_ > 0 && submitted_ % *period == 0;
}

std::optional<StopReason> Trainer::ReasonToStop() const {
  return shoal::ReasonToStop(config_.train, state_, submitted_);
}

double Trainer::ShareDone(double of_epoch) const {
  const double done =
      (static_cast<double>(state_.epoch) + of_epoch) / static_cast<double>(config_.train.epochs);
  if (!config_.train.max_steps) return done;
  return std::max(done,
                  static_cast<double>(submitted_) / static_cast<double>(*config_.train.max_steps));
}

}  // namespace shoal
