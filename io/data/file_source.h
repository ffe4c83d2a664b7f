// Files of any format, as one sequence of records.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "io/data/data_spec.h"
#include "io/data/record_source.h"

namespace shoal {

// Opens each file when its turn comes. Parquet is unpacked in Read, on `threads` threads.
std::unique_ptr<RecordSource> OpenFileSource(const DataSpec& spec,
                                             const std::vector<std::string>& files, int threads);

absl::Status CheckFileStarts(const DataSpec& spec, const std::vector<std::string>& files);

}  // namespace shoal
