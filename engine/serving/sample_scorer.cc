#include "engine/serving/sample_scorer.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "kernels/runtime/host/cpu_threads.h"
#include "kernels/runtime/host/held_signals.h"

namespace shoal {
namespace {

// A sequence has room for its longest history, or else for so many values in the widest of the
// model's matrices of tokens. Candidates whose own histories need more take several passes.
int64_t MostTokensOfPass(const Config& config) {
  constexpr int64_t kTokenValues = 1 << 21;
  int64_t widest = 1;
  int64_t longest = 0;
  for (const GraphValue& value : config.model.graph.values()) {
    if (!value.sequence) continue;
    widest = std::max(widest, value.width);
    longest = std::max(longest, config.data.spec.features[*value.sequence].most_ids());
  }
  return std::max(longest, kTokenValues / widest);
}

}  // namespace

SampleScorer::SampleScorer(std::shared_ptr<const ModelVersion> version,
                           const Predictor::Options& options, const Samples& histories,
                           Samples& samples)
    : version_(std::move(version)),
      options_(options),
      samples_(samples),
      histories_(config(), histories, samples) {}

absl::Status SampleScorer::WarmUp() {
  const CpuThreads threads(options_.threads);
  SHOAL_RETURN_IF_ERROR(MakeModel(options_.max_batch));
  for (const size_t count : {1, options_.max_batch}) {
    samples_.Reset(config().data.spec);
    samples_.numeric.resize(count * config().data.spec.numeric.size());
    samples_.weights.resize(count, 1);
    for (FeatureBags& bags : samples_.features) bags.lengths.resize(count);
    SHOAL_RETURN_IF_ERROR(Run().status());
  }
  return absl::OkStatus();
}

absl::Status SampleScorer::MakeModel(int64_t max_samples) {
  SHOAL_ASSIGN_OR_RETURN(model_, version_->weights->Copy(max_samples, MostTokensOfPass(config())));
  if (options_.cuda_graphs) model_->UseGraphs();
  return absl::OkStatus();
}

absl::StatusOr<std::span<const float>> SampleScorer::Run() {
  features_.resize(samples_.features.size());
  for (size_t i = 0; i < features_.size(); ++i) {
    if (config().features[i].pooling == Pooling::kNone) continue;
    FeatureBags& bags = samples_.features[i];
    bags.KeepLast(config().data.spec.features[i]);
    features_[i] = {bags.lengths.data(), bags.ids,
                    bags.weights.empty() ? nullptr : bags.weights.data()};
  }
  histories_.Arrange(features_);

  const CpuThreads threads(options_.threads);
  const HeldSignals held(options_.gpu ? DeviceKind::kCuda : DeviceKind::kCpu);
  if (samples_.size() > model_->max_samples() && histories_.SharesAny()) {
    SHOAL_RETURN_IF_ERROR(MakeModel(static_cast<int64_t>(std::bit_ceil(samples_.weights.size()))));
  }
  SHOAL_ASSIGN_OR_RETURN(const std::span<const float> outputs,
                         model_->Run(samples_.size(), samples_.numeric.data(), features_));
  outputs_.assign(outputs.begin(), outputs.end());
  SHOAL_RETURN_IF_ERROR(histories_.ScoreNextItems(*model_, outputs_));
  return std::span<const float>(outputs_);
}

}  // namespace shoal
