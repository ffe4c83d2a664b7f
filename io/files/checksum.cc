#include "io/files/checksum.h"

#if SHOAL_XXH_DISPATCH
#include <xxh_x86dispatch.h>  // Redirects XXH3_64bits and its variants.
#else
#include <xxhash.h>
#endif

#include <isa-l/crc.h>

#include <charconv>

#include "absl/strings/str_cat.h"
#include "kernels/runtime/cpu/upper_halves.h"

namespace shoal {

uint64_t Checksum(std::string_view bytes, uint64_t seed) {
  // The first call chooses the instructions, and takes no lock to do so.
  [[maybe_unused]] static const uint64_t kFirst = XXH3_64bits(std::string(1024, ' ').data(), 1024);
  return XXH3_64bits_withSeed(bytes.data(), bytes.size(), seed);
}

uint32_t ExtendCrc(uint32_t crc, std::string_view bytes) {
  crc = crc32_gzip_refl(crc, reinterpret_cast<const uint8_t*>(bytes.data()), bytes.size());
  ClearUpperHalves();
  return crc;
}

uint32_t Crc32c(std::string_view bytes) {
  const uint32_t crc = crc32_iscsi(reinterpret_cast<uint8_t*>(const_cast<char*>(bytes.data())),
                                   static_cast<int>(bytes.size()), ~0U);
  ClearUpperHalves();
  return ~crc;
}

std::string FormatChecksum(uint64_t checksum) {
  return absl::StrCat(absl::Hex(checksum, absl::kZeroPad16));
}

std::optional<uint64_t> ParseChecksum(std::string_view text) {
  uint64_t checksum = 0;
  std::from_chars(text.data(), text.data() + text.size(), checksum, 16);
  return FormatChecksum(checksum) == text ? std::optional(checksum) : std::nullopt;
}

}  // namespace shoal
