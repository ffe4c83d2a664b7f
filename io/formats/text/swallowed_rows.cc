// Prose has commas, so among many rows some line of a real cell is as wide as a row. Such a line
// is also compared, column by column, with the cells of the row that stand outside the quotes.
#include "io/formats/text/swallowed_rows.h"

#include <algorithm>
#include <span>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_split.h"
#include "io/characters.h"

namespace shoal {
namespace {

// From the narrowest to the widest. Dates and times count as numbers.
enum class CellShape { kMissing, kNumber, kWord, kText };

CellShape ShapeOfCell(std::string_view cell) {
  cell = TrimSpaces(cell);
  if (IsMissingNumber(cell)) return CellShape::kMissing;
  const auto is_letter = [](char c) { return absl::ascii_isalpha(c) || !absl::ascii_isascii(c); };
  if (std::ranges::any_of(cell, IsDigit) && std::ranges::none_of(cell, is_letter)) {
    return CellShape::kNumber;
  }
  return cell.find_first_of(" \r\n") == std::string_view::npos ? CellShape::kWord
                                                               : CellShape::kText;
}

bool IsZeroOrOne(std::string_view cell) { return cell == "0" || cell == "1"; }

// Calls `visit` with each line that is not empty, and whether it is the first and the last.
void ForEachLine(std::string_view text, const auto& visit) {
  // Two searches for one character are much quicker than one search for either.
  const char line_end = text.find('\n') == std::string_view::npos ? '\r' : '\n';
  for (size_t begin = 0, end = 0; begin <= text.size(); begin = end + 1) {
    end = std::min(text.find(line_end, begin), text.size());
    std::string_view line = text.substr(begin, end - begin);
    if (line.ends_with('\r')) line.remove_suffix(1);
    const bool first = begin == 0;
    const bool last = end == text.size();
    if (!line.empty() || first || last) visit(line, first, last);
  }
}

size_t CountPieces(std::string_view line, std::string_view delimiter) {
  return 1 + CountDelimiters(line, delimiter);
}

struct RowLikeness {
  int64_t lines = 0;
  int64_t rows = 0;  // Lines as wide as a row.
  bool ends_with_row = false;
  bool spaced = false;  // In some of them the quoted column starts with a space, as prose would.
  int64_t alike = 0;    // Cells of those lines that have the shape of their column.
  int64_t close = 0;    // The alike ones that also agree on being 0 or 1, as labels are.
  int64_t misfits = 0;  // Cells with a wider shape than their column.
};

// Measures the lines of cells[column], each with the cells that stand beside it outside the quotes.
RowLikeness MeasureLines(std::span<const std::string_view> cells, size_t column,
                         const TextLayout& layout) {
  const bool tabs = layout.syntax.delimiter == "\t";  // Which prose seldom has.
  const bool padded = std::ranges::any_of(cells, [&](const std::string_view& cell) {
    return &cell != &cells[column] && cell.starts_with(' ');
  });

  RowLikeness likeness;
  ForEachLine(cells[column], [&](std::string_view line, bool first, bool last) {
    ++likeness.lines;
    size_t place = first ? column : 0;
    const size_t cells_after = last ? cells.size() - 1 - column : 0;
    if (!layout.IsRowWidth(place + CountPieces(line, layout.syntax.delimiter) + cells_after))
      return;
    const auto pieces = absl::StrSplit(ToAbsl(line), layout.syntax.delimiter);
    if (!padded && !tabs) {
      bool spaced = false;
      for (size_t at = place; const absl::string_view piece : pieces) {
        const bool has_space = absl::StartsWith(piece, " ");
        if (at++ != column && has_space) return;
        spaced |= has_space;
      }
      likeness.spaced |= spaced;
    }
    ++likeness.rows;
    likeness.ends_with_row = last;
    for (const absl::string_view piece : pieces) {
      const size_t at = place++;
      if (at == column || at >= cells.size()) continue;
      const CellShape usual = ShapeOfCell(cells[at]);
      if (usual == CellShape::kMissing) continue;
      const std::string_view cell(piece.data(), piece.size());
      const CellShape shape = ShapeOfCell(cell);
      const bool alike = shape == usual && (tabs || shape != CellShape::kText);
      likeness.alike += alike;
      likeness.close += alike && IsZeroOrOne(cell) == IsZeroOrOne(cells[at]);
      likeness.misfits += shape > usual;
    }
  });
  return likeness;
}

bool LinesAreRows(const RowLikeness& likeness, const TextLayout& layout) {
  constexpr int64_t kTooManyForChance = 8;
  if (likeness.rows >= kTooManyForChance) {
    // Misfits are no objection here, since a column may be mixed. But a list with a comma after
    // each item has two cells in every line but the last.
    return 2 * likeness.rows > likeness.lines && 2 * likeness.alike >= likeness.rows &&
           (likeness.ends_with_row || layout.min_cells > 2);
  }
  const int64_t needed =
      layout.syntax.delimiter == "\t" ? 1 : (likeness.spaced ? 4 : 2) + 4 * likeness.misfits;
  return likeness.rows == likeness.lines && likeness.close >= needed;
}

}  // namespace

bool SwallowsRows(std::string_view row, const TextLayout& layout, CellSplitter& splitter) {
  if (!layout.syntax.quoted || CountPieces(row, layout.syntax.delimiter) <= layout.min_cells)
    return false;
  bool has_wide_line = false;
  bool has_row = false;
  ForEachLine(row, [&](std::string_view line, bool first, bool /*last*/) {
    if (first) return;
    const size_t pieces = CountPieces(line, layout.syntax.delimiter);
    has_wide_line |= pieces >= layout.min_cells;
    has_row |= layout.IsRowWidth(pieces);
  });
  if (!has_wide_line) return false;

  // A row that is bad anyway needs less proof: skipping it must not take others along.
  if (!splitter.Split(row, layout.syntax).ok()) return true;
  const std::span<const std::string_view> cells = splitter.cells();
  if (!layout.IsRowWidth(cells.size())) return has_row;

  for (size_t column = 0; column < cells.size(); ++column) {
    const std::string_view cell = cells[column];
    if (cell.find('\n') == cell.npos && cell.find('\r') == cell.npos) continue;
    if (LinesAreRows(MeasureLines(cells, column, layout), layout)) return true;
  }
  return false;
}

}  // namespace shoal
