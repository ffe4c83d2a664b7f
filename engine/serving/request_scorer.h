// What one predictor computes with, from requests to predictions, for one version of its model.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "engine/serving/predictor.h"
#include "engine/serving/request_decoder.h"
#include "engine/serving/served_model.h"

namespace shoal {

// An export, or an export after a delta. Clones share it, and nothing in it changes.
struct ModelVersion {
  std::shared_ptr<const SavedModel> saved;
  std::unique_ptr<ServedTables> tables;
  std::unique_ptr<ServedModel> weights;  // Never run: each scorer copies from it.
};

// For one thread at a time.
class RequestScorer {
 public:
  // `options` and the version's device outlive the result.
  static absl::StatusOr<std::unique_ptr<RequestScorer>> Create(
      std::shared_ptr<const ModelVersion> version, const Predictor::Options& options);

  // Returns a prediction for each task.
  absl::StatusOr<std::vector<double>> Score(const Predictor::Request& request);
  // Returns [candidate][task].
  absl::StatusOr<std::vector<double>> Score(const Predictor::Request& shared,
                                            std::span<const Predictor::Request> candidates);

 private:
  RequestScorer(std::shared_ptr<const ModelVersion> version, const Predictor::Options& options);
  // The outputs of the samples in the decoder.
  absl::StatusOr<std::span<const float>> Run();

  std::shared_ptr<const ModelVersion> version_;
  const Config& config_;
  const Predictor::Options& options_;
  RequestDecoder decoder_;
  std::unique_ptr<ServedModel> model_;
  std::vector<RequestBags> features_;
};

}  // namespace shoal
