// Whether a config continues the run in a folder.
#pragma once

#include <filesystem>
#include <vector>

#include "engine/config/config.h"
#include "engine/reporter.h"
#include "io/store/manifest.h"

namespace shoal {

// Without the tuning keys, and with no more files than a config that is read again may list.
// RunState has all those of training.
Config AsStored(Config config);

absl::StatusOr<std::vector<DataFile>> Fingerprint(const std::vector<std::string>& files);

// Refuses a change to the model or to the order of the data, and notes other changes that matter.
// Files that a folder or a glob has gained are dropped from config.data.train, whose files must be
// pinned. `accept_changed_data` takes them as they are now. A run without a checkpoint passes.
absl::Status CheckResume(const std::filesystem::path& run, bool accept_changed_data, Config& config,
                         Reporter& reporter);

}  // namespace shoal
