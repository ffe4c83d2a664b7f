#include "engine/train/loop/divergence.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <span>
#include <utility>
#include <vector>

#include "absl/strings/str_format.h"
#include "engine/metrics/metrics.h"

namespace shoal {
namespace {

constexpr int64_t kSamplesToJudge = 512;
constexpr size_t kMostBatchesToJudge = 16;
// A loss that has grown by this factor has blown up.
constexpr double kBlowUp = 100;
// A healthy model rarely passes the first, and only on inputs of a huge scale.
constexpr float kSaturatedLogit = 50;
constexpr float kAbsurdLogit = 1e6;
constexpr float kSureLogit = 2;

// Counts the logits of the samples that have weight.
struct LogitCounts {
  void operator+=(const LogitCounts& other) {
    all += other.all;
    not_finite += other.not_finite;
    saturated += other.saturated;
    absurd += other.absurd;
    sure_and_wrong += other.sure_and_wrong;
    alike += other.alike;
    weight += other.weight;
  }

  int64_t all = 0;
  int64_t not_finite = 0;
  int64_t saturated = 0;
  int64_t absurd = 0;
  int64_t sure_and_wrong = 0;
  int64_t alike = 0;  // Those with the most common value, as a network of dead units gives.
  double weight = 0;
};

class LogitTally {
 public:
  void Add(const Batch& batch, std::span<const float> logits) {
    for (size_t i = 0; i < logits.size(); ++i) {
      const float logit = logits[i];
      const float weight = batch.sample_weights.data()[i];
      const float label = batch.labels.data()[i];
      if (weight == 0) continue;
      ++counts_.all;
      if (!std::isfinite(logit)) {
        ++counts_.not_finite;
        continue;
      }
      counts_.saturated += std::abs(logit) > kSaturatedLogit ? 1 : 0;
      counts_.absurd += std::abs(logit) > kAbsurdLogit ? 1 : 0;
      counts_.sure_and_wrong += (1 - 2 * label) * logit > kSureLogit ? 1 : 0;
      counts_.weight += weight;
      finite_.push_back(logit);
      metrics_.Add(logit, label, weight);
    }
  }

  // Over all ranks. The metrics are those of the finite logits.
  std::pair<LogitCounts, Metrics> Finish(const World& world) {
    std::ranges::sort(finite_);
    for (auto run = finite_.begin(); run != finite_.end();) {
      const auto past = std::upper_bound(run, finite_.end(), *run);
      counts_.alike = std::max<int64_t>(counts_.alike, past - run);
      run = past;
    }
    LogitCounts total;
    for (const LogitCounts& counts : world.AllGatherOne(counts_)) total += counts;
    return {total, metrics_.Finish(world)};
  }

 private:
  LogitCounts counts_;
  std::vector<float> finite_;
  MetricsAccumulator metrics_;
};

// Samples of one class have no mean label to beat, so a coin stands in for it.
bool BeatsGuessing(const Metrics& metrics) {
  constexpr double kMargin = 0.98;
  return metrics.normalized_entropy.value_or(*metrics.log_loss / std::log(2)) < kMargin;
}

}  // namespace

void DivergenceCheck::Submitted(std::shared_ptr<const Batch> batch) {
  samples_ += batch->global_real_samples;
  batches_.push_back(std::move(batch));
  while (batches_.size() > kMostBatchesToJudge ||
         samples_ - batches_.front()->global_real_samples >= kSamplesToJudge) {
    samples_ -= batches_.front()->global_real_samples;
    batches_.pop_front();
  }
}

void DivergenceCheck::Finished(const StepResult& step, int64_t epoch) {
  if (!std::isfinite(step.loss)) return;
  if (first_loss_ == 0) first_loss_ = step.loss;
  highest_loss_ = std::max<double>(highest_loss_, step.loss);

  if (epoch != sums_.epoch) sums_ = {.epoch = epoch};
  const Batch& batch = step.batch;
  const std::span<const float> weights(batch.sample_weights.data(), batch.real_samples);
  ++sums_.steps;
  sums_.samples += batch.global_real_samples;
  sums_.loss += step.loss * static_cast<double>(batch.global_real_samples);
  sums_.weight += std::reduce(weights.begin(), weights.end());
  sums_.positives +=
      std::transform_reduce(weights.begin(), weights.end(), batch.labels.data(), 0.0F);
}

std::optional<std::string> DivergenceCheck::DoubtAboutLoss(const World& world) const {
  constexpr double kFarAbove = 1.5;
  constexpr int64_t kLeastSamples = 100;
  constexpr double kStepsToLearnTheMean = 200;  // A new model starts no better than a coin.
  double weight = 0;
  double positives = 0;
  for (const EpochSums& sums : world.AllGatherOne(sums_)) {
    weight += sums.weight;
    positives += sums.positives;
  }
  if (sums_.samples < kLeastSamples || weight == 0) return std::nullopt;
  const double mean = std::clamp(positives / weight, 1e-3, 1 - 1e-3);
  const double guessing = -mean * std::log(mean) - (1 - mean) * std::log(1 - mean);
  const double early = std::min(1.0, kStepsToLearnTheMean / static_cast<double>(sums_.steps));
  const double loss = sums_.loss / weight;
  if (loss < kFarAbove * std::lerp(guessing, std::log(2), early)) return std::nullopt;
  return absl::StrFormat(
      "the training loss of %.3g is far above the %.3g of predicting the mean label, so the model "
      "may be useless",
      loss, guessing);
}

absl::StatusOr<std::optional<std::string>> DivergenceCheck::Run(const World& world,
                                                                Pipeline& pipeline) const {
  LogitTally tally;
  const auto add = [&](const StepResult& step) {
    tally.Add(step.batch, step.outputs);
    return absl::OkStatus();
  };
  for (const std::shared_ptr<const Batch>& batch : batches_) {
    const absl::Status status =
        pipeline.Submit({.batch = batch, .kind = StepKind::kPredict, .on_finish = add});
    // A lack of memory must not keep the run from being saved.
    if (absl::IsResourceExhausted(status) && World::IsOnAllRanks(status)) break;
    SHOAL_RETURN_IF_ERROR(status);
  }
  SHOAL_RETURN_IF_ERROR(pipeline.Drain());
  const auto [logits, metrics] = tally.Finish(world);
  if (2 * logits.not_finite > logits.all) {
    return Cat(logits.not_finite, " of ", logits.all, " predictions are not finite");
  }
  if (!metrics.log_loss) return std::nullopt;

  const bool guesses = !BeatsGuessing(metrics);
  const std::string symptom =
      absl::StrFormat("its log loss on the latest batches is %.3g", *metrics.log_loss);
  // With rare positives, a model that is sure of 0 may have no loss on these samples.
  if (2 * logits.absurd > logits.all && (guesses || !metrics.auc)) {
    return Cat(symptom, ", and its logits are beyond a million");
  }
  const double highest =
      std::max(highest_loss_, *metrics.log_loss * logits.weight / static_cast<double>(samples_));
  if (!guesses || highest <= kBlowUp * first_loss_) return std::nullopt;
  const std::string rise =
      absl::StrFormat("its loss rose from %.3g to %.3g, and ", first_loss_, highest);
  const bool often_wrong = 5 * logits.sure_and_wrong > logits.all && metrics.normalized_entropy > 2;
  if (often_wrong || 10 * logits.saturated > logits.all) return Cat(rise, symptom);
  if (10 * logits.alike > 9 * logits.all && logits.all >= 10 * int64_t{world.size()}) {
    return Cat(rise, "it gives nearly all samples the same prediction");
  }
  return std::nullopt;
}

}  // namespace shoal
