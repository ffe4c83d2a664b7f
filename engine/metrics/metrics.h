// How well a model predicts its labels, and the forms in which results show that.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "engine/metrics/metric_kinds.h"
#include "engine/metrics/skipped_rows.h"
#include "io/json.h"

namespace shoal {

struct TaskMetrics : Figures {
  std::string name;  // Empty for the task that data.label stands for.
  TaskKind kind = TaskKind::kBinary;
  int64_t samples = 0;  // The rows that have its label, or a query and a true item.
  // The log loss or the squared error, over that of predicting the mean label. Empty if all labels
  // are equal. For a matching task, its misses over those of a random order.
  std::optional<double> relative_loss;
  bool is_constant = false;  // All predictions are equal.
  // The numbers of samples of equal weight that would have as much sampling noise.
  double effective_samples = 0;
  double effective_positives = 0;
  double effective_negatives = 0;
  // For a matching task: the items that it ranks, and the share of true items that are not one.
  int64_t items = 0;
  double share_without_row = 0;
};

// The rows that have one value in the column of --slice.
struct SliceMetrics {
  std::string value;
  int64_t samples = 0;
  std::vector<TaskMetrics> tasks;
};

struct Metrics {
  int64_t samples = 0;
  int64_t non_finite = 0;  // Rows with a NaN or infinite output. Even one leaves all figures empty.
  SkippedRows skipped;     // The rows that `samples` leaves out.
  std::vector<TaskMetrics> tasks;
  std::optional<std::vector<SliceMetrics>> slices;  // In the order of their values.
};

// The figures as a result lists them.
Json ToJson(const std::optional<Metrics>& metrics);

// Lists the figures in a task's JSON, as in "AUC 0.7312, log loss 0.5120".
std::string DescribeFigures(const Json& task);
// One line, without the slices.
std::string Describe(const Metrics& metrics);

// Starts a message about a task with its name, if it has one.
std::string AboutTask(const std::string& name, const std::string& message);

}  // namespace shoal
