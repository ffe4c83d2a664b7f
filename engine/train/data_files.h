// Settles which files a command reads, and refuses those that would spoil its result.
#pragma once

#include <functional>

#include "engine/cluster/reporter.h"
#include "engine/config/config.h"
#include "io/batches/batch_reader.h"
#include "io/dataset/file_identity.h"
#include "sharding/collectives/world.h"

namespace shoal {

struct PinOptions {
  bool scoring = false;   // The command reads data.eval, which data.train only repeats.
  bool in_order = false;  // Each lane is one stretch of the data, so that results can be joined.
  // Called on rank 0 when the files are listed and before they are checked. It may put a
  // checkpoint's files in data.train and a LaneRequest::base in data.train_lanes. It returns
  // whether a run goes on with the files that it had.
  std::function<absl::StatusOr<bool>(ListingNotes& train_notes, OnPiece)> resume;
  bool reads_rows = true;  // Otherwise the holdout is not surveyed, which reads all files.
};

// Replaces the folders and globs of data.train and data.eval by the files that rank 0 finds now.
// Checks their columns and labels, and that no rows come twice, and deals them to lanes. Unless it
// is scoring, it resolves the statistics of labels and inputs. All ranks call it together.
absl::Status PinDataFiles(Config& config, const World& world, Reporter& reporter,
                          const PinOptions& options = {});

// Checks that pinned files have the column of the group, if `spec` reads one.
absl::Status CheckGroupColumn(const DataSpec& spec, const std::vector<std::string>& files,
                              absl::FunctionRef<void()> on_progress);

// What to read of pinned data and in which order. The rest of the options is left to the caller.
// Only an evaluation reads the group.
ReadOptions TrainingData(const DataConfig& data);
ReadOptions EvaluationData(const DataConfig& data);

// Settles the defaults that depend on the format of the pinned files.
void SettleFormatDefaults(DataConfig& data);

}  // namespace shoal
