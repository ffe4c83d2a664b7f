// Changes to a run's folder of checkpoints. A crash in any of them leaves every listed one whole.
#pragma once

#include <cstdint>
#include <filesystem>

#include "engine/cluster/reporter.h"
#include "engine/saved/run_state.h"
#include "kernels/runtime/status.h"

namespace shoal {

absl::Status MakePartialFolder(const std::filesystem::path& partial);
// Deletes what was being written or deleted, as far as it can.
void RemovePartial(const std::filesystem::path& run);

// Points the link `name` at the checkpoint of this step, or removes it if there is none. A file
// system without symbolic links does without them.
absl::Status LinkCheckpoint(const std::filesystem::path& run, const char* name, int64_t step);
// Sets the links for the newest checkpoint, whose state this is. Only then does it delete all but
// the `keep` newest and those that the state refers to.
absl::Status LinkAndPrune(const std::filesystem::path& run, int64_t keep, const RunState& state);
// Adds `suffix` to its name, which takes it out of the run and deletes nothing.
absl::Status SetAside(const std::filesystem::path& run, int64_t step, const char* suffix,
                      Reporter& reporter);

}  // namespace shoal
