// Reads a frame as a data file. Nothing here depends on how its rows are cut into batches.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "io/formats/blocks/block_file.h"
#include "io/formats/data_file.h"

namespace shoal {

// `spec` outlives the file and its blocks.
absl::StatusOr<std::unique_ptr<BlockFile>> OpenFrameFile(const DataSpec& spec,
                                                         const std::string& address,
                                                         const BlockFileOptions& options);

absl::StatusOr<std::vector<ColumnInfo>> ListFrameColumns(const std::string& address);

// Both hash the names and values of the columns that Shoal can read. The first is quick, since it
// takes only the first and the last rows. Checkpoints store both, so they must not change.
absl::StatusOr<uint64_t> HashFrameEnds(const std::string& address);
absl::StatusOr<uint64_t> HashWholeFrame(const std::string& address,
                                        absl::FunctionRef<void()> on_progress);

}  // namespace shoal
