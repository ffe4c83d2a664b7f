// Runs one version of a model on decoded samples, which may share their histories.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "engine/serving/model_version.h"
#include "engine/serving/shared_histories.h"

namespace shoal {

// A pass on a shared history takes up to so many candidates, whatever max_batch is.
inline constexpr int64_t kMostCandidatesOfHistory = 4096;

// For one thread at a time.
class SampleScorer {
 public:
  // All three references outlive it. `histories` has one sample, with the ids that come before
  // each of `samples`' own in its sequences.
  SampleScorer(std::shared_ptr<const ModelVersion> version, const Predictor::Options& options,
               const Samples& histories, Samples& samples);

  bool SharesHistory() const { return histories_.SharesAny(); }

  // Copies the dense layers, and runs them on blank samples: the libraries set themselves up in
  // their first products, which no request should wait for. The histories must be empty.
  absl::Status WarmUp();
  // Returns the outputs as [sample][task], valid until the next call.
  absl::StatusOr<std::span<const float>> Run();

 private:
  const Config& config() const { return version_->saved->config; }
  // Replaces the model by one for so many samples, or leaves it as it is and fails.
  absl::Status MakeModel(int64_t max_samples);

  std::shared_ptr<const ModelVersion> version_;
  const Predictor::Options& options_;
  Samples& samples_;
  SharedHistories histories_;
  std::unique_ptr<ServedModel> model_;
  std::vector<RequestBags> features_;
  std::vector<float> outputs_;
};

}  // namespace shoal
