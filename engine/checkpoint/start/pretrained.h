// Starts tables from the rows of a file: tables.NAME.init_from.
#pragma once

#include <span>
#include <string>

#include "engine/train/model.h"

namespace shoal {

// Fills one shard of a table that has a file. `keyed` is null for a table without keys. A cache
// must be reloaded afterwards.
absl::Status LoadPretrainedShard(const Config& config, int table, const TableView& view,
                                 const KeyedShard* keyed, Device& device);

// Fills the tables of a new model, but for those that a warm start has `loaded`, and says what it
// did. All ranks call it, and a failure reaches them all.
absl::Status LoadPretrainedRows(const Config& config, std::span<const std::string> loaded,
                                Cluster& cluster, Model& model, Reporter& reporter);

}  // namespace shoal
