#include "engine/serving/batch_scorer.h"

#include <algorithm>
#include <utility>

#include "engine/serving/probability.h"

namespace shoal {
namespace {

// Bounds the buffers that a scorer keeps. Only a single candidate can bring more.
constexpr int64_t kMostIdsOfPass = 1 << 20;

std::vector<bool> FindSequences(const Config& config) {
  std::vector<bool> is_sequence;
  for (const auto& feature : config.features) {
    is_sequence.push_back(feature.pooling == Pooling::kNone);
  }
  return is_sequence;
}

}  // namespace

BatchScorer::BatchScorer(std::shared_ptr<const ModelVersion> version,
                         const Predictor::Options& options)
    : config_(version->saved->config),
      max_batch_(options.max_batch),
      decoder_(config_.data.spec, FindSequences(config_)),
      scorer_(std::move(version), options, histories_, samples_) {}

absl::StatusOr<std::unique_ptr<BatchScorer>> BatchScorer::Create(
    std::shared_ptr<const ModelVersion> version, const Predictor::Options& options) {
  std::unique_ptr<BatchScorer> scorer(new BatchScorer(std::move(version), options));
  scorer->Clear();
  SHOAL_RETURN_IF_ERROR(scorer->scorer_.WarmUp());
  scorer->Clear();
  return scorer;
}

void BatchScorer::Add(const ColumnRequest& request, Deadline deadline, Done done) {
  if (absl::Status status = decoder_.Decode(request); !status.ok()) return done(std::move(status));
  const int64_t candidates = request.candidates;
  const int64_t ids = decoder_.CountIds(0, candidates);
  const auto fits = [&] {
    return candidates > 0 && !decoder_.has_history() &&
           samples_.size() + candidates <= max_batch_ && waiting_ids_ + ids <= kMostIdsOfPass;
  };
  if (!fits()) Flush();
  if (!fits()) {
    absl::StatusOr<std::vector<double>> predictions = ScoreAlone(candidates, deadline);
    Clear();
    return done(std::move(predictions));
  }
  decoder_.Append(0, candidates, samples_);
  waiting_.push_back({candidates, std::move(done)});
  waiting_ids_ += ids;
}

void BatchScorer::Flush() {
  if (waiting_.empty()) return;
  ++batches_;
  const absl::StatusOr<std::span<const float>> outputs = scorer_.Run();
  size_t first = 0;
  for (const Waiting& request : waiting_) {
    const size_t count = request.candidates * config_.tasks.size();
    std::vector<double> predictions;
    const absl::Status status =
        outputs.ok() ? AppendCandidates(config_, outputs->subspan(first, count), predictions)
                     : outputs.status();
    status.ok() ? request.done(std::move(predictions)) : request.done(status);
    first += count;
  }
  Clear();
}

void BatchScorer::Clear() {
  histories_.Reset(config_.data.spec);
  samples_.Reset(config_.data.spec);
  waiting_.clear();
  waiting_ids_ = 0;
}

absl::StatusOr<std::vector<double>> BatchScorer::ScoreAlone(int64_t candidates, Deadline deadline) {
  decoder_.Histories(histories_);
  int64_t most = std::max(max_batch_, decoder_.has_history() ? kMostCandidatesOfHistory : 0);
  std::vector<double> predictions;
  predictions.reserve(candidates * config_.tasks.size());
  for (int64_t first = 0; first < candidates; first += samples_.size()) {
    if (std::chrono::steady_clock::now() > deadline) {
      return absl::DeadlineExceededError(Cat("the time ran out after ", first, " of ", candidates,
                                             " candidates; send fewer at a time"));
    }
    FillPass(first, std::min(most, candidates - first));
    if (samples_.size() > max_batch_ && !scorer_.SharesHistory())
      FillPass(first, most = max_batch_);
    ++batches_;
    SHOAL_ASSIGN_OR_RETURN(const std::span<const float> outputs, scorer_.Run());
    SHOAL_RETURN_IF_ERROR(AppendCandidates(config_, outputs, predictions));
  }
  return predictions;
}

void BatchScorer::FillPass(int64_t first, int64_t most) {
  while (most > 1 && decoder_.CountIds(first, most) > kMostIdsOfPass) most /= 2;
  samples_.Reset(config_.data.spec);
  decoder_.Append(first, most, samples_);
}

}  // namespace shoal
