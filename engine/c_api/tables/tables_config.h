// The part of a config that tables need when another program has the data and the dense layers.
#pragma once

#include <string_view>

#include "engine/config/config.h"
#include "io/json.h"
#include "kernels/runtime/device.h"
#include "sharding/collectives/world.h"

namespace shoal {

// See shoal_tables_describe. The ids are integers, so `ids` is `index` unless it is given.
absl::StatusOr<Config> ReadTablesConfig(std::string_view json);

Json DescribeTables(const Config& config);

// The columns of the pooled vectors, with the features side by side.
int64_t PooledWidth(const Config& config);

// All ranks get the same plan, or the same failure.
absl::StatusOr<Plan> PlanTables(const Config& config, const World& world, const Device& device);

}  // namespace shoal
