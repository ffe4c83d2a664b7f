// JSON holds only Unicode, while users' names and paths may hold any bytes.
#pragma once

#include <string>
#include <string_view>

namespace shoal {

// The one key of a safetensors header that names no tensor.
inline constexpr std::string_view kMetadataKey = "__metadata__";

// Writes a byte as U+FFFD and two hex digits if it is not UTF-8, is part of a U+FFFD, or starts a
// text that equals kMetadataKey. All else stays as it is.
std::string EscapeBytes(std::string_view bytes);
std::string UnescapeBytes(std::string_view text);

// UTF-8 text as a JSON string.
std::string JsonString(std::string_view text);
inline std::string StoredString(std::string_view bytes) { return JsonString(EscapeBytes(bytes)); }

// In quotes for a message: valid UTF-8, on one line, and shortened if long.
std::string QuoteName(std::string_view bytes);

}  // namespace shoal
