#include "engine/metrics/metrics.h"

#include <algorithm>
#include <cmath>

#include "absl/strings/str_format.h"

namespace shoal {
namespace {

std::optional<std::string> DoubtAboutAuc(const Metrics& metrics) {
  constexpr double kNearlyPerfect = 0.999;
  constexpr double kLeastShortfall = 0.02;  // An untrained model is that far off.
  const double auc = *metrics.auc;
  const double positives = metrics.effective_positives;
  const double negatives = metrics.effective_negatives;
  // The standard deviation of the AUC of random scores (Mann and Whitney).
  const double noise = std::sqrt((positives + negatives + 1) / (12 * positives * negatives));
  if (auc < 0.5 - std::max(3 * noise, kLeastShortfall)) {
    return absl::StrFormat(
        "AUC %.4f is below 0.5, which is worse than chance; the labels may mean the opposite of "
        "those in training, or a feature may be computed from the labels of the training data",
        auc);
  }
  // A good model often ranks fewer samples perfectly.
  if (std::min(positives, negatives) < 10 || positives + negatives < 40) return std::nullopt;
  if (auc >= kNearlyPerfect) {
    return absl::StrFormat(
        "AUC %.4f is too good for most real data; a column may leak the label, or these rows may "
        "have been in the training data",
        auc);
  }
  if (std::abs(auc - 0.5) < 1e-9) {
    return "AUC is exactly 0.5, as when all samples get the same prediction; a learning rate may "
           "be too high, or the features may be empty or constant";
  }
  return std::nullopt;
}

std::optional<std::string> DoubtAboutEntropy(const Metrics& metrics) {
  constexpr double kFarAbove = 1.5;
  constexpr double kLeastExcessLoss = 10;  // Summed over the samples: a likelihood ratio of e^10.
  const double entropy = *metrics.normalized_entropy;
  if (entropy < kFarAbove) return std::nullopt;
  const double excess_loss = *metrics.log_loss * (1 - 1 / entropy) * metrics.effective_samples;
  if (excess_loss < kLeastExcessLoss) return std::nullopt;
  const double calibration = *metrics.calibration;
  return absl::StrFormat(
      "normalized entropy %.3g is far above 1, so the mean label would predict better; %s", entropy,
      std::abs(std::log(calibration)) > std::log(kFarAbove)
          ? absl::StrFormat("the mean prediction is %.3g times the mean label, so the training "
                            "data may be too short, sorted by label or sampled at another rate",
                            calibration)
          : "the model is too sure of itself: it may have overfitted, a learning rate may be too "
            "high, or numeric values may be far larger than in training");
}

}  // namespace

void MetricsAccumulator::Add(float logit, float label, float weight) {
  ++sums_.samples;
  if (!std::isfinite(logit)) {
    ++sums_.non_finite;
    return;
  }
  const double z = logit;
  const double positive = double{weight} * label;
  const double small = std::exp(-std::abs(z));
  const double sum = 1 + small;
  // log1p takes several times as long. The second term gives back what `sum` rounded away.
  const double log_of_sum = std::log(sum) + (small - (sum - 1)) / sum;
  sums_.positive += positive;
  sums_.negative += weight - positive;
  sums_.positive_squares += weight * positive;
  sums_.negative_squares += weight * (weight - positive);
  sums_.predicted += weight * (z < 0 ? small : 1) / sum;
  sums_.loss += weight * (std::max(z, 0.0) - z * label + log_of_sum);
  auc_.Add(logit, label, weight);
}

void MetricsAccumulator::Add(const Batch& batch, std::span<const float> logits) {
  for (size_t i = 0; i < logits.size(); ++i) {
    Add(logits[i], batch.labels.data()[i], batch.sample_weights.data()[i]);
  }
}

Metrics MetricsAccumulator::Finish(const World& world, const SkippedRows& skipped) {
  Sums all;
  for (const Sums& sums : world.AllGatherOne(sums_)) {
    all.samples += sums.samples;
    all.non_finite += sums.non_finite;
    all.positive += sums.positive;
    all.negative += sums.negative;
    all.positive_squares += sums.positive_squares;
    all.negative_squares += sums.negative_squares;
    all.predicted += sums.predicted;
    all.loss += sums.loss;
  }
  Metrics metrics = {
      .samples = all.samples - skipped.count, .non_finite = all.non_finite, .skipped = skipped};
  const double weight = all.positive + all.negative;
  if (all.non_finite > 0 || weight == 0) return metrics;
  metrics.auc = auc_.ValueOfAllRanks(world);
  metrics.log_loss = all.loss / weight;
  if (all.positive > 0) metrics.calibration = all.predicted / all.positive;
  if (all.positive > 0 && all.negative > 0) {
    metrics.effective_samples = weight * weight / (all.positive_squares + all.negative_squares);
    metrics.effective_positives = all.positive * all.positive / all.positive_squares;
    metrics.effective_negatives = all.negative * all.negative / all.negative_squares;
    metrics.normalized_entropy = -all.loss / (all.positive * std::log(all.positive / weight) +
                                              all.negative * std::log(all.negative / weight));
  }
  return metrics;
}

Json ToJson(const std::optional<Metrics>& metrics) {
  if (!metrics) return nullptr;
  return {{"auc", OrNull(metrics->auc)},
          {"log_loss", OrNull(metrics->log_loss)},
          {"normalized_entropy", OrNull(metrics->normalized_entropy)},
          {"calibration", OrNull(metrics->calibration)},
          {"samples", metrics->samples},
          {"skipped_rows", metrics->skipped.count}};
}

std::vector<std::string> DoubtsAbout(const Metrics& metrics) {
  if (!metrics.auc || !metrics.normalized_entropy) return {};
  std::vector<std::string> doubts;
  for (const auto& doubt : {DoubtAboutAuc(metrics), DoubtAboutEntropy(metrics)}) {
    if (doubt) doubts.push_back(*doubt);
  }
  return doubts;
}

}  // namespace shoal
