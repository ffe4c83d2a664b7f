#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace shoal {

// XXH3-64.
uint64_t Checksum(std::string_view bytes, uint64_t seed = 0);

// The CRC of gzip, continued over `bytes`. That of no bytes is 0.
uint32_t ExtendCrc(uint32_t crc, std::string_view bytes);
// Castagnoli's CRC, of fewer than 2^31 bytes.
uint32_t Crc32c(std::string_view bytes);

// 16 lowercase hex digits.
std::string FormatChecksum(uint64_t checksum);
std::optional<uint64_t> ParseChecksum(std::string_view text);

}  // namespace shoal
