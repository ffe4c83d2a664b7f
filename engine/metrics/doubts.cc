#include "engine/metrics/doubts.h"

#include <algorithm>
#include <cmath>

#include "absl/strings/str_format.h"
#include "kernels/runtime/units.h"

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

std::optional<std::string> DoubtAboutHits(const TaskMetrics& metrics) {
  constexpr double kNearlyPerfect = 0.999;
  const double hit_rate = *metrics.hr_at_10;
  if (metrics.share_without_row > 0.5) {
    return absl::StrFormat(
        "%.0f%% of the true items have no row in the table, and count as misses; they are spelt "
        "otherwise than in training, are new, were rarer than min_count, or have lost their rows",
        100 * metrics.share_without_row);
  }
  if (metrics.items <= kTopPlaces) {
    return Cat("HR@10 says nothing with only ", Counted(metrics.items, "item"),
               " to rank; go by ndcg@10");
  }
  const double chance = kTopPlaces / static_cast<double>(metrics.items);
  if (metrics.effective_samples < 100 || chance > 0.1) return std::nullopt;
  if (hit_rate <= chance + std::sqrt(chance / metrics.effective_samples)) {
    return absl::StrFormat(
        "HR@10 %.4f is no better than a random order of the %d items; training may be too short, "
        "a learning rate too high, or the inputs empty or constant",
        hit_rate, metrics.items);
  }
  if (*metrics.ndcg_at_10 < kNearlyPerfect) return std::nullopt;
  return absl::StrFormat(
      "NDCG@10 %.4f is too good for most real data; the query's columns may leak the true item, or "
      "these rows may have been in the training data",
      *metrics.ndcg_at_10);
}

std::optional<std::string> MissingFigure(const TaskMetrics& task, const std::string& data,
                                         const std::string& group) {
  if (task.kind == TaskKind::kMatching) {
    if (task.hr_at_10) return std::nullopt;
    return task.samples == 0 ? Cat("no row of ", data, " has two items, a history and its next")
                             : Cat("all rows of ", data, " that it could rank weigh 0");
  }
  if (task.samples == 0 && !task.name.empty()) return Cat("no row of ", data, " has its label");
  if (task.kind == TaskKind::kRegression) {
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
    if (task.hr_at_10) add(DoubtAboutHits(task));
    if (!task.relative_loss) continue;
    if (task.rmse) add(DoubtAboutError(task));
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
