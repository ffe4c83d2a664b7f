// What the check for divergence knows of retrieval and next_item. A cosine is bounded, so their
// losses never blow up, and a ruined model shows only in its vectors.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "engine/train/pipeline.h"

namespace shoal {

// The loss of one query of a matching task.
struct MatchLossLevels {
  double guessing = 0;   // All candidates get the same score.
  double untrained = 0;  // The vectors point in random directions.
  double worst = 0;
};
// `samples` are the real ones of a global batch.
MatchLossLevels LossLevelsOf(const Config& config, int task, int64_t samples);

// The factor that this rank's rows give such a loss in a step's, times the batch's real samples.
// For retrieval that is the sum of their weights.
double QueryWeightOf(const Config& config, int task, const Batch& batch);

// Compares each row's own candidate with the other candidate that came last before it.
class MatchTally {
 public:
  // The config outlives it.
  MatchTally(const Config& config, int task)
      : config_(config), task_(task), columns_(MatchColumnsOf(config, task)) {}

  // Takes a prediction.
  void Add(const StepResult& step);
  // Adds the samples of the other ranks. All call it together.
  void Finish(const World& world);

  int task() const { return task_; }
  // Why the model has diverged.
  std::optional<std::string> Symptom() const;
  // Why it may be useless, for which the data can be the cause too.
  std::optional<std::string> Doubt() const;
  // Why its config or its data cannot teach it.
  std::optional<std::string> Flaw() const;

 private:
  struct Counts {
    int64_t pairs = 0;
    int64_t absurd = 0;
    int64_t compared = 0;
    int64_t wins = 0;
    int64_t ties = 0;
  };

  std::vector<std::optional<uint64_t>> CandidatesOf(const Batch& batch) const;
  void AddPair(std::span<const float> query, std::span<const float> candidate, uint64_t key);

  const Config& config_;
  int task_;
  MatchColumns columns_;
  Counts counts_;
  std::vector<float> last_candidate_;
  uint64_t last_key_ = 0;
};

}  // namespace shoal
