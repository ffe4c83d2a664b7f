// The metrics of a task, each declared once. Results, logs, Prometheus and train.monitor all walk
// kMetricKinds. docs/reference/models.md defines them.
#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace shoal {

// A figure is empty where it is not defined.
struct Figures {
  std::optional<double> auc;
  std::optional<double> log_loss;
  std::optional<double> normalized_entropy;
  std::optional<double> calibration;
  std::optional<double> auprc;
  std::optional<double> gauc;
  std::optional<double> ndcg;
  std::optional<double> rmse;
  std::optional<double> mae;
  std::optional<double> hr_at_10;
  std::optional<double> ndcg_at_10;
};

// The places that hr@10 and ndcg@10 look at.
inline constexpr int kTopPlaces = 10;

// What decides a task's metrics.
enum class TaskKind { kBinary, kRegression, kMatching };

struct MetricKind {
  enum class Of { kBinary, kBinaryInGroups, kRegression, kMatching };
  enum class Best { kHighest, kLowest, kNearestToOne };

  bool IsOf(TaskKind task) const;
  // Any value beats none.
  bool Beats(double value, const std::optional<double>& other) const;
  std::string Format(const std::optional<double>& value) const;

  const char* name;   // In JSON, in logs and in train.monitor.
  const char* title;  // In text.
  std::optional<double> Figures::*figure;
  Of of = Of::kBinary;
  Best best = Best::kHighest;
};

// The first of each kind of task is its main metric.
inline constexpr MetricKind kMetricKinds[] = {
    {"auc", "AUC", &Figures::auc},
    {"log_loss", "log loss", &Figures::log_loss, MetricKind::Of::kBinary,
     MetricKind::Best::kLowest},
    {"normalized_entropy", "normalized entropy", &Figures::normalized_entropy,
     MetricKind::Of::kBinary, MetricKind::Best::kLowest},
    {"calibration", "calibration", &Figures::calibration, MetricKind::Of::kBinary,
     MetricKind::Best::kNearestToOne},
    {"auprc", "AUPRC", &Figures::auprc},
    {"gauc", "gAUC", &Figures::gauc, MetricKind::Of::kBinaryInGroups},
    {"ndcg", "NDCG", &Figures::ndcg, MetricKind::Of::kBinaryInGroups},
    {"rmse", "RMSE", &Figures::rmse, MetricKind::Of::kRegression, MetricKind::Best::kLowest},
    {"mae", "MAE", &Figures::mae, MetricKind::Of::kRegression, MetricKind::Best::kLowest},
    {"hr@10", "HR@10", &Figures::hr_at_10, MetricKind::Of::kMatching},
    {"ndcg@10", "NDCG@10", &Figures::ndcg_at_10, MetricKind::Of::kMatching}};

// Null for an unknown name.
const MetricKind* MetricNamed(std::string_view name);

// These take METRIC or TASK.METRIC, and give text such as "gAUC of buy" and "0.7312".
std::string MonitorTitle(std::string_view monitor);
std::string FormatMonitored(std::string_view monitor, double value);

}  // namespace shoal
