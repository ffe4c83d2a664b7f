// Parquet, through Arrow's library. Only the columns in use are read, a page at a time.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "io/formats/blocks/block_file.h"
#include "io/formats/data_file.h"

namespace shoal {

// `spec` outlives the file.
absl::StatusOr<std::unique_ptr<BlockFile>> OpenParquetFile(const DataSpec& spec,
                                                           const std::string& path,
                                                           const BlockFileOptions& options);

absl::StatusOr<std::vector<ColumnInfo>> ListParquetColumns(const std::string& path);

std::string ArrowVersion();

}  // namespace shoal
