#include "io/formats/text/text_cuts.h"

#include <algorithm>
#include <string_view>

#include "io/formats/cells/cell_splitter.h"
#include "io/formats/text/row_splitter.h"

namespace shoal {
namespace {

// A checkpoint stores only where these searches start, so these numbers must never change.
constexpr int kRowsBeforeCut = 32;
constexpr int64_t kMostSearchedBytes = 4 << 20;
constexpr int kMostFalseStarts = 4096;

bool HasRowWidth(std::string_view row, const TextLayout& layout, CellSplitter& cells) {
  if (!layout.syntax.quoted && !layout.syntax.escaped)
    return true;  // Then every line break ends a row.
  return cells.Split(row, layout.syntax).ok() && layout.IsRowWidth(cells.cells().size());
}

// The result for a longer `text` is the same, unless this one gives nothing.
std::optional<TextCut> SearchForCut(std::string_view text, const TextLayout& layout) {
  CellSplitter cells = CellSplitter::Verbatim();
  size_t line_break = text.find('\n');
  for (int starts = 0; line_break != text.npos && starts < kMostFalseStarts; ++starts) {
    const std::string_view lines = text.substr(line_break + 1);
    RowSplitter rows(lines, /*ends_file=*/false, layout.syntax);
    int run = 0;
    std::optional<TextRow> row;
    while (run < kRowsBeforeCut && (row = rows.Next()) && HasRowWidth(row->text, layout, cells)) {
      ++run;
    }
    if (!row) break;
    if (run < kRowsBeforeCut) {
      line_break = text.find('\n', row->text.data() - text.data());
      continue;
    }
    TextCut cut = {.byte = std::ssize(text) - std::ssize(rows.rest())};
    while (rows.Next()) ++run;
    cut.rows_per_byte = run / static_cast<double>(lines.size() - rows.rest().size());
    return cut;
  }
  return std::nullopt;
}

}  // namespace

absl::StatusOr<std::optional<TextCut>> FindTextCut(const InputFile& file, const TextLayout& layout,
                                                   int64_t from, int64_t limit,
                                                   int64_t first_bytes) {
  const int64_t most = std::min(limit - from, kMostSearchedBytes);
  std::string text;
  while (std::ssize(text) < most) {
    const int64_t known = std::ssize(text);
    text.resize(std::min(most, std::max(first_bytes, 4 * known)));
    SHOAL_RETURN_IF_ERROR(file.Read(from + known, std::span(text).subspan(known)));
    if (std::optional<TextCut> cut = SearchForCut(text, layout)) {
      cut->byte += from;
      cut->opening = text.substr(0, kCutOpeningBytes);
      return cut;
    }
  }
  return std::nullopt;
}

}  // namespace shoal
