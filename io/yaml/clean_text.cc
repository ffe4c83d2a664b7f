// What happens to a YAML file's bytes before the parser sees them.
#include <iconv.h>

#include <cstdint>

#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "io/characters.h"
#include "io/yaml/parse.h"

namespace shoal {
namespace {

// iconv takes the byte order from the mark. yaml-cpp could decode the file too, but it does not
// show the text to the checks below, and it replaces what is broken without a word.
absl::StatusOr<std::string> FromUtf16(std::string bytes, const YamlSource& source) {
  iconv_t converter = iconv_open("UTF-8", "UTF-16");
  if (reinterpret_cast<intptr_t>(converter) == -1) {
    return BadInput(source.name, ": this system cannot convert UTF-16; save the file as UTF-8");
  }
  std::string text(2 * bytes.size(), '\0');
  char* in = bytes.data();
  char* out = text.data();
  size_t in_left = bytes.size();
  size_t out_left = text.size();
  iconv(converter, &in, &in_left, &out, &out_left);
  iconv_close(converter);
  text.resize(text.size() - out_left);
  if (in_left == 0) return text;
  return BadInput(source.Where(1 + CountLineBreaks(text)),
                  ": broken UTF-16 text; save the file as UTF-8");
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
                        absl::Hex(c, absl::kZeroPad2), "; this is not YAML text in UTF-8");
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
  std::string text(bytes);
  if (bytes.starts_with("\xFF\xFE") || bytes.starts_with("\xFE\xFF")) {
    SHOAL_ASSIGN_OR_RETURN(text, FromUtf16(text, source));
  }
  if (text.starts_with(kUtf8Mark)) text.erase(0, kUtf8Mark.size());
  absl::StrReplaceAll({{"\r\n", "\n"}, {"\r", "\n"}}, &text);
  SHOAL_RETURN_IF_ERROR(CheckLines(text, source));
  // A line that still starts with a tab is blank or a comment: valid, but yaml-cpp refuses it.
  for (size_t at = text.find("\n\t"); at != std::string::npos; at = text.find("\n\t", at)) {
    for (++at; text[at] == '\t' || text[at] == ' '; ++at) text[at] = ' ';
  }
  return text;
}

}  // namespace shoal
