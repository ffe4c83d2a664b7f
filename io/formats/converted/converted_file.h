// Reads a file of the `shoal` data format: only the blocks and the columns that are needed.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "io/formats/blocks/block_file.h"

namespace shoal {

// Refuses a file whose columns were made in another way than `spec` says. `spec` outlives the file
// and its blocks.
absl::StatusOr<std::unique_ptr<BlockFile>> OpenConvertedFile(const DataSpec& spec,
                                                             const std::string& path,
                                                             const BlockFileOptions& options = {});

// The quoted names of the numeric columns whose missing values `spec` wants marked, and the file
// cannot tell from zeros. A file that does not open has none.
std::vector<std::string> UnmarkedColumns(const DataSpec& spec, const std::string& path);

}  // namespace shoal
