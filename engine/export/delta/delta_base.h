// The export that --since names, and what a delta on it must have in common with it.
#pragma once

#include <filesystem>
#include <string>

#include "engine/saved/saved_model.h"

namespace shoal {

// Opens an export or a delta, with its bases, for a delta at `out`.
absl::StatusOr<SavedModel> OpenDeltaBase(const std::string& since,
                                         const std::filesystem::path& out);

// Returns the manifest's `base` for a delta of `model`, if the base has its tables and its types.
// `config` and `manifest` are the delta's, and `target` is its folder, without links.
absl::StatusOr<Manifest::Base> DescribeBase(const SavedModel& base, const SavedModel& model,
                                            const Config& config, const Manifest& manifest,
                                            const std::filesystem::path& target);

}  // namespace shoal
