// Trains a model as its config says: steps, and between them evaluations and checkpoints.
#pragma once

#include <chrono>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "engine/checkpoint/checkpoints.h"
#include "engine/config/monitor.h"
#include "engine/metrics/metrics.h"
#include "engine/telemetry/host_traffic.h"
#include "engine/telemetry/telemetry.h"
#include "engine/train/input.h"
#include "engine/train/loop/divergence.h"
#include "engine/train/loop/eval_schedule.h"
#include "engine/train/loop/key_tally.h"
#include "engine/train/loop/label_runs.h"
#include "engine/train/loop/saver.h"
#include "engine/train/loop/stopping.h"
#include "engine/train/pipeline.h"

namespace shoal {

struct TrainResult {
  RunState state;
  StopReason reason = StopReason::kEpochs;
  int signal = 0;
  std::optional<Metrics> eval;  // The last one. RunFinish has the one that a finished run reports.
  Json host_tables;             // The traffic's mean since this run started or resumed.
  std::string state_digest;
};

class Trainer {
 public:
  // The config's data files must be pinned. All arguments outlive the trainer. Without
  // `checkpoints` nothing is saved.
  Trainer(const Config& config, Cluster& cluster, Model& model, Pipeline& pipeline,
          Reporter& reporter, Checkpoints* checkpoints, Telemetry& telemetry)
      : config_(config),
        cluster_(cluster),
        model_(model),
        pipeline_(pipeline),
        reporter_(reporter),
        checkpoints_(checkpoints),
        telemetry_(telemetry) {}

  // The model must be as it was at `start`.
  absl::StatusOr<TrainResult> Run(const RunState& start);

 private:
  using Clock = std::chrono::steady_clock;

  absl::Status TrainUntilStopped();
  absl::Status FinishOnHoldout();
  // Gives the best checkpoint its value on changed data or by a changed monitor, for later ones to
  // beat.
  absl::Status EvaluateFormerBest();
  // Returns null at the end of an epoch, after which the position is the start of the next.
  absl::StatusOr<std::shared_ptr<const Batch>> NextBatch();
  void WarnOfPadding();
  absl::Status AwaitPosition();
  absl::Status Submit(std::shared_ptr<const Batch> batch);
  absl::Status RecordStep(const StepResult& step, int64_t bad_rows);
  // Does what is due after the steps so far, and returns whether the run ends here.
  absl::StatusOr<bool> Pause();
  absl::Status Drain();
  absl::Status EvaluateNow(bool scheduled);
  absl::StatusOr<std::vector<ScoredIds>> TakeScoredIds();
  absl::Status CountUnknownIds();
  void WarnOfMissingFigures(const Metrics& metrics);
  // Returns whether the model is fit to be evaluated and saved. One that has diverged is an error
  // if the run `ends`, or if it has had its time to recover.
  absl::StatusOr<bool> CheckModel(bool ends);
  void WarnOfDoubts();
  // Saves the steps so far, and says so in `failure`, which all ranks have met.
  absl::Status Rescue(const absl::Status& failure, const char* flags);

  bool HoldsBestEval() const;
  bool IsMultiple(const std::optional<int64_t>& period) const;
  std::optional<StopReason> ReasonToStop() const;
  double ShareDone(double of_epoch) const;

  const Config& config_;
  Cluster& cluster_;
  Model& model_;
  Pipeline& pipeline_;
  Reporter& reporter_;
  Checkpoints* checkpoints_;
  Telemetry& telemetry_;
  TrainResult result_;
  RunState& state_ = result_.state;  // Its position is that of the steps submitted.
  const std::shared_ptr<BatchShelf> shelf_ = std::make_shared<BatchShelf>();  // All passes use it.
  std::optional<InputPass> input_;
  int64_t submitted_ = 0;
  int64_t pass_steps_ = 0;  // Both count what `input_` has given.
  int64_t pass_samples_ = 0;
  bool warned_of_padding_ = false;
  size_t causes_reported_ = 0;  // The bad rows that have had their warning.
  int64_t dropped_before_ = 0;  // The model counts only those since it was made.
  Clock::time_point timed_until_;
  Saver saver_{config_, cluster_.world, checkpoints_, reporter_, telemetry_};
  Saver::Due due_ = Saver::Due::kNothing;
  Monitor monitor_;
  EvalSchedule eval_schedule_{config_, state_};
  DivergenceCheck divergence_{config_};
  LabelRuns label_runs_;
  KeyTally key_tally_{config_, cluster_.world, model_, reporter_};
  std::vector<std::string> doubts_about_ids_;  // Of the last evaluation.
  std::optional<int64_t> recover_by_;          // A step, while the model has diverged.
  std::optional<Metrics> best_eval_;           // If this trainer made it.
};

// The schedule's values at a step, which counts from 1.
StepValues ValuesAtStep(const Schedule& schedule, int64_t step);

}  // namespace shoal
