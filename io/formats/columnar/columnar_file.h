// Parquet, ORC and Arrow files, through Arrow's libraries. Only the columns in use are read.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "io/formats/blocks/block_file.h"
#include "io/formats/data_file.h"

namespace shoal {

// `spec` outlives the file.
absl::StatusOr<std::unique_ptr<BlockFile>> OpenColumnarFile(const DataSpec& spec, DataFormat format,
                                                            const std::string& path,
                                                            const BlockFileOptions& options);

absl::StatusOr<std::vector<ColumnInfo>> ListColumnarColumns(DataFormat format,
                                                            const std::string& path);

std::string ArrowVersion();

}  // namespace shoal
