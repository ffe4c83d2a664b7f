#include "io/formats/text/head_sample.h"

#include <algorithm>
#include <set>
#include <span>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/str_split.h"
#include "io/characters.h"
#include "io/formats/cells/cell_splitter.h"
#include "io/formats/cells/values.h"
#include "io/formats/text/row_splitter.h"

namespace shoal {
namespace {

constexpr std::string_view kDelimiters = ",\t;|";
constexpr size_t kSampledRows = 32;
// Long rows are copied for each delimiter, so past these bytes a few must do.
constexpr size_t kSampledBytes = 4 << 20;
constexpr size_t kLeastSampledRows = 4;
constexpr int kCriteoNumeric = 13;
constexpr int kCriteoIds = 26;

HeadReading Sample(std::string_view head, bool ends_file, size_t offset, const RowSyntax& syntax) {
  HeadReading reading{syntax.delimiter};
  RowSplitter rows(head.substr(offset), ends_file, syntax, offset == 0 ? 1 : 2);
  CellSplitter splitter;
  while (reading.rows.size() < kSampledRows) {
    if (reading.rows.size() >= kLeastSampledRows && reading.rows.back().end_offset > kSampledBytes)
      break;
    const std::optional<TextRow> row = rows.Next();
    if (!row) break;
    const absl::Status status = splitter.Split(row->text, syntax);
    if (reading.rows.empty()) reading.first_row_failure = status;
    reading.rows.push_back({CellTexts(splitter.cells().begin(), splitter.cells().end()), row->line,
                            head.size() - rows.rest().size(), row->text.starts_with('"')});
  }
  if (rows.in_quotes()) reading.unclosed_quote_line = rows.line();
  return reading;
}

// Tries the given delimiter, else that of Excel's "sep=;" line, else each of the usual ones.
std::vector<HeadReading> SampleAll(const DataSpec& spec, std::string_view head, bool ends_file,
                                   size_t& offset) {
  std::string_view delimiters = kDelimiters;
  const std::string_view line = head.substr(0, head.find_first_of("\r\n"));
  const std::string_view hint = line.substr(line.starts_with('"') ? 1 : 0);
  if (hint.size() > 4 && absl::StartsWithIgnoreCase(ToAbsl(hint), "sep=") &&
      hint.find_first_not_of("\" ,;\t", 5) == std::string_view::npos) {
    delimiters = hint.substr(4, 1);
    offset = line.size() + (head.substr(line.size()).starts_with("\r\n") ? 2 : 1);
    offset = std::min(offset, head.size());
  }
  const auto sample = [&](const std::string& delimiter) {
    return Sample(head, ends_file, offset,
                  {.delimiter = delimiter, .quoted = spec.quoted, .escaped = spec.escaped});
  };
  if (!spec.delimiter.empty()) return {sample(spec.delimiter)};
  std::vector<HeadReading> readings;
  for (const char delimiter : delimiters) readings.push_back(sample({delimiter}));
  return readings;
}

}  // namespace

bool IsLibsvm(std::string_view head) {
  const std::string_view line = head.substr(0, head.find_first_of("#\r\n"));
  size_t words = 0;
  for (const absl::string_view piece : absl::StrSplit(ToAbsl(line), ' ', absl::SkipEmpty())) {
    std::string_view word(piece.data(), piece.size());
    if (words++ > 0) {
      const size_t colon = word.find(':');
      if (colon == word.npos || !(IsDigits(word.substr(0, colon)) || word.starts_with("qid:"))) {
        return false;
      }
      word.remove_prefix(colon + 1);
    }
    if (word.find(',') != word.npos || !ParseNumber(word, DecimalMark::kPoint).ok()) return false;
  }
  return words > 1;
}

absl::StatusOr<std::vector<HeadReading>> ReadHead(const DataSpec& spec, const std::string& path,
                                                  std::string_view head, bool ends_file,
                                                  size_t& offset) {
  if (spec.delimiter.empty() && IsLibsvm(head)) {
    return BadInput(path,
                    ": this is the LIBSVM format; put a tab after each label, name the two "
                    "columns, and read the ",
                    "second as a bag, with `separator: ' '` and `weights: inline`");
  }
  std::vector<HeadReading> readings = SampleAll(spec, head, ends_file, offset);
  for (const HeadReading& reading : readings) {
    if (!reading.rows.empty() || reading.unclosed_quote_line) continue;
    if (!ends_file) return BadInput(path, ": no header or row near the start of the file");
    return std::vector{reading};
  }
  const int64_t quote_line = readings.front().unclosed_quote_line.value_or(1);
  std::erase_if(readings, [](const HeadReading& reading) { return reading.rows.empty(); });
  if (readings.empty()) {
    return BadInput(path, ", line ", quote_line, ": a quote opens a cell and is never closed; ",
                    kQuoteAdvice);
  }
  return readings;
}

size_t CountRowsOfWidth(const HeadReading& reading, size_t width) {
  return std::ranges::count_if(reading.rows, [&](const SampledRow& row) {
    return row.cells.size() == width || (row.cells.size() == width + 1 && row.cells.back().empty());
  });
}

void AllowForRowNames(HeaderChoice& header) {
  if (!header.header_row) return;
  const auto rows = std::span(header.reading->rows).subspan(*header.header_row + 1);
  std::set<std::string_view> row_names;
  bool fills_last_cell = false;
  for (const SampledRow& row : rows) {
    if (row.cells.size() != header.names.size() + 1) return;
    // Unquoted decimal commas also give every row one more cell, so two signs are needed.
    const std::string& name = row.cells.front();
    const int signs =
        int{row.starts_quoted} + int{IsDigits(name)} + int{header.reading->delimiter != ","};
    if (signs < 2 || !row_names.insert(name).second) return;
    fills_last_cell |= !row.cells.back().empty();
  }
  if (fills_last_cell && rows.size() > 1) header.names.emplace(header.names.begin());
}

absl::StatusOr<HeaderChoice> FitNames(const std::vector<HeadReading>& readings, CellTexts names) {
  const auto fit = [&](const HeadReading& reading) {
    return std::pair(CountRowsOfWidth(reading, names.size()), reading.rows.front().cells.size());
  };
  const HeadReading& best = *std::ranges::max_element(readings, {}, fit);
  for (const HeadReading& other : readings) {
    if (&other != &best && fit(other) == fit(best) && fit(best).first > 0 && names.size() > 1) {
      return BadInput("the delimiter may be '", best.delimiter, "' or '", other.delimiter,
                      "'; set data.delimiter");
    }
  }
  return HeaderChoice{&best, std::move(names)};
}

CellTexts CriteoNames(const std::vector<HeadReading>& readings, bool even_if_unlike) {
  size_t labelled = 0;
  size_t unlabelled = 0;
  for (const HeadReading& reading : readings) {
    labelled += CountRowsOfWidth(reading, 1 + kCriteoNumeric + kCriteoIds);
    unlabelled += CountRowsOfWidth(reading, kCriteoNumeric + kCriteoIds);
  }
  CellTexts names;
  if (labelled + unlabelled == 0 && !even_if_unlike) return names;
  if (labelled > 0 || unlabelled == 0) names.emplace_back("label");
  for (int i = 1; i <= kCriteoNumeric; ++i) names.push_back(Cat("I", i));
  for (int i = 1; i <= kCriteoIds; ++i) names.push_back(Cat("C", i));
  return names;
}

}  // namespace shoal
