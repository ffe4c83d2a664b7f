// Reads arbitrary bytes as a data file, and aborts unless they are refused or give valid samples.
#pragma once

#include <cstdint>
#include <string_view>

namespace shoal {

// `target` is the name of a folder in tests/fuzz/data. Returns the number of good rows.
int64_t FuzzDataFile(std::string_view target, std::string_view input);

}  // namespace shoal
