#include "engine/checkpoint/load_keyed.h"

#include <algorithm>

#include "engine/saved/saved_model.h"
#include "engine/saved/tensors/keyed_tensors.h"
#include "sharding/tables/table_shard.h"

namespace shoal {

absl::StatusOr<PlacedKeys> LoadKeys(TensorStore& store, const TableSpec& old,
                                    const KeyedShard& shard, Stream& stream) {
  const KeyRange range = {shard.first_key(), shard.last_key()};
  if (shard.index.min_count > 1) {
    SHOAL_ASSIGN_OR_RETURN(const IdSketch sketch, ReadStoredSketch(store, old, range));
    SHOAL_RETURN_IF_ERROR(shard.ReplaceSketch(stream, sketch));
  }
  SHOAL_ASSIGN_OR_RETURN(const StoredKeys stored, ReadStoredKeys(store, old, range));
  SHOAL_ASSIGN_OR_RETURN(const auto idle_steps, ReadStoredIdleSteps(store, old, stored));
  PlacedKeys placed = {.first_row = stored.first_row};
  SHOAL_ASSIGN_OR_RETURN(placed.stored_rows, CountStoredRows(store, old));
  SHOAL_ASSIGN_OR_RETURN(placed.rows, shard.ReplaceKeys(stream, stored.keys, idle_steps));
  return placed;
}

absl::Status LoadPlacedRows(TensorStore& store, std::vector<NamedTensor> tensors,
                            const PlacedKeys& placed, Device& device,
                            const OnProgress& on_progress) {
  for (NamedTensor& tensor : tensors) {
    tensor.rows = placed.stored_rows;
    tensor.first_row = placed.first_row;
    tensor.values.rows = std::ssize(placed.rows);
  }
  return LoadTensors(store, tensors, device, on_progress, placed.rows.data());
}

absl::Status LoadKeyedTables(TensorStore& store, const Model& model, Device& device,
                             const OnProgress& on_progress) {
  const std::vector<KeyedShard> shards = model.tables().KeyedShards();
  if (shards.empty()) return absl::OkStatus();
  SHOAL_ASSIGN_OR_RETURN(const Config stored, StoredConfig(store));
  SHOAL_ASSIGN_OR_RETURN(const auto stream, device.NewStream(Priority::kLow));
  for (const KeyedShard& shard : shards) {
    on_progress();
    const TableSpec& table = model.tables().spec().tables[shard.table];
    const auto old = std::ranges::find(stored.tables, table.name, &TableSpec::name);
    if (old == stored.tables.end() || !old->keyed) {
      return BadInput(store.folder().string(), " lacks ", TableTensorName(table, kKeysPart));
    }
    SHOAL_ASSIGN_OR_RETURN(const PlacedKeys placed, LoadKeys(store, *old, shard, *stream));
    SHOAL_RETURN_IF_ERROR(
        LoadPlacedRows(store, ShardTensors(table, shard.view), placed, device, on_progress));
  }
  return absl::OkStatus();
}

absl::Status WarnOfDroppedKeys(const TensorStore& loaded, Model& model, Reporter& reporter) {
  SHOAL_ASSIGN_OR_RETURN(const std::vector<KeyCounts> counts, model.ReadKeyCounts());
  for (size_t i = 0; i < counts.size(); ++i) {
    const TableSpec& table = model.tables().spec().tables[i];
    const StoredTensor* stored = loaded.Find(TableTensorName(table, kKeysPart));
    const auto kept = static_cast<int64_t>(counts[i].keys);
    if (stored == nullptr || stored->rows <= kept) continue;
    const bool has_ages = loaded.manifest().kind == Manifest::Kind::kCheckpoint;
    reporter.Warn(Cat(
        "tables.", table.name, " keeps ", kept, " of its ", stored->rows,
        " stored keys, and drops ", stored->rows - kept, " that found no room in its ", table.rows,
        " rows",
        has_ages && table.ttl_steps ? Cat(" or were unused for ", *table.ttl_steps, " steps") : "",
        has_ages ? "; the most recently used stay"
                 : "; an export does not say which were used last, but a checkpoint does"));
  }
  return absl::OkStatus();
}

}  // namespace shoal
