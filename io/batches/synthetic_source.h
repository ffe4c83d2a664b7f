// Made-up samples for benchmarks. Each value depends on (seed, record, column, position) alone.
#pragma once

#include <cstdint>
#include <memory>

#include "io/formats/record_source.h"
#include "kernels/runtime/random.h"

namespace shoal {

// The key of the id at this rank of popularity. A keyed table draws as many such ids as it has
// rows.
inline uint64_t SyntheticKey(uint64_t id) { return Mix(id); }

absl::Status CheckSyntheticSpec(const DataSpec& spec, int64_t largest_slice);

// Starts at record `first`. `spec` outlives the source and its records.
std::unique_ptr<RecordSource> OpenSyntheticSource(const DataSpec& spec, uint64_t seed,
                                                  int64_t first);

}  // namespace shoal
