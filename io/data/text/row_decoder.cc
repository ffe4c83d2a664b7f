#include "io/data/text/row_decoder.h"

#include <algorithm>
#include <array>

#include "io/data/id_hash.h"
#include "io/data/numeric_transform.h"
#include "io/data/text/characters.h"
#include "kernels/runtime/batch.h"

namespace shoal {
namespace {

// Most numeric cells of click logs are small counts, and a logarithm costs more than parsing one.
constexpr size_t kSmallCountDigits = 4;
constexpr int kSmallCounts = 10'000;
constexpr int kNotSmall = -1;
using TransformTable = std::array<float, kSmallCounts>;

template <NumericTransform kTransform>
const TransformTable& TableOf() {
  static const TransformTable table = [] {
    TransformTable values;
    for (int i = 0; i < kSmallCounts; ++i) {
      values[i] = static_cast<float>(ApplyTransform(kTransform, i));
    }
    return values;
  }();
  return table;
}

float TransformSmallCount(NumericTransform transform, int count) {
  switch (transform) {
    case NumericTransform::kSignedLog1p:
    case NumericTransform::kLogClamped:  // The same, as a count is not negative.
      return TableOf<NumericTransform::kSignedLog1p>()[count];
    case NumericTransform::kLogPlus3:
      return TableOf<NumericTransform::kLogPlus3>()[count];
    case NumericTransform::kIsMissing:
      return 0;
    case NumericTransform::kNone:
      break;
  }
  return static_cast<float>(count);
}

// An empty cell is missing, and so 0.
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
    : spec_(spec), samples_(samples), row_(spec.list_separator), bag_(spec.list_separator) {}

absl::Status RowDecoder::Append(std::string_view row, int64_t line, const TextLayout& layout) {
  column_ = nullptr;
  const absl::Status status = [&] {
    SHOAL_RETURN_IF_ERROR(row_.Split(row, layout.delimiter));
    SHOAL_RETURN_IF_ERROR(CheckWidth(layout));
    if (!layout.places.kept.empty()) SHOAL_RETURN_IF_ERROR(AppendKept(row, layout));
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

absl::Status RowDecoder::AppendKept(std::string_view row, const TextLayout& layout) {
  SHOAL_RETURN_IF_ERROR(written_.Split(row, layout.delimiter));
  for (const int place : layout.places.kept) samples_.kept.emplace_back(written_.cells()[place]);
  return absl::OkStatus();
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
    if (cell == "1") {
      label = 1;
    } else if (cell != "0") {
      SHOAL_ASSIGN_OR_RETURN(label, ParseLabel(cell, layout.decimal_mark));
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
  const int* place = layout.places.numeric.data();
  for (const NumericColumn& numeric : spec_.numeric) {
    const std::string_view cell = row_.cells()[*place++];
    float value = 0;
    if (const int count = ParseSmallCount(cell); count != kNotSmall) {
      value = TransformSmallCount(numeric.transform, count);
    } else {
      column_ = &numeric.column;
      SHOAL_ASSIGN_OR_RETURN(value, ParseFeature(cell, layout.decimal_mark, numeric.transform));
    }
    samples_.numeric.push_back(value);
  }
  return absl::OkStatus();
}

absl::Status RowDecoder::AppendBags(const TextLayout& layout) {
  const std::span<const std::string_view> cells = row_.cells();
  const size_t features = spec_.features.size();
  for (size_t i = 0; i < features; ++i) {
    const IdColumn& feature = spec_.features[i];
    FeatureBags& bags = samples_.features[i];
    const std::string_view cell = cells[layout.places.ids[i]];
    if (row_.bare() && feature.mapping == IdMapping::kHash) {
      const int32_t length = cell.empty() ? 0 : 1;
      if (length == 1) bags.ids.push_back(HashedRow(cell, feature.rows));
      bags.lengths.push_back(length);
    } else {
      SHOAL_RETURN_IF_ERROR(AppendIds(cell, layout.decimal_mark, feature, bags));
    }
    ids_ += bags.lengths.back();
    if (const int place = layout.places.id_weights[i]; place != kNoColumn) {
      SHOAL_RETURN_IF_ERROR(AppendIdWeights(cells[place], layout.decimal_mark, feature, bags));
    }
  }
  if (ids_ <= kMaxIdsPerBatch) return absl::OkStatus();
  column_ = nullptr;
  return BadInput("a rank takes at most ", kMaxIdsPerBatch, " ids in a batch; lower train.batch");
}

absl::Status RowDecoder::AppendIds(std::string_view cell, DecimalMark mark, const IdColumn& feature,
                                   FeatureBags& bags) {
  column_ = &feature.column;
  SHOAL_RETURN_IF_ERROR(bag_.Split(cell));
  for (const std::string_view item : bag_.items()) {
    SHOAL_ASSIGN_OR_RETURN(const int64_t id, ParseId(item, mark, feature));
    bags.ids.push_back(id);
  }
  bags.lengths.push_back(static_cast<int32_t>(bag_.items().size()));
  return absl::OkStatus();
}

absl::Status RowDecoder::AppendIdWeights(std::string_view cell, DecimalMark mark,
                                         const IdColumn& feature, FeatureBags& bags) {
  column_ = &feature.weights_column;
  SHOAL_RETURN_IF_ERROR(bag_.Split(cell));
  if (std::ssize(bag_.items()) != bags.lengths.back()) {
    return BadInput("the number of weights, ", bag_.items().size(), ", is not that of the ids in '",
                    feature.column, "', ", bags.lengths.back());
  }
  for (const std::string_view item : bag_.items()) {
    SHOAL_ASSIGN_OR_RETURN(const float weight, ParseIdWeight(item, mark));
    bags.weights.push_back(weight);
  }
  return absl::OkStatus();
}

}  // namespace shoal
