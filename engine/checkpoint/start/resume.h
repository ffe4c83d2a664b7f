// Whether a config continues the run in a folder.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "engine/cluster/reporter.h"
#include "engine/config/config.h"
#include "io/batches/batch_reader.h"
#include "io/dataset/file_identity.h"

namespace shoal {

// How much of a checkpoint's position still means the same in the files.
enum class KeptPlaces { kBytes, kRecords, kOnlyTheCount };

struct ResumedFiles {
  std::vector<DataFile> train;  // With what the run knows of each.
  bool as_before = false;       // So are data.train, and the paths in data.eval.
  KeptPlaces places = KeptPlaces::kBytes;
};

// The config for a checkpoint's manifest. It lists no more files than a config that is read again
// may hold; RunState has all those of training.
std::string StoredYaml(Config config);

// Refuses a change to the model or to the order of the data, and notes other changes that matter.
// config.data.train must be listed, with `notes`. It loses the files that a folder or a glob has
// gained, unless `accept_changed_data`, and config.data gets the run's order and lanes. Empty for a
// run without a checkpoint.
absl::StatusOr<std::optional<ResumedFiles>> CheckResume(const std::filesystem::path& run,
                                                        bool accept_changed_data, Config& config,
                                                        ListingNotes& notes, Reporter& reporter,
                                                        OnPiece on_progress);

}  // namespace shoal
