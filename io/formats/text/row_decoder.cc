#include "io/formats/text/row_decoder.h"

#include <algorithm>

#include "io/characters.h"
#include "io/formats/id_hash.h"
#include "io/formats/numeric_transform.h"

namespace shoal {
namespace {

constexpr size_t kSmallCountDigits = 4;
constexpr int kNotSmall = -1;

int ParseSmallCount(std::string_view cell) {
  if (cell.size() > kSmallCountDigits) return kNotSmall;
  int count = 0;
  for (const char c : cell) {
    if (!IsDigit(c)) return kNotSmall;
    count = 10 * count + (c - '0');
  }
  return count;
}

}  // namespace

RowDecoder::RowDecoder(const DataSpec& spec, Samples& samples)
    : spec_(spec), samples_(samples), rules_(spec), row_(spec.list_separator), bags_(spec, rules_) {
  for (const NumericColumn& numeric : spec.numeric) {
    shortcuts_.push_back(
        {TransformedCounts(numeric.transform).data(), TransformMissing(numeric.transform)});
  }
  for (const IdColumn& feature : spec.features) moduli_.emplace_back(feature.rows);
}

absl::Status RowDecoder::Append(std::string_view row, int64_t line, const TextLayout& layout) {
  column_ = nullptr;
  const absl::Status status = [&] {
    if (!layout.places.kept.empty()) AppendKept(row, layout);
    SHOAL_RETURN_IF_ERROR(row_.Split(row, layout.syntax()));
    SHOAL_RETURN_IF_ERROR(CheckWidth(layout));
    return AppendCells(layout);
  }();
  if (status.ok()) return status;
  const std::string column = column_ == nullptr ? "" : Cat(", column '", *column_, "'");
  return WithContext(status, Cat(layout.path, ", line ", line, column));
}

absl::Status RowDecoder::Append(std::span<const std::string_view> values,
                                const TextLayout& layout) {
  column_ = nullptr;
  row_.Adopt(values);
  const absl::Status status = AppendCells(layout);
  if (status.ok() || column_ == nullptr) return status;
  return WithContext(status, Cat("column '", *column_, "'"));
}

absl::Status RowDecoder::AppendCells(const TextLayout& layout) {
  SHOAL_RETURN_IF_ERROR(AppendLabelAndWeight(layout));
  SHOAL_RETURN_IF_ERROR(AppendNumeric(layout));
  return AppendBags(layout);
}

// A bad row keeps those of its cells that can be made out.
void RowDecoder::AppendKept(std::string_view row, const TextLayout& layout) {
  written_.Split(row, layout.syntax()).IgnoreError();
  const std::span<const std::string_view> cells = written_.cells();
  for (const int place : layout.places.kept) {
    samples_.kept.emplace_back(place < std::ssize(cells) ? cells[place] : "");
  }
}

absl::Status RowDecoder::CheckWidth(const TextLayout& layout) const {
  const std::span<const std::string_view> cells = row_.cells();
  const bool too_few = cells.size() < layout.min_cells;
  const bool too_many = cells.size() > layout.max_cells ||
                        !std::ranges::all_of(cells.subspan(std::min(cells.size(), layout.columns)),
                                             &std::string_view::empty);
  if (!too_few && !too_many) return absl::OkStatus();
  return BadInput("the line has ", cells.size(), cells.size() == 1 ? " cell" : " cells",
                  ", but the file has ", layout.columns, " columns",
                  too_many ? "; a cell that holds the delimiter needs quotes" : "");
}

absl::Status RowDecoder::AppendLabelAndWeight(const TextLayout& layout) {
  float label = 0;
  if (layout.places.label != kNoColumn) {
    column_ = &spec_.label;
    const std::string_view cell = row_.cells()[layout.places.label];
    if (!rules_.has_label_rule() && (cell == "0" || cell == "1")) {
      label = cell == "1" ? 1 : 0;
    } else {
      SHOAL_ASSIGN_OR_RETURN(label, rules_.Label(cell, layout.decimal_mark));
    }
  }
  float weight = 1;
  if (layout.places.weight != kNoColumn) {
    column_ = &spec_.weight;
    const std::string_view cell = row_.cells()[layout.places.weight];
    SHOAL_ASSIGN_OR_RETURN(weight, ParseSampleWeight(cell, layout.decimal_mark));
  }
  samples_.labels.push_back(label);
  samples_.weights.push_back(weight);
  return absl::OkStatus();
}

absl::Status RowDecoder::AppendNumeric(const TextLayout& layout) {
  const bool as_written = !rules_.has_missing_tokens();
  for (size_t i = 0; i < shortcuts_.size(); ++i) {
    const std::string_view cell = row_.cells()[layout.places.numeric[i]];
    float value = 0;
    if (const int count = ParseSmallCount(cell); count != kNotSmall && as_written) {
      const Shortcut& shortcut = shortcuts_[i];
      value = *(cell.empty() ? &shortcut.missing : shortcut.counts + count);
    } else {
      const NumericColumn& numeric = spec_.numeric[i];
      column_ = &numeric.column;
      SHOAL_ASSIGN_OR_RETURN(value, rules_.Feature(cell, layout.decimal_mark, numeric.transform));
    }
    samples_.numeric.push_back(value);
  }
  return absl::OkStatus();
}

absl::Status RowDecoder::AppendBags(const TextLayout& layout) {
  const std::span<const std::string_view> cells = row_.cells();
  const size_t features = spec_.features.size();
  const bool bare = row_.bare() && !rules_.has_missing_tokens();
  for (size_t i = 0; i < features; ++i) {
    FeatureBags& bags = samples_.features[i];
    if (bare && spec_.features[i].mapping == IdMapping::kHash &&
        layout.places.id_weights[i] == kNoColumn) {
      const std::string_view cell = cells[layout.places.ids[i]];
      const int32_t length = cell.empty() ? 0 : 1;
      if (length == 1) bags.ids.push_back(moduli_[i].Of(HashText(cell)));
      bags.lengths.push_back(length);
    } else {
      SHOAL_RETURN_IF_ERROR(AppendBag(i, layout));
    }
    ids_ += bags.lengths.back();
  }
  if (!is_full()) return absl::OkStatus();
  column_ = nullptr;
  return TooManyIds();
}

absl::Status RowDecoder::AppendBag(size_t index, const TextLayout& layout) {
  const IdColumn& feature = spec_.features[index];
  FeatureBags& bags = samples_.features[index];
  const DecimalMark mark = layout.decimal_mark;
  column_ = &feature.column;
  SHOAL_ASSIGN_OR_RETURN(const auto ids, bags_.Split(row_.cells()[layout.places.ids[index]]));
  SHOAL_RETURN_IF_ERROR(bags_.AppendIds(ids, mark, feature, bags));

  const int place = layout.places.id_weights[index];
  if (place == kNoColumn) return absl::OkStatus();
  column_ = &feature.weights_column;
  SHOAL_ASSIGN_OR_RETURN(const auto weights, bags_.Split(row_.cells()[place]));
  return bags_.AppendWeights(weights, mark, feature, bags);
}

}  // namespace shoal
