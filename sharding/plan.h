// Where the rows of each table live.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "kernels/runtime/status.h"
#include "sharding/table_spec.h"

namespace shoal {

// kNodeRow is kRow over the ranks of one node, with TablePlan::node_sums.
enum class Sharding { kTable, kRow, kColumn, kReplicated, kNodeRow };

constexpr bool CutsRows(Sharding sharding) {
  return sharding == Sharding::kRow || sharding == Sharding::kNodeRow;
}

// What the user asked for a table; empty leaves it to the planner.
using ShardingPin = std::optional<Sharding>;

// A rectangle of a table, on one rank.
struct Shard {
  int table = 0;
  int64_t first_row = 0;
  int64_t rows = 0;
  int first_col = 0;
  int cols = 0;
  int rank = 0;
  Placement placement = Placement::kDevice;  // Never kAuto.
  int64_t cache_rows = 0;                    // At least 1 if it is cached.
};

// The shards tile the table in order, and each is on another rank. Row shards have equally many
// rows, except for the last, and those of a keyed table are whole partitions. A replicated table
// lists one shard, which every rank holds.
struct TablePlan {
  Sharding sharding = Sharding::kTable;
  std::vector<Shard> shards;
  // Whether row shards answer every bag, and each node adds up its answers before they leave it.
  // Otherwise a row shard answers only the bags that have an id there, straight to their ranks.
  bool node_sums = false;

  Placement placement() const { return shards.front().placement; }
};

struct Plan {
  std::vector<TablePlan> tables;
};

// Gives a shard on the device the placement and the cache that its table asks for.
void PlaceShard(const TableSpec& table, Shard& shard);

// The share of the table's rows that its caches hold.
double CacheFraction(const TablePlan& table);

// Whether any table is in host memory.
bool UsesHost(const Plan& plan);

// Refuses a sharding that would change what the table computes, and gives the remedy. The message
// does not name the table.
absl::Status CheckSharding(const TableSpec& table, Sharding sharding);

// The most pieces that a table's columns can be cut into.
int MostColumnShards(const TableSpec& table);

// Cuts table number `index` into a shard for each of `ranks`, or for the first of them if it is too
// small for all. A whole or replicated table takes only the first. They are placed as it asks.
TablePlan CutTable(const TableSpec& table, int index, Sharding sharding,
                   std::span<const int> ranks);

// Every table whole, on rank 0.
std::vector<Shard> WholeShards(std::span<const TableSpec> tables);

}  // namespace shoal
