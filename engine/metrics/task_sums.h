// All that the metrics of one task are made from. The sums of disjoint rows add up.
#pragma once

#include <cstdint>
#include <limits>
#include <optional>
#include <span>

#include "engine/metrics/curve_sums.h"
#include "engine/metrics/metrics.h"
#include "sharding/collectives/world.h"

namespace shoal {

// The sums over the groups that a grouped metric counts.
struct GroupSums {
  double auc = 0;  // Each group's, times its weight.
  double auc_weight = 0;
  double ndcg = 0;
  double ndcg_groups = 0;
};

struct TaskSums {
  // Both take finite numbers.
  void AddBinary(float logit, float label, float sample_weight);
  void AddRegression(float prediction, float label, float sample_weight);
  // Takes the number of items ahead of the true one, or nothing if that is no item.
  void AddRank(std::optional<int64_t> ahead, float sample_weight);
  // At most one of the two may have a curve.
  void operator+=(const TaskSums& other);

  TaskMetrics ToMetrics(bool is_binary) const;
  TaskMetrics ToMatchMetrics(int64_t items) const;

  int64_t rows = 0;  // With those that lack the label. The owner counts both.
  int64_t samples = 0;
  double weight = 0;
  double weight_squares = 0;
  float lowest = std::numeric_limits<float>::infinity();  // The lowest output.
  float highest = -std::numeric_limits<float>::infinity();
  double loss = 0;  // The log loss, or the squared error.

  double positive = 0;
  double negative = 0;
  double positive_squares = 0;
  double negative_squares = 0;
  double predicted = 0;
  CurveSums curve;
  GroupSums groups;

  double absolute_error = 0;
  double mean_label = 0;
  double label_scatter = 0;  // The squared distances from that mean.

  double hits = 0;
  double gain = 0;
  double without_row = 0;
};

// Gives every rank the totals. All ranks call it together, with as many sums.
void SumOverRanks(const World& world, std::span<TaskSums> sums);

}  // namespace shoal
