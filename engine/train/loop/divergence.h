// Tells a model that has diverged from one that had a few bad steps.
#pragma once

#include <cstdint>
#include <deque>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "engine/metrics/task_labels.h"
#include "engine/train/pipeline.h"

namespace shoal {

// The training loss alone cannot tell: it includes the sample weights, a wild row makes it huge,
// and it is a step old. So the model is judged by its predictions for the latest training batches,
// one task at a time.
class DivergenceCheck {
 public:
  // The config outlives it.
  explicit DivergenceCheck(const Config& config);

  // The trainer calls both for each training step.
  void Submitted(std::shared_ptr<const Batch> batch);
  void Finished(const StepResult& step, int64_t epoch);

  // What is wrong with the model, if it has diverged. It leaves the model as it is. All ranks call
  // it together, with no step running, and get the same answer.
  absl::StatusOr<std::optional<std::string>> Run(const World& world, Pipeline& pipeline);

  // A warning if the last Run had a MatchTally::Doubt, or if the last epoch's loss was far above
  // that of guessing. Run misses a model whose rows have only just been forced to fit the latest
  // batches. All ranks call it together.
  std::optional<std::string> DoubtAboutLoss(const World& world) const;
  // What the latest check found wrong with the set-up of the matching tasks.
  const std::vector<std::string>& flaws() const { return flaws_; }

 private:
  // These are over this rank's samples that have the task's label, or over its queries.
  struct LabelSums {
    double weight = 0;
    double positives = 0;
    double loss_at_mean = 0;  // Of a regression that predicts its mean, or of a guess at a match.
  };
  struct EpochSums {
    int64_t epoch = 0;
    int64_t steps = 0;
    int64_t samples = 0;  // Over all ranks, as is the loss.
    double loss = 0;
    double weight = 0;  // Over this rank's samples.
    std::vector<LabelSums> tasks;
  };

  // The run's first and highest loss, as those of one task with a label and a weight of 1.
  struct LossRange {
    double first = 0;
    double highest = 0;
  };

  void AddLabels(const Batch& batch, size_t task);
  void AddQueries(const Batch& batch, int task);
  double EpochWeight(const World& world) const;
  LossRange RangeForLabelledTasks(const World& world) const;

  const Config& config_;
  const std::vector<TaskLabels> labels_;
  EpochSums sums_;
  std::deque<std::shared_ptr<const Batch>> batches_;
  int64_t samples_ = 0;  // The samples of those batches, on all ranks.
  double first_loss_ = 0;
  double highest_loss_ = 0;
  std::optional<std::string> doubt_about_matches_;
  std::vector<std::string> flaws_;
};

}  // namespace shoal
