#include "engine/metrics/task_sums.h"

#include <algorithm>
#include <cmath>
#include <vector>

namespace shoal {
namespace {

void AddOutput(float output, double weight, TaskSums& sums) {
  sums.weight += weight;
  sums.weight_squares += weight * weight;
  sums.lowest = std::min(sums.lowest, output);
  sums.highest = std::max(sums.highest, output);
}

// Chan's update, in which large labels do not cancel. `sums.weight` already includes `weight`.
void AddLabels(double weight, double mean, double scatter, TaskSums& sums) {
  if (weight == 0) return;
  const double distance = mean - sums.mean_label;
  const double share = weight / sums.weight;
  sums.mean_label += share * distance;
  sums.label_scatter += scatter + weight * (1 - share) * distance * distance;
}

void FillBinary(const TaskSums& sums, TaskMetrics& metrics) {
  metrics.auc = sums.curve.Auc();
  metrics.auprc = sums.curve.AveragePrecision();
  const GroupSums& groups = sums.groups;
  if (groups.auc_weight > 0) metrics.gauc = groups.auc / groups.auc_weight;
  if (groups.ndcg_groups > 0) metrics.ndcg = groups.ndcg / groups.ndcg_groups;
  const double positive = sums.positive;
  const double negative = sums.negative;
  metrics.log_loss = sums.loss / sums.weight;
  if (positive > 0) metrics.calibration = sums.predicted / positive;
  if (positive == 0 || negative == 0) return;
  metrics.effective_positives = positive * positive / sums.positive_squares;
  metrics.effective_negatives = negative * negative / sums.negative_squares;
  metrics.normalized_entropy = metrics.relative_loss =
      -sums.loss /
      (positive * std::log(positive / sums.weight) + negative * std::log(negative / sums.weight));
}

void FillRegression(const TaskSums& sums, TaskMetrics& metrics) {
  metrics.rmse = std::sqrt(sums.loss / sums.weight);
  metrics.mae = sums.absolute_error / sums.weight;
  if (sums.label_scatter > 0) metrics.relative_loss = sums.loss / sums.label_scatter;
}

}  // namespace

void TaskSums::AddBinary(float logit, float label, float sample_weight) {
  const double w = sample_weight;
  const double z = logit;
  const double own_positive = w * label;
  const double small = std::exp(-std::abs(z));
  const double sum = 1 + small;
  // log1p takes several times as long. The second term gives back what `sum` rounded away.
  const double log_of_sum = std::log(sum) + (small - (sum - 1)) / sum;
  AddOutput(logit, w, *this);
  positive += own_positive;
  negative += w - own_positive;
  positive_squares += w * own_positive;
  negative_squares += w * (w - own_positive);
  predicted += w * (z < 0 ? small : 1) / sum;
  loss += w * (std::max(z, 0.0) - z * label + log_of_sum);
}

void TaskSums::AddRegression(float prediction, float label, float sample_weight) {
  const double error = double{prediction} - label;
  AddOutput(prediction, sample_weight, *this);
  AddLabels(sample_weight, label, /*scatter=*/0, *this);
  loss += sample_weight * error * error;
  absolute_error += sample_weight * std::abs(error);
}

void TaskSums::AddRank(std::optional<int64_t> ahead, float sample_weight) {
  AddOutput(0, sample_weight, *this);
  if (!ahead) {
    without_row += sample_weight;
  } else if (*ahead < kTopPlaces) {
    hits += sample_weight;
    gain += sample_weight / std::log2(*ahead + 2);
  }
}

void TaskSums::operator+=(const TaskSums& other) {
  rows += other.rows;
  samples += other.samples;
  for (const auto sum :
       {&TaskSums::weight, &TaskSums::weight_squares, &TaskSums::loss, &TaskSums::positive,
        &TaskSums::negative, &TaskSums::positive_squares, &TaskSums::negative_squares,
        &TaskSums::predicted, &TaskSums::absolute_error, &TaskSums::hits, &TaskSums::gain,
        &TaskSums::without_row}) {
    this->*sum += other.*sum;
  }
  lowest = std::min(lowest, other.lowest);
  highest = std::max(highest, other.highest);
  AddLabels(other.weight, other.mean_label, other.label_scatter, *this);
  if (other.curve.positives + other.curve.negatives > 0) curve = other.curve;
  for (const auto sum :
       {&GroupSums::auc, &GroupSums::auc_weight, &GroupSums::ndcg, &GroupSums::ndcg_groups}) {
    groups.*sum += other.groups.*sum;
  }
}

TaskMetrics TaskSums::ToMetrics(bool is_binary) const {
  TaskMetrics metrics = {.kind = is_binary ? TaskKind::kBinary : TaskKind::kRegression,
                         .samples = samples};
  if (weight == 0) return metrics;
  metrics.is_constant = lowest == highest;
  metrics.effective_samples = weight * weight / weight_squares;
  is_binary ? FillBinary(*this, metrics) : FillRegression(*this, metrics);
  return metrics;
}

TaskMetrics TaskSums::ToMatchMetrics(int64_t items) const {
  TaskMetrics metrics = {.kind = TaskKind::kMatching, .samples = samples, .items = items};
  if (weight == 0) return metrics;
  metrics.hr_at_10 = hits / weight;
  metrics.ndcg_at_10 = gain / weight;
  metrics.effective_samples = weight * weight / weight_squares;
  metrics.share_without_row = without_row / weight;
  if (items > kTopPlaces) {
    metrics.relative_loss = (1 - hits / weight) / (1 - kTopPlaces / static_cast<double>(items));
  }
  return metrics;
}

void SumOverRanks(const World& world, std::span<TaskSums> sums) {
  constexpr size_t kMostAtOnce = 256;  // Every rank gets so many from every other.
  for (size_t start = 0; start < sums.size(); start += kMostAtOnce) {
    const std::span<TaskSums> part =
        sums.subspan(start, std::min(kMostAtOnce, sums.size() - start));
    const std::vector<TaskSums> all = world.AllGather<TaskSums>(part);
    std::fill(part.begin(), part.end(), TaskSums());
    for (size_t i = 0; i < all.size(); ++i) part[i % part.size()] += all[i];
  }
}

}  // namespace shoal
