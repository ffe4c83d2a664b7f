// What the tables of a model are made from, on one rank.
#pragma once

#include <cstdint>
#include <string>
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

// The negatives of a next_item task: rows of one table that are in use after a training step's
// admissions. They are drawn uniformly and anew in each step, from the seed, the name and the step
// alone, so all ranks and all plans have the same. Their gradients, summed over the ranks, join the
// step's one update of each row. All pointers are to device memory, which the lookup fills.
struct NegativeRows {
  std::string name;
  int table = 0;
  PooledMatrices vectors;   // A row for each negative.
  uint64_t* ids = nullptr;  // As a batch has them: the key, or else the row's number.
  float* biases = nullptr;  // 0, or −∞ while the table has no row in use.
};

// Every rank has an equal spec, except for the matrices.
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
  // By feature, and without data unless it is a sequence. Row t is for the feature's id number t in
  // this rank's slice. Rows past the last id are left as they are, and their gradient is not read.
  // These and the negatives lie behind `destination` in its two allocations, at the same distance
  // in both and on 256 bytes. So one offset of 32 bits names any vector's gradient.
  std::vector<PooledMatrices> tokens;
  std::vector<NegativeRows> negatives;
  int batches_in_flight = 1;  // See LocalTablesSpec.

  const TablePlan& PlanOf(int feature) const { return plan.tables[features[feature].table]; }
  bool IsSequence(int feature) const { return features[feature].pooling == Pooling::kNone; }
  // Where the values of a sequence or of negatives start, in elements of the destination.
  int64_t StartOf(const Matrix& values) const {
    return (values.At<std::byte>(0) - destination.values.At<std::byte>(0)) / SizeOf(values.type);
  }
};

}  // namespace shoal
