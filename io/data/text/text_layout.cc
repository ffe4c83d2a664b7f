#include "io/data/text/text_layout.h"

#include <algorithm>
#include <optional>
#include <tuple>
#include <utility>
#include <vector>

#include "absl/strings/match.h"
#include "io/data/text/cell_splitter.h"
#include "io/data/text/characters.h"
#include "io/data/text/row_splitter.h"

namespace shoal {
namespace {

constexpr std::string_view kDelimiters = ",\t;|";
constexpr size_t kSampledRows = 32;
constexpr int kCriteoNumeric = 13;
constexpr int kCriteoIds = 26;

using Names = std::vector<std::string>;

struct SampledRow {
  Names cells;
  int64_t line = 0;
  size_t end_offset = 0;
};

// The first rows, as they read with one delimiter.
struct Reading {
  char delimiter = ',';
  std::vector<SampledRow> rows;
  absl::Status first_row_failure;
  std::optional<int64_t> unclosed_quote_line;
};

// A reading, and what its columns are called.
struct Choice {
  const Reading* reading = nullptr;
  Names names;
  std::optional<size_t> header_row;
};

Reading Sample(std::string_view head, bool ends_file, size_t offset, char delimiter) {
  Reading reading{delimiter};
  RowSplitter rows(head.substr(offset), ends_file, delimiter, offset == 0 ? 1 : 2);
  CellSplitter splitter;
  while (reading.rows.size() < kSampledRows) {
    const std::optional<TextRow> row = rows.Next();
    if (!row) break;
    const absl::Status status = splitter.Split(row->text, delimiter);
    if (reading.rows.empty()) reading.first_row_failure = status;
    reading.rows.push_back({Names(splitter.cells().begin(), splitter.cells().end()), row->line,
                            head.size() - rows.rest().size()});
  }
  if (rows.in_quotes()) reading.unclosed_quote_line = rows.line();
  return reading;
}

// Tries the given delimiter, else that of Excel's "sep=;" line, else each of the usual ones.
std::vector<Reading> SampleAll(const DataSpec& spec, std::string_view head, bool ends_file,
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
  if (spec.delimiter != '\0') delimiters = {&spec.delimiter, 1};
  std::vector<Reading> readings;
  for (const char delimiter : delimiters) {
    readings.push_back(Sample(head, ends_file, offset, delimiter));
  }
  return readings;
}

// The readings that have rows, or for a blank file the one in which it has none.
absl::StatusOr<std::vector<Reading>> ReadHead(const DataSpec& spec, const std::string& path,
                                              std::string_view head, bool ends_file,
                                              size_t& offset) {
  std::vector<Reading> readings = SampleAll(spec, head, ends_file, offset);
  for (const Reading& reading : readings) {
    if (!reading.rows.empty() || reading.unclosed_quote_line) continue;
    if (!ends_file) return BadInput(path, ": no header or row near the start of the file");
    return std::vector{reading};
  }
  const int64_t quote_line = readings.front().unclosed_quote_line.value_or(1);
  std::erase_if(readings, [](const Reading& reading) { return reading.rows.empty(); });
  if (readings.empty()) {
    return BadInput(path, ", line ", quote_line, ": a quote opens a cell and is never closed");
  }
  return readings;
}

// The row that has most of the wanted names; if none has any, the widest first row.
Choice FindHeader(const std::vector<Reading>& readings, const WantedColumns& wanted) {
  const Reading* best = &*std::ranges::max_element(
      readings, {}, [](const Reading& reading) { return reading.rows.front().cells.size(); });
  size_t best_row = 0;
  size_t best_count = wanted.CountIn(best->rows.front().cells);
  for (const Reading& reading : readings) {
    for (size_t row = 0; row < reading.rows.size() && best_count < wanted.size(); ++row) {
      const size_t count = wanted.CountIn(reading.rows[row].cells);
      if (count > best_count)
        std::tie(best, best_row, best_count) = std::tuple(&reading, row, count);
    }
  }
  return {best, best->rows[best_row].cells, best_row};
}

// A row may end with one more delimiter.
size_t CountRowsOfWidth(const Reading& reading, size_t width) {
  return std::ranges::count_if(reading.rows, [&](const SampledRow& row) {
    return row.cells.size() == width || (row.cells.size() == width + 1 && row.cells.back().empty());
  });
}

// For a file without a header: the delimiter with which most rows have a cell for each name.
absl::StatusOr<Choice> FitNames(const std::vector<Reading>& readings, Names names) {
  const auto fit = [&](const Reading& reading) {
    return std::pair(CountRowsOfWidth(reading, names.size()), reading.rows.front().cells.size());
  };
  const Reading& best = *std::ranges::max_element(readings, {}, fit);
  for (const Reading& other : readings) {
    if (&other != &best && fit(other) == fit(best) && fit(best).first > 0 && names.size() > 1) {
      return BadInput("the delimiter may be '", std::string(1, best.delimiter), "' or '",
                      std::string(1, other.delimiter), "'; set data.delimiter");
    }
  }
  return Choice{&best, std::move(names)};
}

// Empty if the rows are not as wide as Criteo's. Kaggle's test file has no label.
Names CriteoNames(const std::vector<Reading>& readings, bool even_if_unlike) {
  size_t labelled = 0;
  size_t unlabelled = 0;
  for (const Reading& reading : readings) {
    labelled += CountRowsOfWidth(reading, 1 + kCriteoNumeric + kCriteoIds);
    unlabelled += CountRowsOfWidth(reading, kCriteoNumeric + kCriteoIds);
  }
  Names names;
  if (labelled + unlabelled == 0 && !even_if_unlike) return names;
  if (labelled > 0 || unlabelled == 0) names.emplace_back("label");
  for (int i = 1; i <= kCriteoNumeric; ++i) names.push_back(Cat("I", i));
  for (int i = 1; i <= kCriteoIds; ++i) names.push_back(Cat("C", i));
  return names;
}

// Data to predict may be written like the training data, or like it without the label, or without
// the weight as well. A width that fits exactly wins over one that needs a trailing delimiter.
Names GivenNames(const DataSpec& spec, const std::vector<Reading>& readings,
                 const WantedColumns& wanted) {
  if (spec.labelled) return spec.columns;
  std::vector<Names> layouts = {spec.columns};
  for (const std::string& absent : {spec.label, spec.weight}) {
    Names names = layouts.back();
    std::erase(names, absent);
    if (wanted.CountIn(names) == wanted.size()) layouts.push_back(std::move(names));
  }
  size_t widest = 0;
  for (const Reading& reading : readings) {
    // A bar may part the ids of a single cell.
    if (spec.list_separator != std::string(1, reading.delimiter))
      widest = std::max(widest, reading.rows.front().cells.size());
  }
  for (const bool exactly : {true, false}) {
    for (const Names& names : layouts) {
      const auto fits = [&](const Reading& reading) {
        const size_t width = reading.rows.front().cells.size();
        if (width == 1 && widest > 1) return false;  // Any line is one cell to a wrong delimiter.
        return exactly ? width == names.size() : CountRowsOfWidth(reading, names.size()) > 0;
      };
      if (std::ranges::any_of(readings, fits)) return names;
    }
  }
  return spec.columns;
}

absl::StatusOr<Choice> Choose(const DataSpec& spec, const std::vector<Reading>& readings,
                              const WantedColumns& wanted) {
  Choice header = FindHeader(readings, wanted);
  const size_t found = wanted.CountIn(header.names);
  if (found == wanted.size()) return header;
  // With no label to parse, nothing later would show that a header was taken for a sample.
  if (!spec.labelled && found > 0 && header.header_row == 0) return header;
  if (!spec.columns.empty()) return FitNames(readings, GivenNames(spec, readings, wanted));
  if (spec.format == DataFormat::kCriteo) return FitNames(readings, CriteoNames(readings, true));

  // A first row with numbers in it is not merely a header with other names.
  const auto is_number = [](const std::string& cell) { return IsDigits(cell); };
  if (spec.format == DataFormat::kAuto && found == 0 &&
      std::ranges::any_of(header.names, is_number)) {
    Names names = CriteoNames(readings, false);
    if (!names.empty()) return FitNames(readings, std::move(names));
  }
  return header;
}

// A title may mention a wanted name too, but has fewer names than the header.
std::optional<Choice> FindWidestRowWith(const std::vector<Reading>& readings,
                                        const WantedColumns& wanted) {
  std::optional<Choice> best;
  std::pair<size_t, int64_t> best_score;
  for (const Reading& reading : readings) {
    for (size_t row = 0; row < reading.rows.size(); ++row) {
      const Names& cells = reading.rows[row].cells;
      if (cells.empty()) continue;
      // pandas leaves its index without a name.
      const std::pair score(wanted.CountIn(cells),
                            std::ssize(cells) - std::count(cells.begin() + 1, cells.end(), ""));
      if (score.first == 0 || score <= best_score) continue;
      best = Choice{&reading, cells, row};
      best_score = score;
    }
  }
  return best;
}

// To name in an error: the first row of the usual width, with the delimiter that fits most rows.
const SampledRow& LikeliestHeader(const std::vector<Reading>& readings) {
  const auto width = [](const Reading& reading) { return reading.rows.back().cells.size(); };
  const Reading& best = *std::ranges::max_element(readings, {}, [&](const Reading& reading) {
    return (width(reading) - 1) * CountRowsOfWidth(reading, width(reading));
  });
  return *std::ranges::find_if(
      best.rows, [&](const SampledRow& row) { return row.cells.size() >= width(best); });
}

DecimalMark DetectDecimalMark(const TextLayout& layout, std::span<const SampledRow> rows) {
  if (layout.delimiter != ';') return DecimalMark::kPoint;
  std::vector<int> places = layout.places.numeric;
  places.insert(places.end(), {layout.places.label, layout.places.weight});
  for (const SampledRow& row : rows) {
    for (const int place : places) {
      if (place != kNoColumn && place < std::ssize(row.cells) &&
          HasDecimalComma(row.cells[place])) {
        return DecimalMark::kComma;
      }
    }
  }
  return DecimalMark::kPointOrComma;
}

bool LooksLikeData(const DataSpec& spec, const SampledRow& row, const TextLayout& layout) {
  if (row.cells.size() != layout.columns) return false;
  // Any text is a label to `positive`.
  if (layout.places.label != kNoColumn && spec.label_rule.positive.empty()) {
    const std::string& label = row.cells[layout.places.label];
    return spec.label_rule.at_least ? ParseNumber(label, layout.decimal_mark).ok()
                                    : ParseLabel(label, layout.decimal_mark).ok();
  }
  const auto holds_number = [&](int place) {
    return ParseFeature(row.cells[place], layout.decimal_mark, NumericTransform::kNone).ok();
  };
  // A spreadsheet pads a title with empty cells.
  return 2 * std::ranges::count(row.cells, "") < std::ssize(row.cells) &&
         std::ranges::all_of(layout.places.numeric, holds_number);
}

}  // namespace

absl::StatusOr<TextLayout> DetectLayout(const DataSpec& spec, const std::string& path,
                                        std::string_view head, bool head_ends_file) {
  TextLayout layout{path};
  SHOAL_ASSIGN_OR_RETURN(const std::vector<Reading> readings,
                         ReadHead(spec, path, head, head_ends_file, layout.first_row_offset));
  if (readings.front().rows.empty()) {
    layout.delimiter = readings.front().delimiter;
    return layout;
  }

  const WantedColumns wanted(spec);
  const absl::StatusOr<Choice> choice = Choose(spec, readings, wanted);
  if (!choice.ok()) return WithContext(choice.status(), path);
  const Reading& reading = *choice->reading;
  const SampledRow& top = reading.rows[choice->header_row.value_or(0)];
  const std::string where = Cat(path, ", line ", top.line);
  if (&top == &reading.rows.front()) {
    SHOAL_RETURN_IF_ERROR(WithContext(reading.first_row_failure, where));
  }

  absl::StatusOr<ColumnPlaces> places = wanted.Locate(choice->names);
  if (!places.ok()) {
    const bool may_lack_header = choice->header_row && wanted.CountIn(choice->names) == 0;
    return BadInput(where, ": ", places.status().message(),
                    may_lack_header ? " (a file without a header needs data.columns)" : "");
  }
  layout.places = *std::move(places);
  layout.delimiter = reading.delimiter;
  const auto is_label = [&](const std::string& name) {
    return absl::EqualsIgnoreCase(name, spec.label);
  };
  layout.empty_cells_are_a_row = !spec.labelled && std::ranges::none_of(choice->names, is_label);

  std::span<const SampledRow> data = reading.rows;
  if (choice->header_row) {
    layout.first_row_offset = top.end_offset;
    data = data.subspan(*choice->header_row + 1);
  }
  layout.decimal_mark = DetectDecimalMark(layout, data);
  layout.min_cells = layout.columns = choice->names.size();
  while (layout.min_cells > 1 && choice->names[layout.min_cells - 1].empty()) --layout.min_cells;
  layout.max_cells = std::max(layout.columns, data.empty() ? 0 : data.front().cells.size());

  // What stands above the header is dropped as a title, which must not happen to samples.
  for (const SampledRow* row = reading.rows.data(); row != &top; ++row) {
    if (LooksLikeData(spec, *row, layout)) {
      return BadInput(where, ": the header comes after line ", row->line,
                      ", which looks like data");
    }
  }
  return layout;
}

absl::StatusOr<TextColumns> ListTextColumns(const DataSpec& spec, const std::string& path,
                                            std::string_view head, bool head_ends_file) {
  size_t offset = 0;
  SHOAL_ASSIGN_OR_RETURN(const std::vector<Reading> readings,
                         ReadHead(spec, path, head, head_ends_file, offset));
  if (readings.front().rows.empty()) return TextColumns{};
  const DataSpec only_label = {.label = spec.label};
  if (std::optional<Choice> header = FindWidestRowWith(readings, WantedColumns(only_label))) {
    Names& names = header->names;
    while (names.back().empty() && names.size() > 1) names.pop_back();
    return TextColumns{std::move(names), header->reading->delimiter, /*has_header=*/true};
  }

  const SampledRow& top = LikeliestHeader(readings);
  const bool has_numbers =
      std::ranges::any_of(top.cells, [](const auto& cell) { return IsDigits(cell); });
  Names names = spec.columns;
  if (names.empty() && has_numbers) names = CriteoNames(readings, false);
  if (names.empty()) {
    const char* hint = has_numbers             ? " (a file without a header needs --columns)"
                       : top.cells.size() == 1 ? " (an unusual delimiter needs --delimiter)"
                                               : "";
    return BadInput(path, ", line ", top.line, ": ",
                    LocateColumn(spec.label, top.cells).status().message(), hint);
  }
  absl::StatusOr<Choice> choice = FitNames(readings, std::move(names));
  if (!choice.ok()) return WithContext(choice.status(), path);
  return TextColumns{std::move(choice->names), choice->reading->delimiter};
}

}  // namespace shoal
