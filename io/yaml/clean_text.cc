#include "io/yaml/clean_text.h"

#include <algorithm>
#include <cstdint>

#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "io/characters.h"

namespace shoal {
namespace {

absl::StatusOr<std::string> FromUtf16(std::string_view bytes, bool big_endian,
                                      const YamlSource& source) {
  const auto unit = [&](size_t at) -> uint32_t {
    return static_cast<uint8_t>(bytes[at + (big_endian ? 0 : 1)]) << 8 |
           static_cast<uint8_t>(bytes[at + (big_endian ? 1 : 0)]);
  };
  std::string text;
  size_t at = 0;
  for (; at + 2 <= bytes.size(); at += 2) {
    uint32_t code = unit(at);
    if (code >= 0xD800 && code < 0xE000) {
      if (code >= 0xDC00 || at + 4 > bytes.size() || (unit(at + 2) & 0xFC00) != 0xDC00) break;
      at += 2;
      code = 0x10000 + ((code & 0x3FF) << 10 | (unit(at) & 0x3FF));
    }
    AppendUtf8(code, text);
  }
  if (at == bytes.size()) return text;
  const int line = 1 + static_cast<int>(std::ranges::count(text, '\n'));
  return BadInput(source.Where(line), ": broken UTF-16 text; save the file as UTF-8");
}

absl::StatusOr<std::string> ToUtf8(std::string_view bytes, const YamlSource& source) {
  // Without a byte order mark, the zero half of a first ASCII letter gives UTF-16 away.
  if (bytes.size() >= 2) {
    if (bytes.starts_with("\xFE\xFF") || bytes[0] == '\0') return FromUtf16(bytes, true, source);
    if (bytes.starts_with("\xFF\xFE") || bytes[1] == '\0') return FromUtf16(bytes, false, source);
  }
  return std::string(bytes);
}

absl::Status CheckLines(const std::string& text, const YamlSource& source) {
  // yaml-cpp queues every open bracket before it reports the first, so the exact limit on depth
  // would come late. This count also sees quotes and comments, hence the slack.
  constexpr int kMaxOpenBrackets = 10000;
  int open_brackets = 0;
  int number = 0;
  for (const absl::string_view line : absl::StrSplit(text, '\n')) {
    ++number;
    for (const unsigned char c : line) {
      if (c < ' ' && c != '\t') {
        return BadInput(source.Where(number), ": control character 0x",
                        absl::Hex(c, absl::kZeroPad2), "; this is not YAML text");
      }
      if (c == '[' || c == '{') ++open_brackets;
      if ((c == ']' || c == '}') && open_brackets > 0) --open_brackets;
      if (open_brackets > kMaxOpenBrackets) {
        return BadInput(source.Where(number), ": nested more than ", kMaxYamlDepth, " levels deep");
      }
    }
    const size_t indent = line.find_first_not_of(" \t");
    if (indent != absl::string_view::npos && line[indent] != '#' && line.find('\t') < indent) {
      return BadInput(source.Where(number), ": indented with a tab; YAML allows only spaces");
    }
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<std::string> CleanYamlText(std::string_view bytes, const YamlSource& source) {
  SHOAL_ASSIGN_OR_RETURN(std::string text, ToUtf8(bytes, source));
  constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";
  if (text.starts_with(kByteOrderMark)) text.erase(0, kByteOrderMark.size());
  absl::StrReplaceAll({{"\r\n", "\n"}, {"\r", "\n"}}, &text);
  SHOAL_RETURN_IF_ERROR(CheckLines(text, source));
  // A line that still starts with a tab is blank or a comment: valid, but yaml-cpp refuses it.
  for (size_t at = text.find("\n\t"); at != std::string::npos; at = text.find("\n\t", at)) {
    for (++at; text[at] == '\t' || text[at] == ' '; ++at) text[at] = ' ';
  }
  return text;
}

}  // namespace shoal
