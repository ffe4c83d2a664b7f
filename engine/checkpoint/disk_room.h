// Whether a run's disk has room for its checkpoints.
#pragma once

#include <cstdint>
#include <filesystem>

#include "engine/cluster/reporter.h"
#include "engine/train/model.h"

namespace shoal {

// Refuses a disk that has no room for a checkpoint, and warns of one that may run out. All ranks
// call it together.
absl::Status CheckDiskRoom(const std::filesystem::path& run, int64_t keep, const World& world,
                           Model& model, Reporter& reporter);

}  // namespace shoal
