// Delimited text files, csv and criteo, as one sequence of records.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "io/data/data_spec.h"
#include "io/data/record_source.h"

namespace shoal {

// Opens each file when its turn comes.
absl::StatusOr<std::unique_ptr<RecordSource>> OpenTextSource(const DataSpec& spec,
                                                             const std::vector<std::string>& files);

absl::Status CheckTextFiles(const DataSpec& spec, const std::vector<std::string>& files);

}  // namespace shoal
