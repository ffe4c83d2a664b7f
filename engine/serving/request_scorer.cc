#include "engine/serving/request_scorer.h"

#include <algorithm>
#include <utility>

#include "engine/serving/probability.h"

namespace shoal {

RequestScorer::RequestScorer(std::shared_ptr<const ModelVersion> version,
                             const Predictor::Options& options)
    : saved_(version->saved),
      max_batch_(options.max_batch),
      decoder_(saved_->config),
      scorer_(std::move(version), options, decoder_.histories(), decoder_.samples()) {}

absl::StatusOr<std::unique_ptr<RequestScorer>> RequestScorer::Create(
    std::shared_ptr<const ModelVersion> version, const Predictor::Options& options) {
  std::unique_ptr<RequestScorer> scorer(new RequestScorer(std::move(version), options));
  const Predictor::Request nothing;
  SHOAL_RETURN_IF_ERROR(scorer->decoder_.Start(nothing));
  SHOAL_RETURN_IF_ERROR(scorer->scorer_.WarmUp());
  return scorer;
}

absl::Status RequestScorer::DecodePass(std::span<const Predictor::Request> candidates,
                                       int64_t first) {
  const int64_t most =
      std::min(std::ssize(candidates) - first, std::max(max_batch_, kMostCandidatesOfHistory));
  decoder_.DropSamples();
  for (int64_t i = 0; i < most; ++i) {
    if (i > 0 && i % max_batch_ == 0 && !scorer_.SharesHistory()) break;
    SHOAL_RETURN_IF_ERROR(BlameCandidate(decoder_.Append(candidates[first + i]), first + i));
  }
  return absl::OkStatus();
}

absl::StatusOr<std::vector<double>> RequestScorer::Score(const Predictor::Request& request) {
  SHOAL_RETURN_IF_ERROR(decoder_.Start(request));
  SHOAL_RETURN_IF_ERROR(decoder_.Append({}));
  SHOAL_ASSIGN_OR_RETURN(const std::span<const float> outputs, scorer_.Run());
  std::vector<double> predictions;
  SHOAL_RETURN_IF_ERROR(AppendPredictions(saved_->config, outputs, predictions));
  return predictions;
}

absl::StatusOr<std::vector<double>> RequestScorer::Score(
    const Predictor::Request& shared, std::span<const Predictor::Request> candidates) {
  std::vector<double> predictions;
  predictions.reserve(candidates.size() * saved_->config.tasks.size());
  SHOAL_RETURN_IF_ERROR(decoder_.Start(shared));
  for (int64_t next = 0; next < std::ssize(candidates); next += decoder_.samples().size()) {
    SHOAL_RETURN_IF_ERROR(DecodePass(candidates, next));
    SHOAL_ASSIGN_OR_RETURN(const std::span<const float> outputs, scorer_.Run());
    SHOAL_RETURN_IF_ERROR(AppendCandidates(saved_->config, outputs, predictions));
  }
  return predictions;
}

}  // namespace shoal
