// What the tables of a model are made from, on one rank.
#pragma once

#include <cstdint>
#include <vector>

#include "kernels/runtime/matrix.h"
#include "sharding/exchange/wire.h"
#include "sharding/plan.h"

namespace shoal {

// Pooled vectors and their gradient, with a row for each sample.
struct PooledMatrices {
  Matrix values;
  Matrix gradient;
};

// Every rank has an equal spec, except for `destination`.
struct ShardedTablesSpec {
  std::vector<TableSpec> tables;
  std::vector<FeatureSpec> features;
  std::vector<bool> weighted;  // By feature.
  Plan plan;
  int64_t global_batch = 0;
  Wire wire;
  uint64_t seed = 0;
  PooledMatrices destination;        // Where the dense layers take this rank's samples from.
  std::vector<int> feature_columns;  // Where each feature's vector starts in the destination.
  int batches_in_flight = 1;         // See LocalTablesSpec.

  const TablePlan& PlanOf(int feature) const { return plan.tables[features[feature].table]; }
};

}  // namespace shoal
