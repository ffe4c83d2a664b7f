// The label and the weight by which one task is judged on a row.
#pragma once

#include <algorithm>
#include <cstdint>
#include <limits>
#include <string>
#include <vector>

#include "engine/config/config.h"
#include "kernels/dense/layer_kinds.h"
#include "kernels/runtime/batch.h"

namespace shoal {

class TaskLabels {
 public:
  // The rows have kept the share `negative_rate` of their negatives.
  TaskLabels(const Config& config, int task, double negative_rate)
      : name_(config.has_named_tasks ? config.tasks[task].name : ""),
        is_binary_(config.tasks[task].loss == LossKind::kBinary),
        tasks_(std::ssize(config.tasks)),
        chain_{task},
        negative_weight_(1 / negative_rate) {
    while (const auto given = config.tasks[chain_.front()].given) {
      chain_.insert(chain_.begin(), *given);
    }
    const auto first_binary = std::ranges::find(config.tasks, LossKind::kBinary, &TaskConfig::loss);
    root_ = is_binary_ ? chain_.front() : static_cast<int>(first_binary - config.tasks.begin());
  }

  static std::vector<TaskLabels> OfAllTasks(const Config& config, double negative_rate) {
    std::vector<TaskLabels> all;
    all.reserve(config.tasks.size());
    for (int task = 0; task < std::ssize(config.tasks); ++task) {
      all.emplace_back(config, task, negative_rate);
    }
    return all;
  }

  // As TaskMetrics::name.
  const std::string& name() const { return name_; }
  bool is_binary() const { return is_binary_; }

  // NaN if the row does not count for the task.
  float Label(const Batch& batch, int64_t row) const {
    const float* labels = batch.labels.data() + row * tasks_;
    float label = labels[chain_.front()];
    for (size_t i = 1; i < chain_.size(); ++i) label = JointLabel(labels[chain_[i]], label);
    return label;
  }

  // A negative also stands for those that were dropped.
  float Weight(const Batch& batch, int64_t row) const {
    const float weight = batch.sample_weights.data()[row];
    if (negative_weight_ == 1 || root_ == tasks_ ||
        batch.labels.data()[row * tasks_ + root_] != 0) {
      return weight;
    }
    return static_cast<float>(
        std::min<double>(weight * negative_weight_, std::numeric_limits<float>::max()));
  }

 private:
  std::string name_;
  bool is_binary_;
  int64_t tasks_;
  std::vector<int> chain_;  // The tasks that it is given, the earliest first, and then itself.
  int root_;                // The task whose negatives were dropped, or `tasks_` for none.
  double negative_weight_;
};

}  // namespace shoal
