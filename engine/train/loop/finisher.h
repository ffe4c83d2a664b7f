// train.finish_on_holdout: goes back to a run's best checkpoint, trains once through the held-out
// rows, and saves the result as the run's final model.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <utility>

#include "engine/checkpoint/checkpoints.h"
#include "engine/telemetry/telemetry.h"
#include "engine/train/input.h"
#include "engine/train/loop/divergence.h"
#include "engine/train/loop/key_tally.h"
#include "engine/train/loop/saver.h"

namespace shoal {

// The run's steps count on, so that no checkpoint and no line of the log is replaced. The schedule,
// the optimizers and the noise count on from the best step, so that the final model depends only on
// that checkpoint. Nothing is saved within the pass: as an evaluation of the same rows, it is made
// again if it is broken off.
class Finisher {
 public:
  // All of these outlive it.
  struct Parts {
    const Config& config;
    Cluster& cluster;
    Model& model;
    Pipeline& pipeline;
    Reporter& reporter;
    Checkpoints& checkpoints;
    Telemetry& telemetry;
    Saver& saver;
    KeyTally& key_tally;
    std::shared_ptr<BatchShelf> shelf;
  };

  // `ended` is the state of the run's last checkpoint, which the model holds.
  Finisher(Parts parts, RunState ended) : parts_(std::move(parts)), state_(std::move(ended)) {}

  // Returns the state that it has saved, or nothing after a signal or if the pass has diverged.
  // `best_eval` is the evaluation of the checkpoint to go back to, and is made if it is empty. All
  // ranks call it together.
  absl::StatusOr<std::optional<RunState>> Run(std::optional<Metrics>& best_eval);

  int signal() const { return signal_; }

 private:
  absl::Status GoBack();
  absl::Status TrainOnHoldout(int64_t records);
  void RecordStep(const StepResult& step, int64_t bad_rows, int64_t records);
  // What is wrong with the model, if the pass has ruined it.
  absl::StatusOr<std::optional<std::string>> Symptom();

  const Parts parts_;
  RunState state_;
  RunFinish finish_ = {.from_step = state_.best.value ? state_.best.step : state_.steps,
                       .after_step = state_.steps};
  DivergenceCheck divergence_{parts_.config};
  int64_t records_ = 0;  // These four are of the pass so far.
  int64_t skipped_steps_ = 0;
  int64_t dropped_updates_ = 0;
  double loss_ = 0;
  int signal_ = 0;
};

}  // namespace shoal
