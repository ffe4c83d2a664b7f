#include "engine/init/scan/column_profile.h"

#include <algorithm>
#include <functional>
#include <utility>

#include "absl/strings/numbers.h"
#include "engine/init/scan/cell_syntax.h"
#include "io/characters.h"
#include "io/formats/cells/vector_decoder.h"
#include "kernels/runtime/random.h"

namespace shoal {
namespace {

bool IsNullMarker(std::string_view cell) {
  // Hive, PostgreSQL and MySQL write the first. The others are a spreadsheet's failed formulas.
  constexpr std::string_view kMarkers[] = {"\\N",     "#DIV/0!", "#N/A",   "#VALUE!",
                                           "#REF!",   "#NAME?",  "#NUM!",  "#NULL!",
                                           "#SPILL!", "#CALC!",  "#ERROR!"};
  return (cell.starts_with('#') || cell.starts_with('\\')) &&
         std::ranges::count(kMarkers, cell) > 0;
}

// In a shape, 9 is one digit or two.
bool StartsWithShape(std::string_view text, std::string_view shape) {
  size_t at = 0;
  for (const char c : shape) {
    if (at == text.size() || (c == '9' ? !IsDigit(text[at]) : text[at] != c)) return false;
    ++at;
    if (c == '9' && at < text.size() && IsDigit(text[at])) ++at;
  }
  return at == text.size() || text[at] == ' ' || text[at] == 'T';
}

bool IsDateOrTime(std::string_view text) {
  constexpr std::string_view kShapes[] = {"99-9-9", "99/9/9", "9/9/99", "9/9/9",
                                          "9.9.99", "9-9-99", "9:9:9"};
  return IsDigit(text.front()) && std::ranges::any_of(kShapes, [&](std::string_view shape) {
           return StartsWithShape(text, shape);
         });
}

bool IsDecoratedNumber(std::string_view text) {
  return text.find_first_not_of("0123456789+-.,' %$€£¥\u00a0") == std::string_view::npos &&
         std::ranges::any_of(text, IsDigit) &&
         std::ranges::count(text, '.') != 3;  // No IP address.
}

// Spares most ids the cost of an error message.
bool MayBeNumber(std::string_view text) {
  if (text.size() <= 5 && std::string_view("tTfF").find(text.front()) != std::string_view::npos) {
    return true;
  }
  return std::ranges::all_of(text, [](char c) {
    return IsDigit(c) || c == '.' || c == ',' || c == '-' || c == '+' || c == 'e' || c == 'E';
  });
}

bool IsFraction(std::string_view item) {
  const size_t point = item.find('.');
  return point != std::string_view::npos && !item.ends_with(".0") && MayBeNumber(item) &&
         item.find("e+") == std::string_view::npos && item.rfind('.') == point;
}

// Spreadsheets drop digits from 12 on, and pandas from 17. R writes 1e+05 where that is exact.
bool IsRounded(std::string_view item) {
  const size_t plus = item.find('+');
  return plus != std::string_view::npos && plus > 0 && MayBeNumber(item) &&
         std::abs(ParseNumber(item, DecimalMark::kPoint).value_or(0)) >= 1e11;
}

void AddNumber(ColumnProfile& column, std::string_view cell, double value, RowLabels labels) {
  ++column.numbers;
  // Every large float is whole, but no integer of 64 bits is as large as this.
  column.integers +=
      value == std::floor(value) && (std::abs(value) < 2e19 || IsDigits(cell)) ? 1 : 0;
  column.padded += cell.size() > 1 && cell.front() == '0' && IsDigits(cell) ? 1 : 0;
  column.ascents += value > column.latest ? 1 : 0;
  column.latest = value;
  column.least = std::min(column.least, value);
  column.most = std::max(column.most, value);
  column.histogram.Add(value, labels);

  // A reservoir, whose draws depend on the position alone.
  if (column.number_sample.size() < column.sample_size) {
    column.number_sample.push_back(value);
  } else if (const uint64_t place = Mix(column.numbers) % column.numbers;
             place < column.sample_size) {
    column.number_sample[place] = value;
  }
}

void AddText(ColumnProfile& column, std::string_view cell) {
  column.times += IsDateOrTime(cell) ? 1 : 0;
  column.decorated += IsDecoratedNumber(cell) ? 1 : 0;
  column.words += 1 + std::ranges::count(cell, ' ');
  const std::string_view start = cell.substr(0, ColumnProfile::kLongestOddText);
  if (column.odd_texts.size() <= ColumnProfile::kMostOddTexts &&
      !column.odd_texts.contains(start)) {
    column.odd_texts.emplace(start);
  }
}

int WidthInForm(std::span<const std::string> cells, CellForm form) {
  if (form != CellForm::kAny && form != CellForm::kNumbers) return 0;
  return GuessVectorWidth(cells, form == CellForm::kNumbers);
}

IdColumn FeatureInForm(std::span<const std::string> cells, CellForm form, int vector_width) {
  IdColumn feature = {.rows = ValueSample::kHashes};
  if (form == CellForm::kSpacedIds) feature.separator = " ";
  if (form == CellForm::kIds || (form == CellForm::kAny && vector_width == 0)) {
    GuessBagKeys(cells, feature);
  }
  return feature;
}

// Such as: '3:0.5|8:1' is '3' (weight 0.5), '8' (weight 1).
std::string ShowSplit(std::string_view cell, BagDecoder::Items items, const CellReader& reader) {
  constexpr size_t kMostShown = 4;
  std::vector<std::string> ids;
  for (const std::string_view item : items) {
    if (reader.decoder.rules().IsMissingToken(item, DecimalMark::kPoint)) continue;
    const WeightedItem parts = SplitInlineWeight(item);
    ids.push_back(reader.feature.has_inline_weights()
                      ? Cat(Excerpt(parts.id), " (weight ", parts.weight, ")")
                      : Excerpt(item));
  }
  return Cat(Excerpt(cell), " is read as ",
             ListFirst(ids, kMostShown, std::identity(), /*counts_rest=*/true));
}

void AddVector(ColumnProfile& column, std::string_view cell) {
  std::vector<std::string_view> items;
  SplitVector(cell, column.reader->spec.list_separator, items);
  column.other_widths += std::ssize(items) != column.reader->width && !items.empty() ? 1 : 0;
  column.longest_list = std::max(column.longest_list, std::ssize(items));
}

// `number` is the cell's, or NaN.
absl::Status AddItems(ColumnProfile& column, std::string_view cell, double number, RowLabels labels,
                      DecimalMark mark) {
  CellReader& reader = *column.reader;
  reader.bag.Truncate(0);
  SHOAL_ASSIGN_OR_RETURN(const BagDecoder::Items items, reader.decoder.Split(cell));
  SHOAL_RETURN_IF_ERROR(reader.decoder.AppendIds(items, mark, reader.bag));
  const bool is_list = std::isnan(number) && (items.size() != 1 || items.front() != cell);
  column.lists += is_list ? 1 : 0;
  for (const std::string_view item : items) {
    column.rounded_items += IsRounded(item) ? 1 : 0;
    column.fractional_items += IsFraction(item) ? 1 : 0;
    int64_t whole = 0;
    if (is_list && absl::SimpleAtoi(ToAbsl(item.substr(item.starts_with('-') ? 1 : 0)), &whole)) {
      column.largest_item = std::max(column.largest_item, whole);
    }
  }
  const int64_t length = std::ssize(reader.bag.ids);
  if (length > column.longest_list && column.longest_list < 2) {
    column.example = ShowSplit(cell, items, reader);
  }
  column.longest_list = std::max(column.longest_list, length);
  column.items += length;
  for (const int64_t hash : reader.bag.ids) column.values.Add(hash, labels);
  const int64_t first_id = length > 0 ? reader.bag.ids.front() : -1;
  column.changes += std::exchange(column.latest_id, first_id) != first_id ? 1 : 0;
  return absl::OkStatus();
}

}  // namespace

CellReader::CellReader(std::span<const std::string> first_cells, CellForm form)
    : width(WidthInForm(first_cells, form)),
      feature(FeatureInForm(first_cells, form, width)),
      decoder(spec, feature) {}

void ColumnProfile::Add(std::string_view cell, RowLabels labels, DecimalMark mark) {
  constexpr size_t kMostFirstCells = 1024;
  const bool is_marker = IsNullMarker(cell);
  if (is_marker && !null_markers.contains(cell)) null_markers.emplace(cell);
  if (is_marker || IsMissingNumber(cell) || cell == "[]") return absent.Add(labels);
  if (reader == nullptr) {
    first_bytes += first_cells.emplace_back(cell).size();
    first_labels.insert(first_labels.end(), labels.begin(), labels.end());
    if (first_cells.size() >= std::min(kMostFirstCells, sample_size) ||
        first_bytes > 32 * sample_size) {
      Settle(mark);
    }
    return;
  }
  present.Add(labels);
  if (reader->width > 0) return AddVector(*this, cell);
  double number = NAN;
  if (reader->feature.separator.empty() && MayBeNumber(cell)) {
    number = ParseNumber(cell, mark).value_or(NAN);
  }
  if (std::isnan(number)) {
    AddText(*this, cell);
  } else {
    AddNumber(*this, cell, number, labels);
  }

  if (const absl::Status status = AddItems(*this, cell, number, labels, mark); !status.ok()) {
    if (bag_failure.empty()) bag_failure = std::string(status.message());
    return;
  }
  id_growth.Note(present.count, values.distinct());
}

void ColumnProfile::Settle(DecimalMark mark) {
  if (reader != nullptr) return;
  const std::vector<std::string> cells = std::exchange(first_cells, {});
  const std::vector<LabelValue> labels = std::exchange(first_labels, {});
  reader = std::make_unique<CellReader>(cells, form);
  for (size_t i = 0; i < cells.size(); ++i) {
    const size_t count = labels.size() / cells.size();
    Add(cells[i], std::span(labels).subspan(i * count, count), mark);
  }
}

int64_t ColumnProfile::ExpectedIds(double growth) const {
  const int64_t seen = std::min(values.distinct(), items);
  if (growth <= 1 || seen == 0) return seen;
  const double expected = id_growth.Extrapolate(present.count, seen, values.is_exact(), growth);
  return std::llround(std::min(expected, static_cast<double>(items) * growth));
}

bool ColumnProfile::KnowsAllOddTexts() const {
  const auto is_whole = [](const std::string& text) {
    return text.size() < kLongestOddText && IsUtf8(text);
  };
  return odd_texts.size() <= kMostOddTexts && std::ranges::all_of(odd_texts, is_whole);
}

}  // namespace shoal
