#include "io/store/stored_text.h"

#include <bit>
#include <charconv>

#include "absl/strings/str_cat.h"
#include "io/characters.h"

namespace shoal {
namespace {

constexpr std::string_view kMark = "\xef\xbf\xbd";

// The length of the character that starts `text`, or 0. As strict as JSON parsers are: overlong
// forms, surrogates and codes past U+10FFFF are not characters.
size_t CharacterBytes(std::string_view text) {
  const auto lead = static_cast<unsigned char>(text[0]);
  const size_t size = std::countl_one(lead);
  if (size == 0) return 1;
  if (size == 1 || size > 4 || size > text.size()) return 0;
  unsigned code = lead & 0x7fU >> size;
  for (const char byte : text.substr(1, size - 1)) {
    if ((byte & 0xc0) != 0x80) return 0;
    code = code << 6 | (byte & 0x3f);
  }
  constexpr unsigned kLeast[] = {0, 0, 0x80, 0x800, 0x10000};
  return code < kLeast[size] || code > 0x10ffff || (code >= 0xd800 && code < 0xe000) ? 0 : size;
}

std::string HexByte(unsigned char byte) { return absl::StrCat(absl::Hex(byte, absl::kZeroPad2)); }

}  // namespace

std::string EscapeBytes(std::string_view bytes) {
  std::string text;
  const bool reserved = bytes == kMetadataKey;
  while (!bytes.empty()) {
    const size_t size = CharacterBytes(bytes);
    if (size == 0 || bytes.starts_with(kMark) || (reserved && text.empty())) {
      text.append(kMark).append(HexByte(bytes[0]));
      bytes.remove_prefix(1);
    } else {
      text += bytes.substr(0, size);
      bytes.remove_prefix(size);
    }
  }
  return text;
}

std::string UnescapeBytes(std::string_view text) {
  constexpr size_t kEscapeBytes = kMark.size() + 2;
  std::string bytes;
  while (!text.empty()) {
    unsigned char byte = text[0];
    size_t used = 1;
    if (text.size() >= kEscapeBytes && text.starts_with(kMark)) {
      const char* end = text.data() + kEscapeBytes;
      if (unsigned char value = 0; std::from_chars(end - 2, end, value, 16).ptr == end) {
        byte = value;
        used = kEscapeBytes;
      }
    }
    bytes += static_cast<char>(byte);
    text.remove_prefix(used);
  }
  return bytes;
}

std::string JsonString(std::string_view text) {
  std::string json = "\"";
  for (const char c : text) {
    if (c == '\n') {
      json += "\\n";
    } else if (static_cast<unsigned char>(c) < ' ') {
      json += "\\u00" + HexByte(c);
    } else {
      if (c == '"' || c == '\\') json += '\\';
      json += c;
    }
  }
  return json += '"';
}

std::string QuoteName(std::string_view bytes) { return Excerpt(EscapeBytes(bytes.substr(0, 256))); }

}  // namespace shoal
