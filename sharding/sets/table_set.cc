#include "sharding/sets/table_set.h"

#include <limits>

namespace shoal {

BagFormat TableSet::FormatFor(std::span<const int> features) const {
  BagFormat format = {.type = IdType::kInt32};
  for (const int feature : features) {
    const Shard& largest = spec_.plan.tables[spec_.features[feature].table].shards.front();
    if (largest.rows > std::numeric_limits<int32_t>::max()) format.type = IdType::kInt64;
    if (spec_.weighted[feature]) format.weighted = true;
  }
  return format;
}

absl::Status TableSet::BuildTables(Stream& stream, std::span<const Served> served,
                                   std::span<const int> columns, const Matrix& vectors) {
  samples_ = vectors.rows;
  LocalTablesSpec local = {.tables = spec_.tables,
                           .max_samples = samples_,
                           .vector_stride = vectors.stride,
                           .seed = spec_.seed,
                           .batches_in_flight = KnowsItsRowsAhead() ? spec_.batches_in_flight : 1};
  std::vector<int> shard_of_table(spec_.tables.size(), -1);
  for (const auto& [feature, shard, source] : served) {
    int& index = shard_of_table[shard.table];
    if (index < 0) {
      index = static_cast<int>(local.shards.size());
      local.shards.push_back(shard);
    }
    // A row shard sees only part of a bag, so the sender has put the mean into the weights.
    const bool partial = world().size() > 1 && CutsRows(spec_.plan.tables[shard.table].sharding);
    local.features.push_back({.shard = index,
                              .pooling = partial ? Pooling::kSum : spec_.features[feature].pooling,
                              .column = columns[local.features.size()]});
  }
  SHOAL_ASSIGN_OR_RETURN(tables_, LocalTables::Create(device_, stream, std::move(local)));
  return absl::OkStatus();
}

absl::Status TableSet::BuildWholeTables(Stream& stream, std::span<const int> features) {
  std::vector<Served> served;
  std::vector<int> columns;
  for (const int feature : features) {
    served.push_back(
        {.feature = feature, .shard = spec_.plan.tables[spec_.features[feature].table].shards[0]});
    columns.push_back(spec_.destination.feature_columns[feature]);
  }
  return BuildTables(stream, served, columns, spec_.destination.values);
}

absl::Status TableSet::ReserveIds(SetBatch& batch) const {
  return tables_->Reserve(batch.ids, samples_, batch.bags.id_count());
}

}  // namespace shoal
