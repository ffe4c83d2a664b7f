#include "sharding/sets/table_set.h"

namespace shoal {

absl::Status TableSet::BuildTables(Stream& stream, std::span<const int> columns,
                                   const Matrix& vectors) {
  samples_ = vectors.rows;
  LocalTablesSpec local = {.tables = spec_.tables,
                           .max_samples = samples_,
                           .vector_stride = vectors.stride,
                           .seed = spec_.seed,
                           .batches_in_flight = KnowsItsRowsAhead() ? spec_.batches_in_flight : 1,
                           .prepares_in_graphs = world_.size() > 1,
                           .keys_are_hashes = true};
  std::vector<int> shard_of_table(spec_.tables.size(), -1);
  for (const auto& [feature, shard, source] : route_.served[world_.rank()]) {
    int& index = shard_of_table[shard.table];
    if (index < 0) {
      index = static_cast<int>(local.shards.size());
      local.shards.push_back(shard);
    }
    // A bucket is only part of a bag, so the sender has put the mean into the weights.
    const bool partial = source != feature;
    local.features.push_back({.shard = index,
                              .pooling = partial ? Pooling::kSum : spec_.features[feature].pooling,
                              .column = columns[local.features.size()]});
  }
  SHOAL_ASSIGN_OR_RETURN(tables_, LocalTables::Create(device_, stream, std::move(local)));
  return absl::OkStatus();
}

absl::Status TableSet::BuildWholeTables(Stream& stream) {
  std::vector<int> columns;
  columns.reserve(route_.features.size());
  for (const int feature : route_.features) columns.push_back(spec_.feature_columns[feature]);
  return BuildTables(stream, columns, spec_.destination.values);
}

}  // namespace shoal
