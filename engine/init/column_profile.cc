#include "engine/init/column_profile.h"

#include <algorithm>
#include <bit>
#include <functional>
#include <utility>

#include "absl/strings/numbers.h"
#include "engine/init/cell_syntax.h"
#include "io/characters.h"
#include "io/formats/cells/vector_decoder.h"
#include "io/formats/id_hash.h"

namespace shoal {
namespace {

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

void AddNumber(ColumnProfile& column, std::string_view cell, double value, bool positive) {
  ++column.numbers;
  column.integers += value == std::floor(value) ? 1 : 0;
  column.padded += cell.size() > 1 && cell.front() == '0' && IsDigits(cell) ? 1 : 0;
  column.ascents += value > column.latest ? 1 : 0;
  column.latest = value;
  column.least = std::min(column.least, value);
  column.most = std::max(column.most, value);

  // A reservoir, whose draws depend on the position alone.
  if (column.number_sample.size() < column.sample_size) {
    column.number_sample.push_back({value, positive});
  } else if (const uint64_t place =
                 XXH3_64bits(&column.numbers, sizeof(column.numbers)) % column.numbers;
             place < column.sample_size) {
    column.number_sample[place] = {value, positive};
  }
}

void AddText(ColumnProfile& column, std::string_view cell) {
  constexpr size_t kLongestOddText = 100;
  column.times += IsDateOrTime(cell) ? 1 : 0;
  column.decorated += IsDecoratedNumber(cell) ? 1 : 0;
  column.words += 1 + std::ranges::count(cell, ' ');
  if (column.odd_texts.size() <= ColumnProfile::kMostOddTexts) {
    column.odd_texts.emplace(cell.substr(0, kLongestOddText));
  }
}

IdColumn GuessFeature(std::span<const std::string> cells, int vector_width) {
  IdColumn feature = {.rows = ValueSample::kHashes};
  if (vector_width == 0) GuessBagKeys(cells, feature);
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
absl::Status AddItems(ColumnProfile& column, std::string_view cell, double number, bool positive,
                      DecimalMark mark) {
  CellReader& reader = *column.reader;
  reader.bag.Truncate(0);
  SHOAL_ASSIGN_OR_RETURN(const BagDecoder::Items items, reader.decoder.Split(cell));
  SHOAL_RETURN_IF_ERROR(reader.decoder.AppendIds(items, mark, reader.bag));
  const bool is_list = std::isnan(number) && (items.size() != 1 || items.front() != cell);
  column.lists += is_list ? 1 : 0;
  for (const std::string_view item : items) {
    column.exponents += item.find("e+") != std::string_view::npos && MayBeNumber(item) ? 1 : 0;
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
  for (const int64_t hash : reader.bag.ids) column.values.Add(hash, number, positive);
  return absl::OkStatus();
}

}  // namespace

CellReader::CellReader(std::span<const std::string> first_cells)
    : width(GuessVectorWidth(first_cells)),
      feature(GuessFeature(first_cells, width)),
      decoder(spec, feature) {}

void ColumnProfile::Add(std::string_view cell, bool positive, DecimalMark mark) {
  constexpr size_t kMostFirstCells = 1024;
  has_null_marker |= cell == kNullMarker;
  if (IsMissingNumber(cell) || cell == "[]" || cell == kNullMarker) {
    absent.Add(positive);
    return;
  }
  if (reader == nullptr) {
    first_bytes += first_cells.emplace_back(cell).size();
    first_labels.push_back(positive);
    if (first_cells.size() >= std::min(kMostFirstCells, sample_size) ||
        first_bytes > 32 * sample_size) {
      Settle(mark);
    }
    return;
  }
  present.Add(positive);
  if (reader->width > 0) return AddVector(*this, cell);
  double number = NAN;
  if (reader->feature.separator.empty() && MayBeNumber(cell)) {
    number = ParseNumber(cell, mark).value_or(NAN);
  }
  if (std::isnan(number)) {
    AddText(*this, cell);
  } else {
    AddNumber(*this, cell, number, positive);
  }

  if (const absl::Status status = AddItems(*this, cell, number, positive, mark); !status.ok()) {
    if (bag_failure.empty()) bag_failure = std::string(status.message());
    return;
  }
  if (std::has_single_bit(static_cast<uint64_t>(present.count))) {
    ids_at_doublings.push_back(values.distinct());
  }
}

void ColumnProfile::Settle(DecimalMark mark) {
  if (reader != nullptr) return;
  const std::vector<std::string> cells = std::exchange(first_cells, {});
  reader = std::make_unique<CellReader>(cells);
  for (size_t i = 0; i < cells.size(); ++i) Add(cells[i], first_labels[i], mark);
}

// Vocabularies grow as a power of the text's length, and the last doublings give the exponent.
int64_t ColumnProfile::ExpectedIds(double growth) const {
  const int64_t seen = std::min(values.distinct(), items);
  if (growth <= 1 || ids_at_doublings.size() < 2) return seen;
  const size_t earlier = ids_at_doublings.size() - 2;
  const double exponent =
      std::log2(static_cast<double>(seen) / std::max<double>(1, ids_at_doublings[earlier])) /
      (std::log2(present.count) - static_cast<double>(earlier));
  return std::llround(seen * std::pow(growth, std::clamp(exponent, 0.0, 1.0)));
}

}  // namespace shoal
