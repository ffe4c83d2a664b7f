// The text of a tuning file: `Validator,KEY,VALUE` lines, then `op,params,kernel[,time]` lines.
#include <algorithm>
#include <cmath>
#include <optional>

#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"
#include "engine/tuning/tuning_file.h"
#include "io/characters.h"
#include "io/formats/cells/cell_splitter.h"
#include "io/formats/text/row_splitter.h"
#include "kernels/runtime/units.h"

namespace shoal {
namespace {

constexpr std::string_view kValidatorCell = "Validator";
constexpr int kTimeDecimals = 6;

struct TuningLine {
  int64_t number = 0;
  std::vector<std::string> cells;  // Empty cells at the end are dropped, but one stays.
  bool ended = false;              // Whether a line break follows.
  bool whole = false;              // Whether all of its cells could be split.
};

// Returns the lines that are not blank. No first cell holds a delimiter, so the first delimiter in
// the text is the file's.
std::vector<TuningLine> SplitTuningLines(std::string_view text) {
  const size_t first_delimiter = text.find_first_of(",;\t");
  const char delimiter = first_delimiter == std::string_view::npos ? ',' : text[first_delimiter];
  const RowSyntax syntax = {.delimiter = {delimiter}};
  RowSplitter rows(text, /*ends_file=*/true, syntax);
  CellSplitter splitter;
  std::vector<TuningLine> lines;
  const auto add = [&](const TextRow& row) {
    const bool whole = splitter.Split(row.text, syntax).ok();
    std::vector<std::string> cells(splitter.cells().begin(), splitter.cells().end());
    while (!cells.empty() && cells.back().empty()) cells.pop_back();
    if (cells.empty()) cells.emplace_back();
    // An unclosed quote takes in all later lines, which is more than a last line that was cut.
    const bool ended = row.text.end() != text.end() || CountLineBreaks(row.text) > 0;
    lines.push_back({row.line, std::move(cells), ended, whole});
  };
  while (const std::optional<TextRow> row = rows.Next()) add(*row);
  if (rows.in_quotes()) add({rows.rest(), rows.line()});
  return lines;
}

bool IsValidator(const TuningLine& line) { return line.cells[0] == kValidatorCell; }

// An editor may drop the last line break. The time's decimals show that no more than that is gone.
bool IsCut(const TuningLine& line) {
  if (line.ended) return false;
  if (line.cells.size() != 4) return true;
  const size_t point = line.cells[3].find('.');
  return point == std::string::npos || line.cells[3].size() - point <= kTimeDecimals;
}

absl::StatusOr<TuningEntry> ParseEntry(const std::vector<std::string>& cells) {
  if (cells.size() < 3 || cells.size() > 4) {
    return BadInput("expected op,params,kernel and perhaps a time, but found ",
                    Counted(std::ssize(cells), "cell"));
  }
  TuningEntry entry = {{cells[0], cells[1]}, cells[2]};
  if (entry.key.op.empty() || entry.key.params.empty() || entry.kernel.empty()) {
    return BadInput("the op, the params and the kernel must not be empty");
  }
  if (cells.size() == 3) return entry;
  double ms = 0;
  if (!absl::SimpleAtod(absl::StrReplaceAll(cells[3], {{",", "."}}), &ms) || !std::isfinite(ms) ||
      ms < 0) {
    return BadInput("expected a time in milliseconds, not '", cells[3], "'");
  }
  entry.ms = ms;
  return entry;
}

std::string Quoted(const std::string& cell) {
  return cell.find(',') == std::string::npos ? cell : Cat("\"", cell, "\"");
}

}  // namespace

absl::StatusOr<TuningText> ParseTuningText(std::string_view text, const std::string& name,
                                           const Validators& expected) {
  std::vector<TuningLine> lines = SplitTuningLines(text);
  TuningText parsed;
  if (lines.empty()) return parsed;
  if (!IsValidator(lines[0]) && std::ranges::count(kTunedOps, lines[0].cells[0]) == 0) {
    return BadInput(name, ":", lines[0].number,
                    ": this is not a tuning file, which starts with Validator,KEY,VALUE in UTF-8; "
                    "name another in tuning.file");
  }
  if (!IsValidator(lines.back()) && IsCut(lines.back())) {
    parsed.cut_line = lines.back().number;
    lines.pop_back();
  }

  // The validators come first, since another version's entries may have another form.
  Validators found;
  for (TuningLine& line : lines) {
    if (!line.whole) {
      return BadInput(name, ":", line.number, ": the line has a stray quote or a zero byte");
    }
    if (!IsValidator(line)) continue;
    line.cells.resize(std::max<size_t>(line.cells.size(), 3));
    found.push_back({line.cells[1], line.cells[2]});
  }
  parsed.mismatch = DescribeMismatch(found, expected);
  if (!parsed.mismatch.empty()) return parsed;

  for (const TuningLine& line : lines) {
    if (IsValidator(line)) continue;
    absl::StatusOr<TuningEntry> entry = ParseEntry(line.cells);
    SHOAL_RETURN_IF_ERROR(WithContext(entry.status(), Cat(name, ":", line.number)));
    parsed.entries.push_back(*std::move(entry));
  }
  return parsed;
}

std::string FormatTuningText(const Validators& validators,
                             const std::vector<TuningEntry>& entries) {
  std::string text;
  for (const auto& [key, value] : validators) {
    text += Cat(kValidatorCell, ",", key, ",", Quoted(value), "\n");
  }
  for (const auto& [key, kernel, ms] : entries) {
    text += Cat(Quoted(key.op), ",", Quoted(key.params), ",", Quoted(kernel),
                ms ? absl::StrFormat(",%.*f", kTimeDecimals, *ms) : "", "\n");
  }
  return text;
}

}  // namespace shoal
