#include "io/formats/cells/row_syntax.h"

#include <algorithm>

#include "io/characters.h"

namespace shoal {

size_t FindClosingQuote(std::string_view text, size_t open, bool escaped) {
  const auto find = [&](size_t from) {
    return escaped ? text.find_first_of("\"\\", from) : text.find('"', from);
  };
  size_t at = find(open + 1);
  while (at != std::string_view::npos &&
         (text[at] == '\\' || text.substr(at + 1).starts_with('"'))) {
    at = find(at + 2);
  }
  return at;
}

size_t CountDelimiters(std::string_view text, std::string_view delimiter) {
  if (delimiter.size() == 1) return std::ranges::count(text, delimiter.front());
  size_t count = 0;
  for (size_t at = 0; (at = text.find(delimiter, at)) != text.npos; at += delimiter.size()) ++count;
  return count;
}

absl::StatusOr<std::string> ParseDelimiter(std::string_view text) {
  constexpr std::string_view kNeverInDelimiter("\"\r\n\0", 4);
  if (text == "\\t") return "\t";  // What is left of a tab without YAML's double quotes.
  if (text.empty() || !IsUtf8(text) || text.find_first_of(kNeverInDelimiter) != text.npos) {
    return BadInput(R"(expected text such as ",", "\t" or "::", without a quote or line break)");
  }
  return std::string(text);
}

}  // namespace shoal
