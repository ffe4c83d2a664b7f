// Keeps the device busy: batch k + 1 is loaded and sorted while batch k runs, and the host hears of
// a step only after the next has been started.
#pragma once

#include <array>
#include <functional>
#include <memory>
#include <span>

#include "engine/train/step.h"

namespace shoal {

struct StepResult {
  const Batch& batch;
  float loss = 0;        // A training step's loss, over the global batch.
  bool skipped = false;  // A training step whose loss was not finite.
  // A prediction's DenseModel::outputs, for this rank's real samples.
  std::span<const float> outputs;
  std::span<const float> vectors;  // A prediction's TaskHeads::vectors.
};

using OnStepResult = std::function<absl::Status(const StepResult&)>;

struct StepRequest {
  std::shared_ptr<const Batch> batch;  // Held until the step has finished.
  StepKind kind = StepKind::kTrain;
  StepValues values;
  OnStepResult on_finish;
};

class Pipeline {
 public:
  static absl::StatusOr<std::unique_ptr<Pipeline>> Create(const Config& config, Cluster& cluster,
                                                          Model& model);
  Pipeline(const Pipeline&) = delete;
  Pipeline& operator=(const Pipeline&) = delete;
  ~Pipeline();

  // Loads this request and starts the one before it. Requests finish in order, within later calls.
  // If all ranks fail to load it, the requests before it are finished first.
  absl::Status Submit(StepRequest request);
  // Finishes every request.
  absl::Status Drain();

  // How long the finished training steps have waited for rows to reach a cache.
  double cache_wait_seconds() const { return step_.cache_wait_seconds(); }

  // An event on this stream marks the end of the steps started so far.
  Stream& main_stream() { return step_.main_stream(); }

  // The next steps are captured anew, with the tuner's present choices. It must be drained.
  void ForgetGraphs();

 private:
  static constexpr int kBatchesInFlight = Model::kBatchesInFlight;

  Pipeline(Cluster& cluster, Model& model) : cluster_(cluster), step_(cluster, model) {}
  absl::Status Allocate(const Config& config);
  void StartNext();
  absl::Status FinishOldest();

  Cluster& cluster_;
  Step step_;
  std::array<BatchBuffers, kBatchesInFlight> buffers_;
  std::array<StepRequest, kBatchesInFlight> requests_;
  int64_t loaded_ = 0;
  int64_t started_ = 0;
  int64_t finished_ = 0;
};

}  // namespace shoal
