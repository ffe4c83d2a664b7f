// Trains a model for the epochs of a config, and evaluates it after each.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>

#include "engine/metrics/metrics.h"
#include "engine/pipeline.h"

namespace shoal {

struct TrainResult {
  int64_t steps = 0;
  int64_t samples = 0;
  int64_t skipped_steps = 0;
  int64_t dropped_updates = 0;
  std::optional<double> train_loss;  // The mean over the last epoch.
  std::optional<Metrics> eval;
  double train_seconds = 0;  // Without set-up and evaluation.
  std::string state_digest;
};

class Trainer {
 public:
  // The config's data files must be pinned. All arguments outlive the trainer.
  Trainer(const Config& config, Cluster& cluster, Model& model, Pipeline& pipeline,
          Reporter& reporter)
      : config_(config),
        cluster_(cluster),
        model_(model),
        pipeline_(pipeline),
        reporter_(reporter) {}

  absl::StatusOr<TrainResult> Run();

 private:
  bool ReachedMaxSteps() const { return submitted_ == config_.train.max_steps; }
  double ShareDone(double of_epoch) const;
  absl::Status TrainEpoch();
  absl::Status RecordStep(const StepResult& step);
  absl::StatusOr<Metrics> Evaluate();

  const Config& config_;
  Cluster& cluster_;
  Model& model_;
  Pipeline& pipeline_;
  Reporter& reporter_;
  TrainResult result_;
  int64_t epoch_ = 0;
  int64_t submitted_ = 0;
  int skipped_in_a_row_ = 0;
  double epoch_loss_ = 0;
  double epoch_samples_ = 0;
};

// The schedule's values at a step, which counts from 1.
StepValues ValuesAtStep(const Schedule& schedule, int64_t step);

}  // namespace shoal
