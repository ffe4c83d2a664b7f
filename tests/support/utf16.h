#pragma once

#include <string>
#include <string_view>

namespace shoal {

// The bytes of a file saved as UTF-16.
inline std::string Utf16(std::u16string_view text, bool big_endian) {
  std::string bytes;
  for (const char16_t unit : text) {
    bytes += static_cast<char>(big_endian ? unit >> 8 : unit);
    bytes += static_cast<char>(big_endian ? unit : unit >> 8);
  }
  return bytes;
}

}  // namespace shoal
