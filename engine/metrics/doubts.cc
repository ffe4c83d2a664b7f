#include "engine/metrics/doubts.h"

#include <algorithm>
#include <cmath>

#include "absl/strings/str_format.h"

namespace shoal {
namespace {

std::optional<std::string> DoubtAboutAuc(const TaskMetrics& metrics) {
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

std::optional<std::string> DoubtAboutEntropy(const TaskMetrics& metrics) {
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

std::optional<std::string> DoubtAboutError(const TaskMetrics& metrics) {
  constexpr double kFarAbove = 1.5;
  constexpr double kNearlyPerfect = 0.001;
  // The deviation of fewer labels is too noisy to compare with.
  if (metrics.effective_samples < 40) return std::nullopt;
  const double ratio = std::sqrt(*metrics.relative_loss);
  if (ratio >= kFarAbove) {
    return absl::StrFormat(
        "RMSE %.5g is %.3g times the labels' standard deviation, so their mean would predict "
        "better; a learning rate may be too high, or the labels or numeric values may be on "
        "another scale than in training",
        *metrics.rmse, ratio);
  }
  if (ratio <= kNearlyPerfect) {
    return absl::StrFormat(
        "RMSE %.5g is too good for most real data; a column may leak the label, or these rows may "
        "have been in the training data",
        *metrics.rmse);
  }
  if (metrics.is_constant) {
    return "all samples get the same prediction; a learning rate may be too high, or the features "
           "may be empty or constant";
  }
  return std::nullopt;
}

std::optional<std::string> MissingFigure(const TaskMetrics& task, const std::string& data,
                                         const std::string& group) {
  if (task.samples == 0 && !task.name.empty()) return Cat("no row of ", data, " has its label");
  if (!task.is_binary) {
    if (task.rmse) return std::nullopt;
    return Cat("all rows of ", data, " that have its label weigh 0");
  }
  if (!task.auc) return Cat("AUC needs both classes, and ", data, " lacks one");
  if (group.empty() || task.gauc) return std::nullopt;
  return Cat("gAUC needs a group with both classes, and no value of ", group, " has them in ",
             data);
}

}  // namespace

std::vector<std::string> DoubtsAbout(const std::vector<TaskMetrics>& tasks) {
  std::vector<std::string> doubts;
  for (const TaskMetrics& task : tasks) {
    const auto add = [&](const std::optional<std::string>& doubt) {
      if (doubt) doubts.push_back(AboutTask(task.name, *doubt));
    };
    if (!task.relative_loss) continue;
    if (!task.is_binary) add(DoubtAboutError(task));
    if (!task.auc) continue;
    add(DoubtAboutAuc(task));
    add(DoubtAboutEntropy(task));
  }
  return doubts;
}

std::vector<std::string> WhyFiguresAreMissing(const std::vector<TaskMetrics>& tasks,
                                              const std::string& data, const std::string& group) {
  std::vector<std::string> causes;
  for (const TaskMetrics& task : tasks) {
    if (const auto cause = MissingFigure(task, data, group)) {
      causes.push_back(AboutTask(task.name, *cause));
    }
  }
  return causes;
}

}  // namespace shoal
