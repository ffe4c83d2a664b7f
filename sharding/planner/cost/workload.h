// All that the planner knows of a model and its data.
#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <vector>

#include "kernels/profile/work.h"
#include "sharding/plan.h"

namespace shoal {

// The traffic of one global batch to a range of rows.
struct TableTraffic {
  double ids = 0;
  double distinct_rows = 0;
  double filled_bags = 0;  // The bags with an id in the range.
  double hottest_row = 0;  // The occurrences of the most frequent row.
  double seen_once = 1;    // The share of the distinct rows that occur only once.
  // The ids of sequences and negatives, each of which has a vector. CostModel::TrafficOf sets this,
  // and then counts only pooled bags as filled.
  double tokens = 0;
  double fetched = 0;  // Those of sequences, which ranks fetch from a shard.

  // The distinct rows that a warm cache of `cached` out of `rows` rows lacks.
  double Misses(double cached, double rows) const;
};

// What a table is asked for in a step, estimated from a sample of its bags.
class TableSample {
 public:
  struct Id {
    int64_t row;  // Or the bits of its key.
    int32_t sample;
    int32_t bag;  // Numbers the table's bags from 0, in any order.
  };

  // Without samples, the table has no traffic.
  TableSample() = default;
  // `keyed_rows` is the rows of the table if it is keyed, and otherwise 0.
  TableSample(std::vector<Id> ids, int64_t samples, int64_t keyed_rows = 0);

  // The traffic to each shard's rows.
  std::vector<TableTraffic> Estimate(std::span<const Shard> shards, int64_t batch) const;
  TableTraffic EstimateOne(const Shard& shard, int64_t batch) const {
    return Estimate({&shard, 1}, batch)[0];
  }

 private:
  // A row in the shard that serves the id. Several keys may have one place.
  int64_t PlaceOf(const Id& id) const;

  std::vector<Id> ids_;  // Sorted by row or key, and so by place.
  int64_t samples_ = 0;
  int64_t keyed_rows_ = 0;
  int32_t bags_ = 0;
};

struct SequenceLoad {
  int table = 0;
  int64_t most_ids = 0;  // In a bag.
  TableSample sample;    // Its table's sample has these ids too.
};

struct NegativeLoad {
  int table = 0;
  double count = 0;
};

// One rank's dense layers, with the kernels of each pass.
struct DenseCost {
  double bytes = 0;
  double parameters = 0;
  double early_parameters = 0;  // Those whose gradients `top` gives; they are summed beside `data`.
  // The parameters of the other buckets, which `weights` fills one after another.
  std::vector<double> late_buckets;
  double pooled_width = 0;          // The columns of the matrix that the tables write.
  double token_values = 0;          // The room for sequences and negatives behind that matrix.
  std::vector<KernelWork> bottom;   // The forward pass of the layers that need no table.
  std::vector<KernelWork> top;      // That of the others, and the backward pass of the last few.
  std::vector<KernelWork> data;     // The other data gradients, down to the pooled vectors.
  std::vector<KernelWork> weights;  // The other weight gradients, and the bottom's backward pass.
  std::vector<KernelWork> update;
};

struct Workload {
  std::vector<TableSpec> tables;
  std::vector<ShardingPin> pins;     // By table. Each has passed CheckSharding.
  std::vector<TableSample> samples;  // By table.
  // So many of the last tables belong to wide parts. They are fp32, and their pins are those of the
  // other tables, in turn.
  size_t twins = 0;
  std::vector<FeatureSpec> features;
  std::vector<SequenceLoad> sequences;
  std::vector<NegativeLoad> negatives;
  std::vector<int> weighted_tables;  // Those that a feature with weights reads.
  int numeric_columns = 0;
  double evaluation_ids = 1;  // The ids of an evaluation batch, over those of a training batch.

  int64_t batch = 0;
  DType activations = DType::kFp32;
  DType wire = DType::kFp32;
  std::function<DenseCost(int64_t samples)> dense;

  int batches_in_flight = 0;  // Batches on their way through a step.
  int resident_batches = 0;   // Batches kept on the device, as they were read.
  int staged_batches = 0;     // Batches kept in host memory, as they were read.
  // The most that a rank's readers hold besides those. May be null.
  std::function<int64_t(int ranks)> reader_bytes;
};

}  // namespace shoal
