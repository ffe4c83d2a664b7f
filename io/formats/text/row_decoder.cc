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
    : spec_(spec), samples_(samples), rules_(spec), row_(spec.list_separator) {
  for (size_t i = 0; i < spec.numeric.size(); i += std::max(1, spec.numeric[i].width)) {
    const NumericColumn& column = spec.numeric[i];
    numbers_.push_back(
        {.input = i,
         .plain = column.width == 0 && spec.missing.empty() && column.missing.empty(),
         .counts = TransformedCounts(column.transform).data(),
         .missing = TransformMissing(column.transform),
         .rules = ValueRules(spec, column.missing)});
    if (column.width > 0) numbers_.back().vector.emplace(spec, column);
  }
  features_.reserve(spec.features.size());
  for (const IdColumn& feature : spec.features) {
    const bool plain = feature.mapping == IdMapping::kHash && feature.weights_column.empty() &&
                       feature.separator.empty() && spec.missing.empty() && feature.missing.empty();
    features_.push_back({plain, RowModulus(feature.rows), BagDecoder(spec, feature)});
  }
}

absl::Status RowDecoder::Append(std::string_view row, int64_t line, const TextLayout& layout) {
  column_ = nullptr;
  absl::Status status = Split(row, layout);
  if (status.ok()) status = AppendCells(layout);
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

absl::Status RowDecoder::Split(std::string_view row, const TextLayout& layout) {
  if (syntax_.delimiter != layout.delimiter || syntax_.quoted != layout.quoted ||
      syntax_.escaped != layout.escaped) {
    syntax_ = layout.syntax();
  }
  const ColumnPlaces& places = layout.places;
  if (!places.kept.empty()) AppendKept(row, layout);
  absl::Status status = row_.Split(row, syntax_);
  if (status.ok() && row_.cells().size() != layout.columns) status = CheckWidth(layout);
  if (status.ok()) {
    if (!places.constants.empty()) row_.Extend(places.first_constant, places.constants);
    return status;
  }
  const auto follows_backslash = [&](std::string_view text) {
    return row.find(Cat("\\", text)) != std::string_view::npos;
  };
  if (layout.escaped || !(follows_backslash("\"") || follows_backslash(layout.delimiter))) {
    return status;
  }
  return BadInput(status.message(), "; ", kEscapeAdvice);
}

absl::Status RowDecoder::AppendCells(const TextLayout& layout) {
  SHOAL_RETURN_IF_ERROR(AppendLabelAndWeight(layout));
  SHOAL_RETURN_IF_ERROR(AppendNumeric(layout));
  return AppendBags(layout);
}

// A bad row keeps those of its cells that can be made out.
void RowDecoder::AppendKept(std::string_view row, const TextLayout& layout) {
  written_.Split(row, syntax_).IgnoreError();
  written_.Extend(layout.places.first_constant, layout.places.constants);
  for (const int place : layout.places.kept) samples_.kept.emplace_back(written_.cells()[place]);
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
  const size_t before = samples_.numeric.size();
  samples_.numeric.resize(before + spec_.numeric.size());
  float* out = samples_.numeric.data() + before;
  const std::string_view* cells = row_.cells().data();
  const int* places = layout.places.numeric.data();
  for (const Number& number : numbers_) {
    const std::string_view cell = cells[places[number.input]];
    if (const int count = ParseSmallCount(cell); count != kNotSmall && number.plain) {
      out[number.input] = *(cell.empty() ? &number.missing : number.counts + count);
    } else {
      SHOAL_RETURN_IF_ERROR(DecodeNumber(number, layout, out + number.input));
    }
  }
  return absl::OkStatus();
}

absl::Status RowDecoder::DecodeNumber(const Number& number, const TextLayout& layout, float* out) {
  const NumericColumn& column = spec_.numeric[number.input];
  const DecimalMark mark = layout.decimal_mark;
  const std::string_view cell = row_.cells()[layout.places.numeric[number.input]];
  column_ = &column.column;
  if (!number.vector) {
    SHOAL_ASSIGN_OR_RETURN(*out, number.rules.Feature(cell, mark, column.transform));
    return absl::OkStatus();
  }
  const std::span<float> elements(out, column.width);
  number.vector->Split(cell, mark, values_);
  const int indices = layout.places.sparse_indices[number.input];
  if (indices == kNoColumn) return number.vector->Decode(values_, mark, elements);
  SplitVector(row_.cells()[indices], spec_.list_separator, indices_);
  return number.vector->DecodeSparse(values_, indices_, mark, elements);
}

absl::Status RowDecoder::AppendBags(const TextLayout& layout) {
  const std::string_view* cells = row_.cells().data();
  const int bare_cells = row_.bare() ? layout.places.first_constant : 0;
  const size_t count = features_.size();
  for (size_t i = 0; i < count; ++i) {
    FeatureBags& bags = samples_.features[i];
    if (const int place = layout.places.ids[i]; place < bare_cells && features_[i].plain) {
      const std::string_view cell = cells[place];
      const int32_t length = cell.empty() ? 0 : 1;
      if (length == 1) bags.ids.push_back(features_[i].modulus.Of(HashText(cell)));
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
  BagDecoder& decoder = features_[index].bags;
  FeatureBags& bags = samples_.features[index];
  const DecimalMark mark = layout.decimal_mark;
  column_ = &feature.column;
  SHOAL_ASSIGN_OR_RETURN(const auto ids, decoder.Split(row_.cells()[layout.places.ids[index]]));
  SHOAL_RETURN_IF_ERROR(decoder.AppendIds(ids, mark, bags));

  const int place = layout.places.id_weights[index];
  if (place == kNoColumn) return absl::OkStatus();
  column_ = &feature.weights_column;
  SHOAL_ASSIGN_OR_RETURN(const auto weights, decoder.Split(row_.cells()[place]));
  return decoder.AppendWeights(weights, mark, bags);
}

}  // namespace shoal
