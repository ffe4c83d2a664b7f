#include "io/formats/text/file_joints.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "io/characters.h"
#include "io/formats/text/row_splitter.h"

namespace shoal {
namespace {

// What two spellings of a name may differ in.
constexpr bool IsNameFiller(char c) {
  return c == ' ' || c == '"' || c == '_' || c == '-' || c == '\t' || c == '\r' || c == '\n';
}

// pandas names columns 0, 1, 2 by default, and such a header cannot be told from a row.
bool HasLetter(std::string_view text) {
  return std::ranges::any_of(
      text, [](char c) { return absl::ascii_isalpha(c) || !absl::ascii_isascii(c); });
}

std::vector<std::string> FoldHeader(const auto& names) {
  std::vector<std::string> folded;
  folded.reserve(names.size());
  for (const std::string_view name : names) folded.push_back(FoldName(name));
  while (!folded.empty() && folded.back().empty()) folded.pop_back();
  return folded;
}

}  // namespace

FileJoints::FileJoints(const TextLayout& layout, std::string_view opening)
    : syntax_(layout.syntax), header_(FoldHeader(layout.names)) {
  for (int byte = 0; byte < std::ssize(first_bytes_); ++byte) {
    first_bytes_[byte] = IsNameFiller(static_cast<char>(byte));
  }
  AllowStart(syntax_.delimiter.front());
  for (const std::string& name : header_) {
    if (!HasLetter(name)) continue;
    words_.insert(name);
    word_starts_.insert(HashStart(name));
    AllowStart(name.front());
  }
  RowSplitter lines(opening, /*ends_file=*/true, syntax_);
  while (const std::optional<TextRow> line = lines.Next()) {
    if (!HasLetter(line->text)) continue;
    opening_lines_.emplace_back(line->text);
    AllowStart(line->text.front());
  }
}

void FileJoints::AllowStart(char first) {
  first_bytes_[static_cast<uint8_t>(absl::ascii_tolower(first))] = true;
  first_bytes_[static_cast<uint8_t>(absl::ascii_toupper(first))] = true;
}

uint64_t FileJoints::HashStart(std::string_view text) const {
  constexpr int kMostBytes = 16;
  uint64_t hash = 0;
  int bytes = 0;
  const char delimiter = syntax_.delimiter.front();
  for (const char c : text) {
    if (bytes == kMostBytes || (c == delimiter && bytes > 0)) break;
    if (c == delimiter || IsNameFiller(c)) continue;
    hash = 131 * hash + static_cast<uint8_t>(absl::ascii_tolower(c));
    ++bytes;
  }
  return hash;
}

absl::StatusOr<bool> FileJoints::IsRepeat(std::string_view row) {
  if (std::ranges::find(opening_lines_, row) != opening_lines_.end()) return true;
  if (words_.size() < 2 || !word_starts_.contains(HashStart(row))) return false;
  return CompareWithHeader(row);
}

absl::StatusOr<bool> FileJoints::CompareWithHeader(std::string_view row) {
  if (!splitter_.Split(row, syntax_).ok()) return false;
  // A row may hold a name or two, as "user" may be the value of a column "role".
  const auto is_header = [&](size_t names) {
    return names >= std::min<size_t>(3, words_.size()) && 2 * names > words_.size();
  };
  if (!is_header(std::ranges::count_if(splitter_.cells(), HasLetter))) return false;
  const std::vector<std::string> cells = FoldHeader(splitter_.cells());
  if (cells == header_) return true;
  std::set<std::string_view> found;
  for (const std::string& cell : cells) {
    if (words_.contains(cell)) found.insert(cell);
  }
  if (!is_header(found.size())) return false;
  return BadInput("this is another header, with other columns or another order: ", Excerpt(row),
                  "; give each of the joined files by itself");
}

}  // namespace shoal
