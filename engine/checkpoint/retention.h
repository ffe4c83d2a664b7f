// Changes to a run's folder of checkpoints. A crash in any of them leaves every listed one whole.
#pragma once

#include <cstdint>
#include <filesystem>

#include "kernels/runtime/status.h"

namespace shoal {

absl::Status MakePartialFolder(const std::filesystem::path& partial);
// Deletes what was being written or deleted, as far as it can.
void RemovePartial(const std::filesystem::path& run);

// Points the run's link at the checkpoint of this step, or removes it if there is none.
absl::Status LinkBest(const std::filesystem::path& run, int64_t step);
// Keeps the `keep` newest, and the best.
absl::Status Prune(const std::filesystem::path& run, int64_t keep, int64_t best_step);
// Renames the later ones to NAME.damaged, which frees their steps and deletes nothing.
absl::Status SetAsideAfter(const std::filesystem::path& run, int64_t step);

}  // namespace shoal
