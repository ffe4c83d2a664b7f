// Where the rows of each table live.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "sharding/table_spec.h"

namespace shoal {

// A rectangle of a table, on one rank.
struct Shard {
  int table = 0;
  int64_t first_row = 0;
  int64_t rows = 0;
  int first_col = 0;
  int cols = 0;
  int rank = 0;
};

// A feature as one shard of its table serves it.
struct ShardFeature {
  int feature = 0;
  int shard = 0;
};

struct Plan {
  std::vector<Shard> shards;
  // By rank, in the order of the features: the order in which ids and vectors travel.
  std::vector<std::vector<ShardFeature>> served;
};

// Keeps each table whole, and balances memory and exchanged vectors over the ranks.
Plan PlanWholeTables(std::span<const TableSpec> tables, std::span<const FeatureSpec> features,
                     int ranks);

}  // namespace shoal
