// Puts keyed tables into the state of a long run, which a benchmark's few steps would not reach.
#pragma once

#include "engine/train/model.h"

namespace shoal {

// Gives a row to each key that synthetic data draws again and again, so that every table is full.
// Does nothing for data from files. All ranks call it.
absl::Status FillKeyedTables(const Config& config, Cluster& cluster, Model& model);

// Counts every key as frequent enough, so that the first batch finds rows for its keys as later
// ones would. For a model that is thrown away. All ranks call it.
absl::Status WaiveMinCount(const Config& config, Cluster& cluster, Model& model);

}  // namespace shoal
