// The rows in use of a table that is being trained, or was loaded from a checkpoint.
#pragma once

#include <memory>

#include "engine/metrics/items/item_share.h"
#include "sharding/sharded_tables.h"

namespace shoal {

// Implements OpenTableItems. The result is valid until the model's next training step.
absl::StatusOr<std::unique_ptr<ItemShare>> ItemsOfShards(Cluster& cluster,
                                                         const ShardedTables& tables, int table);

}  // namespace shoal
