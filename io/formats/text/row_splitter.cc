#include "io/formats/text/row_splitter.h"

#include <algorithm>
#include <utility>

#include "io/characters.h"

namespace shoal {

RowSplitter::RowSplitter(std::string_view text, bool ends_file, RowSyntax syntax,
                         int64_t first_line)
    : text_(text), ends_file_(ends_file), syntax_(std::move(syntax)), line_(first_line) {
  if (!syntax_.quoted) quote_.position = text.size();
}

std::optional<TextRow> RowSplitter::Next() {
  while (true) {
    const std::optional<TextRow> row = NextEvenIfBlank();
    if (!row || !IsBlank(row->text)) return row;
  }
}

std::optional<TextRow> RowSplitter::NextEvenIfBlank() {
  if (cursor_ == text_.size()) return std::nullopt;
  // Each of several joined files may have brought one.
  while (text_[cursor_] == kUtf8Mark.front() && rest().starts_with(kUtf8Mark)) {
    cursor_ += kUtf8Mark.size();
    if (cursor_ == text_.size()) return std::nullopt;
  }
  int64_t lines = 1;
  size_t end = 0;
  for (size_t from = cursor_;;) {
    end = std::min(Find(line_feed_, from), Find(carriage_return_, from));
    const size_t quote = Find(quote_, from);
    if (syntax_.escaped && Find(backslash_, from) < std::min(quote, end)) {
      const size_t next = Find(backslash_, from) + 1;
      lines += next == end && end < text_.size() ? 1 : 0;
      from = std::min(text_.size(), next + (text_.substr(next).starts_with("\r\n") ? 2 : 1));
      continue;
    }
    if (quote >= end) break;
    if (!StartsCell(quote, std::exchange(from, quote + 1))) continue;  // It is text: 5" disk.
    const size_t close = FindClosingQuote(text_, quote, syntax_.escaped);
    in_quotes_ = close == std::string_view::npos;
    if (in_quotes_) return std::nullopt;
    if (end < close) lines += CountLineBreaks(text_.substr(end, close - end));
    from = close + 1;
  }
  const std::string_view after = text_.substr(end);
  // A final CR may be half of a CRLF.
  if (!ends_file_ && (after.empty() || after == "\r")) return std::nullopt;

  const TextRow row{text_.substr(cursor_, end - cursor_), line_};
  cursor_ = std::min(text_.size(), end + (after.starts_with("\r\n") ? 2 : 1));
  line_ += lines;
  return row;
}

size_t RowSplitter::Find(Lookahead& lookahead, size_t from) const {
  if (!lookahead.position || *lookahead.position < from) {
    lookahead.position = std::min(text_.find(lookahead.character, from), text_.size());
  }
  return *lookahead.position;
}

bool RowSplitter::StartsCell(size_t position, size_t from) const {
  std::string_view before = text_.substr(from, position - from);
  for (; !before.ends_with(syntax_.delimiter); before.remove_suffix(1)) {
    if (before.empty()) return from == cursor_;
    if (!IsSpace(before.back())) return false;
  }
  return true;
}

bool RowSplitter::IsBlank(std::string_view row) const {
  constexpr char kDosEndOfFile = '\x1a';
  while (!row.empty()) {
    const char c = row.front();
    const bool is_delimiter = c == syntax_.delimiter.front() && row.starts_with(syntax_.delimiter);
    const bool marks_cell = is_delimiter || (c == '"' && syntax_.quoted);
    if (marks_cell ? syntax_.keeps_empty_cells : !IsSpace(c) && c != kDosEndOfFile) return false;
    row.remove_prefix(is_delimiter ? syntax_.delimiter.size() : 1);
  }
  return true;
}

}  // namespace shoal
