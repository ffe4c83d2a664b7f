// Starts tables from the rows of a file: tables.NAME.init_from.
#pragma once

#include <span>
#include <string>

#include "engine/train/model.h"

namespace shoal {

// Fills the tables of a new model, but for those that a warm start has `loaded`, and says what it
// did. All ranks call it, and a failure reaches them all.
absl::Status LoadPretrainedRows(const Config& config, std::span<const std::string> loaded,
                                Cluster& cluster, Model& model, Reporter& reporter);

}  // namespace shoal
