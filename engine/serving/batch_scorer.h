// Scores requests of columns. Small ones wait for each other, and share a pass of the model.
#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <utility>
#include <vector>

#include "engine/serving/column_request.h"
#include "engine/serving/sample_scorer.h"

namespace shoal {

// For one thread at a time.
class BatchScorer {
 public:
  using Deadline = std::chrono::steady_clock::time_point;
  // Gets the predictions as [candidate][task], or what is wrong with this request.
  using Done = std::function<void(absl::StatusOr<std::vector<double>>)>;

  // `options` outlives the result.
  static absl::StatusOr<std::unique_ptr<BatchScorer>> Create(
      std::shared_ptr<const ModelVersion> version, const Predictor::Options& options);

  // Calls `done` now, or in a later Add or Flush. A request of several passes gets
  // kDeadlineExceeded if one of them would start after `deadline`.
  void Add(const ColumnRequest& request, Deadline deadline, Done done);
  bool has_waiting() const { return !waiting_.empty(); }
  void Flush();
  // Forgets the waiting requests without calling them, as is needed after an exception.
  void Clear();

  // The batches that have run since the last call.
  int64_t TakeBatchCount() { return std::exchange(batches_, 0); }

 private:
  struct Waiting {
    int64_t candidates = 0;
    Done done;
  };

  BatchScorer(std::shared_ptr<const ModelVersion> version, const Predictor::Options& options);
  absl::StatusOr<std::vector<double>> ScoreAlone(int64_t candidates, Deadline deadline);
  // Replaces the samples by up to `most` of the decoded candidates, from `first` on.
  void FillPass(int64_t first, int64_t most);

  const Config& config_;
  const int64_t max_batch_;
  ColumnRequestDecoder decoder_;
  Samples histories_;
  Samples samples_;
  SampleScorer scorer_;
  std::vector<Waiting> waiting_;  // Their candidates are `samples_`, in order.
  int64_t waiting_ids_ = 0;
  int64_t batches_ = 0;
};

}  // namespace shoal
