#include "sharding/plan.h"

#include <algorithm>
#include <cmath>

#include "kernels/keyed/key_places.h"
#include "sharding/tables/table_rules.h"

namespace shoal {
namespace {

// Whether a norm, a mean or a scale ties the columns of a block together.
bool HasRowQuantity(const TableSpec& table) {
  return table.dtype == DType::kInt8 || !RuleOf(table).elementwise;
}

// Cuts fall on multiples of this many columns. The kernels are fastest on multiples of 8.
int ColumnUnit(const TableSpec& table, int pieces) {
  if (HasRowQuantity(table)) return table.dim / table.column_blocks;
  int unit = 8;
  while (table.dim % unit != 0 || table.dim / unit < pieces) unit /= 2;
  return unit;
}

}  // namespace

absl::Status CheckSharding(const TableSpec& table, Sharding sharding) {
  const RuleInfo& rule = RuleOf(table);
  if (table.keyed && (sharding == Sharding::kReplicated || sharding == Sharding::kColumn)) {
    return BadInput(
        "with `ids: key`, one rank must see all of an id's occurrences and hold its whole row; "
        "choose table, row or node_row");
  }
  if (sharding == Sharding::kReplicated && rule.per_occurrence) {
    return BadInput(rule.name,
                    " takes a row's gradients one by one, and replicas only have their sum; "
                    "choose another sharding, or a rule without approx_");
  }
  if (sharding == Sharding::kColumn && HasRowQuantity(table) && table.column_blocks == 1) {
    return BadInput(table.dtype == DType::kInt8 ? "int8 has one scale for the whole row"
                                                : Cat(rule.name, " works on the whole row"),
                    ", so the columns can only be cut between blocks; set column_blocks to 2 or "
                    "more, or choose another sharding");
  }
  return absl::OkStatus();
}

void PlaceShard(const TableSpec& table, Shard& shard) {
  if (table.placement != Placement::kAuto) shard.placement = table.placement;
  if (shard.placement != Placement::kCached) return;
  shard.cache_rows =
      std::max<int64_t>(1, std::llround(table.cache_fraction * static_cast<double>(shard.rows)));
}

double CacheFraction(const TablePlan& table) {
  double cached = 0;
  double all = 0;
  for (const Shard& shard : table.shards) {
    cached += static_cast<double>(shard.cache_rows) * shard.cols;
    all += static_cast<double>(shard.rows) * shard.cols;
  }
  return cached / all;
}

bool UsesHost(const Plan& plan) {
  return std::ranges::any_of(plan.tables, IsInHostMemory, &TablePlan::placement);
}

int MostColumnShards(const TableSpec& table) {
  return HasRowQuantity(table) ? table.column_blocks : table.dim;
}

TablePlan CutTable(const TableSpec& table, int index, Sharding sharding,
                   std::span<const int> ranks) {
  TablePlan plan = {.sharding = sharding, .node_sums = sharding == Sharding::kNodeRow};
  const Shard whole = {.table = index, .rows = table.rows, .cols = table.dim};
  const auto add = [&]() -> Shard& {
    const int rank = ranks[plan.shards.size()];
    Shard& shard = plan.shards.emplace_back(whole);
    shard.rank = rank;
    return shard;
  };
  if (CutsRows(sharding)) {
    const int64_t units = table.keyed ? PartitionsIn(table.rows) : table.rows;
    const int64_t unit_rows = table.keyed ? kPartitionRows : 1;
    const int64_t share = CeilDiv(units, std::ssize(ranks));
    for (int64_t first = 0; first < units; first += share) {
      Shard& shard = add();
      shard.first_row = first * unit_rows;
      shard.rows = first + share < units ? share * unit_rows : table.rows - shard.first_row;
    }
  } else if (sharding == Sharding::kColumn) {
    const int pieces = std::min(MostColumnShards(table), static_cast<int>(ranks.size()));
    const int unit = ColumnUnit(table, pieces);
    const auto edge = [&](int piece) { return table.dim / unit * piece / pieces * unit; };
    for (int piece = 0; piece < pieces; ++piece) {
      Shard& shard = add();
      shard.first_col = edge(piece);
      shard.cols = edge(piece + 1) - edge(piece);
    }
  } else {
    add();
  }
  for (Shard& shard : plan.shards) PlaceShard(table, shard);
  return plan;
}

std::vector<Shard> WholeShards(std::span<const TableSpec> tables) {
  std::vector<Shard> shards;
  for (const TableSpec& table : tables) {
    shards.push_back(
        {.table = static_cast<int>(shards.size()), .rows = table.rows, .cols = table.dim});
    PlaceShard(table, shards.back());
  }
  return shards;
}

}  // namespace shoal
