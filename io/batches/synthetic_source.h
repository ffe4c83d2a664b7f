// Made-up samples for benchmarks. Each value depends on (seed, record, column, position) alone.
#pragma once

#include <cstdint>
#include <memory>

#include "io/formats/record_source.h"

namespace shoal {

absl::Status CheckSyntheticSpec(const DataSpec& spec, int64_t largest_slice);

// Starts at record `first`. `spec` outlives the source and its records.
std::unique_ptr<RecordSource> OpenSyntheticSource(const DataSpec& spec, uint64_t seed,
                                                  int64_t first);

}  // namespace shoal
