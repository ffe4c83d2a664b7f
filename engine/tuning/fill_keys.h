// Puts keyed tables into the state of a long run, which a benchmark's few steps would not reach.
#pragma once

#include "engine/train/model.h"

namespace shoal {

// Gives a row to each key that synthetic data draws again and again, so that every table is full.
// Does nothing for data from files. All ranks call it.
absl::Status FillKeyedTables(const Config& config, Cluster& cluster, Model& model);

}  // namespace shoal
