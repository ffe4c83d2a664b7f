#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace shoal {

// XXH3-64 with seed 0.
uint64_t Checksum(std::string_view bytes);

// 16 lowercase hex digits.
std::string FormatChecksum(uint64_t checksum);

}  // namespace shoal
