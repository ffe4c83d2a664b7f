// Gives keyed shards the keys and rows of a stored model, whose tables may have other rows, another
// min_count and another ttl_steps.
#pragma once

#include <span>
#include <vector>

#include "engine/saved/tensors/tensor_io.h"
#include "engine/train/model.h"

namespace shoal {

// Which stored rows belong to a shard, and where they go.
struct PlacedKeys {
  int64_t stored_rows = 0;    // Those of the whole table.
  int64_t first_row = 0;      // The shard's first among them.
  std::vector<int64_t> rows;  // In the shard, or KeyedShard::kNoRow.
};

// Replaces the shard's keys, ages and counts by those of the stored table `old`.
absl::StatusOr<PlacedKeys> LoadKeys(TensorStore& store, const TableSpec& old,
                                    const KeyedShard& shard, Stream& stream);

// Fills the rows of those keys in some of the shard's ShardTensors.
absl::Status LoadPlacedRows(TensorStore& store, std::vector<NamedTensor> tensors,
                            const PlacedKeys& placed, Device& device,
                            const OnProgress& on_progress);

// Loads all of this rank's keyed shards from a checkpoint of the same model. It comes between
// Model::Tensors and Model::PrepareWeights.
absl::Status LoadKeyedTables(TensorStore& store, const Model& model, Device& device,
                             const OnProgress& on_progress);

// Warns of each table that has not taken all its stored keys. All ranks call it, after a load.
absl::Status WarnOfDroppedKeys(const TensorStore& loaded, Model& model, Reporter& reporter);

}  // namespace shoal
