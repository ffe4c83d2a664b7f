// What one predictor computes with, from requests to predictions, for one version of its model.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "engine/serving/request_decoder.h"
#include "engine/serving/sample_scorer.h"

namespace shoal {

// For one thread at a time.
class RequestScorer {
 public:
  // `options` outlives the result.
  static absl::StatusOr<std::unique_ptr<RequestScorer>> Create(
      std::shared_ptr<const ModelVersion> version, const Predictor::Options& options);

  // Returns a prediction for each task.
  absl::StatusOr<std::vector<double>> Score(const Predictor::Request& request);
  // Returns [candidate][task].
  absl::StatusOr<std::vector<double>> Score(const Predictor::Request& shared,
                                            std::span<const Predictor::Request> candidates);

 private:
  RequestScorer(std::shared_ptr<const ModelVersion> version, const Predictor::Options& options);
  // Fills the decoder with the candidates of one pass, from `first` on.
  absl::Status DecodePass(std::span<const Predictor::Request> candidates, int64_t first);

  const std::shared_ptr<const SavedModel> saved_;
  const int64_t max_batch_;
  RequestDecoder decoder_;
  SampleScorer scorer_;
};

}  // namespace shoal
