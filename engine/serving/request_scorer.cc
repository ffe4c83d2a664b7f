#include "engine/serving/request_scorer.h"

#include <algorithm>
#include <utility>

#include "engine/serving/probability.h"
#include "kernels/runtime/host/cpu_threads.h"
#include "kernels/runtime/host/held_signals.h"

namespace shoal {

RequestScorer::RequestScorer(std::shared_ptr<const ModelVersion> version,
                             const Predictor::Options& options)
    : version_(std::move(version)),
      config_(version_->saved->config),
      options_(options),
      decoder_(config_.data.spec) {}

absl::StatusOr<std::unique_ptr<RequestScorer>> RequestScorer::Create(
    std::shared_ptr<const ModelVersion> version, const Predictor::Options& options) {
  const CpuThreads threads(options.threads);
  std::unique_ptr<RequestScorer> scorer(new RequestScorer(std::move(version), options));
  SHOAL_ASSIGN_OR_RETURN(scorer->model_, scorer->version_->weights->Copy(options.max_batch));
  if (options.cuda_graphs) scorer->model_->UseGraphs();

  // The libraries set themselves up in their first products, which no request should wait for.
  Predictor::Request blank;
  for (const std::string& column : scorer->decoder_.columns()) blank.push_back({column, ""});
  SHOAL_RETURN_IF_ERROR(scorer->decoder_.Start(blank));
  for (int i = 1; i <= options.max_batch; ++i) {
    SHOAL_RETURN_IF_ERROR(scorer->decoder_.Append({}));
    if (i == 1 || i == options.max_batch) SHOAL_RETURN_IF_ERROR(scorer->Run().status());
  }
  return scorer;
}

absl::StatusOr<std::span<const float>> RequestScorer::Run() {
  const Samples& samples = decoder_.samples();
  features_.clear();
  for (const FeatureBags& bags : samples.features) {
    features_.push_back(
        {bags.lengths.data(), bags.ids, bags.weights.empty() ? nullptr : bags.weights.data()});
  }
  const CpuThreads threads(options_.threads);
  const HeldSignals held(options_.gpu ? DeviceKind::kCuda : DeviceKind::kCpu);
  return model_->Run(std::ssize(samples.weights), samples.numeric.data(), features_);
}

absl::StatusOr<std::vector<double>> RequestScorer::Score(const Predictor::Request& request) {
  SHOAL_RETURN_IF_ERROR(decoder_.Start(request));
  SHOAL_RETURN_IF_ERROR(decoder_.Append({}));
  SHOAL_ASSIGN_OR_RETURN(const std::span<const float> outputs, Run());
  std::vector<double> predictions;
  SHOAL_RETURN_IF_ERROR(AppendPredictions(config_, outputs, predictions));
  return predictions;
}

absl::StatusOr<std::vector<double>> RequestScorer::Score(
    const Predictor::Request& shared, std::span<const Predictor::Request> candidates) {
  const auto blame = [](const absl::Status& status, size_t candidate) {
    return status.ok() ? status : WithContext(status, Cat("candidate ", candidate));
  };
  const size_t tasks = config_.tasks.size();
  std::vector<double> predictions;
  predictions.reserve(candidates.size() * tasks);
  for (size_t first = 0; first < candidates.size(); first += options_.max_batch) {
    const size_t end = std::min(candidates.size(), first + options_.max_batch);
    SHOAL_RETURN_IF_ERROR(decoder_.Start(shared));
    for (size_t i = first; i < end; ++i) {
      SHOAL_RETURN_IF_ERROR(blame(decoder_.Append(candidates[i]), i));
    }
    SHOAL_ASSIGN_OR_RETURN(const std::span<const float> outputs, Run());
    for (size_t i = first; i < end; ++i) {
      const std::span<const float> own = outputs.subspan((i - first) * tasks, tasks);
      SHOAL_RETURN_IF_ERROR(blame(AppendPredictions(config_, own, predictions), i));
    }
  }
  return predictions;
}

}  // namespace shoal
