// Changes to a run's folder of checkpoints. A crash in any of them leaves every listed one whole.
#pragma once

#include <cstdint>
#include <filesystem>
#include <span>

#include "engine/cluster/reporter.h"
#include "kernels/runtime/status.h"

namespace shoal {

absl::Status MakePartialFolder(const std::filesystem::path& partial);
// Deletes what was being written or deleted, as far as it can.
void RemovePartial(const std::filesystem::path& run);

// Points the link `name` at the checkpoint of this step, or removes it if there is none. A file
// system without symbolic links does without them.
absl::Status LinkCheckpoint(const std::filesystem::path& run, const char* name, int64_t step);
// Keeps the `keep` newest, and those of the `spared` steps.
absl::Status Prune(const std::filesystem::path& run, int64_t keep, std::span<const int64_t> spared);
// Adds `suffix` to its name, which takes it out of the run and deletes nothing.
absl::Status SetAside(const std::filesystem::path& run, int64_t step, const char* suffix,
                      Reporter& reporter);

}  // namespace shoal
