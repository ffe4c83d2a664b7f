#include "io/formats/text/text_layout.h"

#include <algorithm>
#include <cmath>
#include <tuple>
#include <utility>
#include <vector>

#include "absl/strings/match.h"
#include "io/characters.h"
#include "io/formats/cells/value_rules.h"
#include "io/formats/json/json_layout.h"
#include "io/formats/spec_views.h"
#include "io/formats/text/head_sample.h"
#include "io/formats/text/row_splitter.h"

namespace shoal {
namespace {

// The row that has most of the wanted names; if none has any, the widest first row.
HeaderChoice FindHeader(const std::vector<HeadReading>& readings, const WantedColumns& wanted) {
  const HeadReading* best = &*std::ranges::max_element(
      readings, {}, [](const HeadReading& reading) { return reading.rows.front().cells.size(); });
  size_t best_row = 0;
  size_t best_count = wanted.CountIn(best->rows.front().cells);
  for (const HeadReading& reading : readings) {
    for (size_t row = 0; row < reading.rows.size() && best_count < wanted.size(); ++row) {
      const size_t count = wanted.CountIn(reading.rows[row].cells);
      if (count > best_count)
        std::tie(best, best_row, best_count) = std::tuple(&reading, row, count);
    }
  }
  return {best, best->rows[best_row].cells, best_row};
}

// Data to predict may be written like the training data, or like it without the labels, or without
// the weight as well. A width that fits exactly wins over one that needs a trailing delimiter.
CellTexts GivenNames(const DataSpec& spec, const std::vector<HeadReading>& readings,
                     const WantedColumns& wanted) {
  if (spec.labelled) return spec.columns;
  std::vector<CellTexts> layouts = {spec.columns};
  CellTexts labels;
  for (const LabelColumn& label : spec.labels) labels.push_back(label.column);
  for (const CellTexts& absent : {labels, CellTexts{spec.weight}}) {
    CellTexts names = layouts.back();
    for (const std::string& name : absent) std::erase(names, name);
    if (wanted.AreIn(names)) layouts.push_back(std::move(names));
  }
  size_t widest = 0;
  for (const HeadReading& reading : readings) {
    // A bar may part the ids of a single cell.
    if (spec.list_separator != reading.delimiter)
      widest = std::max(widest, reading.rows.front().cells.size());
  }
  for (const bool exactly : {true, false}) {
    for (const CellTexts& names : layouts) {
      const auto fits = [&](const HeadReading& reading) {
        const size_t width = reading.rows.front().cells.size();
        if (width == 1 && widest > 1) return false;  // Any line is one cell to a wrong delimiter.
        return exactly ? width == names.size() : CountRowsOfWidth(reading, names.size()) > 0;
      };
      if (std::ranges::any_of(readings, fits)) return names;
    }
  }
  return spec.columns;
}

absl::StatusOr<HeaderChoice> Choose(const DataSpec& spec, const std::vector<HeadReading>& readings,
                                    const WantedColumns& wanted) {
  HeaderChoice header = FindHeader(readings, wanted);
  const size_t found = wanted.CountIn(header.names);
  if (wanted.AreIn(header.names)) return header;
  // With no label to parse, nothing later would show that a header was taken for a sample.
  if (!ReadsLabels(spec) && found > 0 && header.header_row == 0) return header;
  if (!spec.columns.empty()) return FitNames(readings, GivenNames(spec, readings, wanted));
  if (spec.format == DataFormat::kCriteo) return FitNames(readings, CriteoNames(readings, true));

  // A first row with numbers in it is not merely a header with other names.
  const auto is_number = [](const std::string& cell) { return IsDigits(cell); };
  if (spec.format == DataFormat::kAuto && found == 0 &&
      std::ranges::any_of(header.names, is_number)) {
    CellTexts names = CriteoNames(readings, false);
    if (!names.empty()) return FitNames(readings, std::move(names));
  }
  return header;
}

// A file of one column shows no delimiter, so it gets one that does not part the ids of its bags.
void AvoidSeparators(const DataSpec& spec, const std::vector<HeadReading>& readings,
                     HeaderChoice& choice) {
  const auto parts_ids = [&](const HeadReading& reading) {
    return std::ranges::any_of(spec.features, [&](const IdColumn& feature) {
      return (feature.separator.empty() ? spec.list_separator : feature.separator)
                 .find(reading.delimiter) != std::string::npos;
    });
  };
  if (choice.names.size() != 1 || !parts_ids(*choice.reading)) return;
  const size_t top = choice.header_row.value_or(0);
  const auto other = std::ranges::find_if(readings, [&](const HeadReading& reading) {
    return !parts_ids(reading) && top < reading.rows.size() &&
           reading.rows[top].cells == choice.reading->rows[top].cells;
  });
  if (other != readings.end()) choice.reading = &*other;
}

// The file's own columns of single numbers.
std::vector<int> PlacesOfNumbers(const DataSpec& spec, const ColumnPlaces& places) {
  std::vector<int> found;
  for (size_t i = 0; i < spec.numeric.size(); ++i) {
    const int place = places.numeric[i];
    if (spec.numeric[i].width == 0 && !places.IsConstant(place)) found.push_back(place);
  }
  return found;
}

DecimalMark DetectDecimalMark(const DataSpec& spec, const TextLayout& layout,
                              std::span<const SampledRow> rows) {
  if (layout.syntax.delimiter != ";") return DecimalMark::kPoint;
  std::vector<int> places = PlacesOfNumbers(spec, layout.places);
  places.insert(places.end(), layout.places.labels.begin(), layout.places.labels.end());
  places.push_back(layout.places.weight);
  bool has_points = false;
  bool has_counts = false;  // Such as 147 and 1.256 in one column.
  for (const int place : places) {
    bool whole = false;
    bool grouped = false;
    for (const SampledRow& row : rows) {
      if (place == kNoColumn || place >= std::ssize(row.cells)) continue;
      const std::string& cell = row.cells[place];
      if (HasDecimalComma(cell)) return DecimalMark::kComma;
      whole |= IsDigits(cell);
      (MayGroupThousands(cell, '.') ? grouped : has_points) |= cell.find('.') != std::string::npos;
    }
    has_counts |= whole && grouped;
  }
  return has_counts && !has_points ? DecimalMark::kComma : DecimalMark::kPointOrComma;
}

bool LooksLikeData(const DataSpec& spec, const SampledRow& row, const TextLayout& layout) {
  if (row.cells.size() != layout.columns) return false;
  bool has_label = false;
  for (size_t task = 0; task < layout.places.labels.size(); ++task) {
    const LabelColumn& label = spec.labels[task];
    const int place = layout.places.labels[task];
    // Any text is a label to `positive`.
    if (place == kNoColumn || layout.places.IsConstant(place) || !label.rule.positive.empty()) {
      continue;
    }
    const absl::StatusOr<float> value =
        ValueRules(spec).Label(row.cells[place], layout.decimal_mark, label);
    if (!value.ok()) return false;
    has_label |= !std::isnan(*value);
  }
  if (has_label) return true;
  const auto holds_number = [&](int place) {
    return ParseFeature(row.cells[place], layout.decimal_mark,
                        {.transform = NumericTransform::kNone})
        .ok();
  };
  // A spreadsheet pads a title with empty cells.
  return 2 * std::ranges::count(row.cells, "") < std::ssize(row.cells) &&
         std::ranges::all_of(PlacesOfNumbers(spec, layout.places), holds_number);
}

// A name may be wrapped over lines, but does not hold the delimiters of two rows.
bool HeaderSwallowsRows(const CellTexts& names, std::string_view delimiter) {
  return names.size() > 1 && std::ranges::any_of(names, [&](const std::string& name) {
           return name.find('\n') != std::string::npos &&
                  CountDelimiters(name, delimiter) >= 2 * (names.size() - 1);
         });
}

}  // namespace

absl::StatusOr<TextLayout> DetectLayout(const DataSpec& spec, const std::string& path,
                                        std::string_view head, bool head_ends_file) {
  if (IsJsonText(spec, path, head)) return DetectJsonLayout(spec, path, head, head_ends_file);
  TextLayout layout = {.path = path, .syntax = {.quoted = spec.quoted, .escaped = spec.escaped}};
  SHOAL_ASSIGN_OR_RETURN(const std::vector<HeadReading> readings,
                         ReadHead(spec, path, head, head_ends_file, layout.first_row_offset));
  if (readings.front().rows.empty()) {
    layout.syntax.delimiter = readings.front().delimiter;
    return layout;
  }

  const WantedColumns wanted(spec, path);
  absl::StatusOr<HeaderChoice> choice = Choose(spec, readings, wanted);
  if (!choice.ok()) return WithContext(choice.status(), path);
  AvoidSeparators(spec, readings, *choice);
  AllowForRowNames(*choice);
  const HeadReading& reading = *choice->reading;
  const SampledRow& top = reading.rows[choice->header_row.value_or(0)];
  const std::string where = Cat(path, ", line ", top.line);
  if (&top == &reading.rows.front()) {
    SHOAL_RETURN_IF_ERROR(WithContext(reading.first_row_failure, where));
  }
  if (choice->header_row && HeaderSwallowsRows(choice->names, reading.delimiter)) {
    return BadInput(where, ": a quote opens a name that runs over lines that look like rows; ",
                    kQuoteAdvice);
  }

  absl::StatusOr<ColumnPlaces> places = wanted.Locate(choice->names);
  if (!places.ok()) {
    const bool may_lack_header = choice->header_row && wanted.CountIn(choice->names) == 0;
    return BadInput(where, ": ", places.status().message(),
                    may_lack_header ? " (a file without a header needs data.columns)" : "");
  }
  layout.names = choice->names;
  layout.places = *std::move(places);
  layout.syntax.delimiter = reading.delimiter;
  const auto is_label = [&](const std::string& name) {
    return std::ranges::any_of(spec.labels, [&](const LabelColumn& label) {
      return !label.is_absent && absl::EqualsIgnoreCase(name, label.column);
    });
  };
  const auto is_constant = [&](int place) { return layout.places.IsConstant(place); };
  layout.syntax.keeps_empty_cells = ReadsLabels(spec)
                                        ? std::ranges::any_of(layout.places.labels, is_constant)
                                        : std::ranges::none_of(choice->names, is_label);

  std::span<const SampledRow> data = reading.rows;
  if (choice->header_row) {
    layout.first_row_offset = top.end_offset;
    data = data.subspan(*choice->header_row + 1);
  }
  layout.decimal_mark = DetectDecimalMark(spec, layout, data);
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

}  // namespace shoal
