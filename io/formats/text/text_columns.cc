#include "io/formats/text/text_columns.h"

#include <algorithm>
#include <utility>

#include "io/characters.h"
#include "io/formats/cells/column_names.h"
#include "io/formats/text/head_sample.h"

namespace shoal {
namespace {

// A title may mention a wanted name too, but has fewer names than the header.
std::optional<HeaderChoice> FindWidestRowWith(const std::vector<HeadReading>& readings,
                                              const WantedColumns& wanted) {
  std::optional<HeaderChoice> best;
  std::pair<size_t, int64_t> best_score;
  for (const HeadReading& reading : readings) {
    for (size_t row = 0; row < reading.rows.size(); ++row) {
      const CellTexts& cells = reading.rows[row].cells;
      if (cells.empty()) continue;
      // pandas leaves its index without a name.
      const std::pair score(wanted.CountIn(cells),
                            std::ssize(cells) - std::count(cells.begin() + 1, cells.end(), ""));
      if (score.first == 0 || score <= best_score) continue;
      best = HeaderChoice{&reading, cells, row};
      best_score = score;
    }
  }
  return best;
}

// The first row of the usual width, with the delimiter that fits most rows.
HeaderChoice LikeliestHeader(const std::vector<HeadReading>& readings) {
  const auto width = [](const HeadReading& reading) { return reading.rows.back().cells.size(); };
  const HeadReading& best =
      *std::ranges::max_element(readings, {}, [&](const HeadReading& reading) {
        return (width(reading) - 1) * CountRowsOfWidth(reading, width(reading));
      });
  // A file of one column has no delimiter, though its bags may have a separator.
  const HeadReading& first = readings.front();
  if (2 * CountRowsOfWidth(best, width(best)) <= best.rows.size() &&
      CountRowsOfWidth(first, 1) == first.rows.size()) {
    return {&first, first.rows.front().cells, 0};
  }
  const auto top = std::ranges::find_if(
      best.rows, [&](const SampledRow& row) { return row.cells.size() >= width(best); });
  return {&best, top->cells, top - best.rows.begin()};
}

TextColumns ColumnsOfChoice(HeaderChoice choice) {
  AllowForRowNames(choice);
  CellTexts& names = choice.names;
  HeadReading data = *choice.reading;
  if (choice.header_row) {
    data.rows.erase(data.rows.begin(), data.rows.begin() + *choice.header_row + 1);
    while (names.back().empty() && names.size() > 1) names.pop_back();
  }
  const size_t fitting = CountRowsOfWidth(data, names.size());
  return {std::move(names), data.delimiter, choice.header_row.has_value(), fitting,
          data.rows.size() - fitting};
}

}  // namespace

absl::StatusOr<TextColumns> ListTextColumns(const DataSpec& spec, const std::string& path,
                                            std::string_view head, bool head_ends_file) {
  size_t offset = 0;
  SHOAL_ASSIGN_OR_RETURN(const std::vector<HeadReading> readings,
                         ReadHead(spec, path, head, head_ends_file, offset));
  if (readings.front().rows.empty()) return TextColumns{};
  const DataSpec only_labels = {.labels = spec.labels};
  if (std::optional<HeaderChoice> header =
          FindWidestRowWith(readings, WantedColumns(only_labels))) {
    return ColumnsOfChoice(*std::move(header));
  }

  const HeaderChoice likeliest = LikeliestHeader(readings);
  const SampledRow& top = likeliest.reading->rows[*likeliest.header_row];
  const bool has_numbers =
      std::ranges::any_of(top.cells, [](const auto& cell) { return IsDigits(cell); });
  const auto is_label = [&](const Partition& partition) {
    return WantedColumns(only_labels).CountIn({&partition.column, 1}) > 0;
  };
  const bool names_fit = std::ranges::any_of(
      spec.columns, [&](const std::string& name) { return HasColumn(name, top.cells); });
  if (std::ranges::any_of(PartitionsOf(path), is_label) &&
      (spec.columns.empty() ? !has_numbers : names_fit)) {
    return ColumnsOfChoice(likeliest);
  }
  CellTexts names = spec.columns;
  if (names.empty() && has_numbers) names = CriteoNames(readings, false);
  if (names.empty()) {
    const char* hint = has_numbers             ? " (a file without a header needs --columns)"
                       : top.cells.size() == 1 ? " (a file without a header needs --columns, and "
                                                 "an unusual delimiter may need --delimiter)"
                                               : "";
    return BadInput(path, ", line ", top.line, ": ",
                    LocateColumn(spec.labels[0].column, top.cells).status().message(), hint);
  }
  absl::StatusOr<HeaderChoice> choice = FitNames(readings, std::move(names));
  if (!choice.ok()) return WithContext(choice.status(), path);
  return ColumnsOfChoice(*std::move(choice));
}

}  // namespace shoal
