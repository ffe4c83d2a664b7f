#include "sharding/plan.h"

#include <algorithm>
#include <numeric>

#include "sharding/table_shard.h"

namespace shoal {

Plan PlanWholeTables(std::span<const TableSpec> tables, std::span<const FeatureSpec> features,
                     int ranks) {
  // A table costs its share of all the bytes plus its share of all the pooled columns.
  double bytes = 0;
  double columns = 0;
  for (const TableSpec& table : tables) bytes += TableBytes(table);
  for (const FeatureSpec& feature : features) columns += tables[feature.table].dim;
  std::vector<double> costs;
  for (const TableSpec& table : tables) costs.push_back(TableBytes(table) / bytes);
  for (const FeatureSpec& feature : features) {
    costs[feature.table] += tables[feature.table].dim / columns;
  }

  std::vector<int> order(tables.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, [&](int a, int b) { return costs[a] > costs[b]; });

  Plan plan;
  plan.shards.resize(tables.size());
  std::vector<double> loads(ranks);
  for (const int table : order) {
    const auto rank = static_cast<int>(std::ranges::min_element(loads) - loads.begin());
    loads[rank] += costs[table];
    plan.shards[table] = {
        .table = table, .rows = tables[table].rows, .cols = tables[table].dim, .rank = rank};
  }
  plan.served.resize(ranks);
  for (int feature = 0; feature < std::ssize(features); ++feature) {
    const int shard = features[feature].table;
    plan.served[plan.shards[shard].rank].push_back({feature, shard});
  }
  return plan;
}

}  // namespace shoal
