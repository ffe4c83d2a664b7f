#pragma once

#include <span>

#include "io/data/record_source.h"

namespace shoal {

// Appends records that lie in blocks, bad ones included.
absl::Status GatherRecords(const DataSpec& spec, std::span<const Record> records, Samples& samples);

}  // namespace shoal
