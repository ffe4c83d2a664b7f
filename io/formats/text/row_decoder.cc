#include "io/formats/text/row_decoder.h"

#include <algorithm>
#include <bit>
#include <cstring>

#include "io/characters.h"
#include "io/formats/id_hash.h"
#include "io/formats/numeric_transform.h"
#include "io/formats/spec_views.h"

namespace shoal {
namespace {

static_assert(std::endian::native == std::endian::little);

constexpr size_t kCountDigits = sizeof(uint64_t);
constexpr int64_t kNoCount = -1;

// Reads up to 8 digits, and an empty cell as 0. The lengths of counts cannot be foreseen, so this
// takes all bytes at once and does not branch on them. It may read any byte of `row`.
int64_t ParseCount(std::string_view cell, std::string_view row) {
  constexpr uint64_t kEachByte = 0x0101010101010101;
  if (cell.size() > kCountDigits) return kNoCount;
  uint64_t bytes = 0;
  const auto at =
      reinterpret_cast<uintptr_t>(cell.data()) - reinterpret_cast<uintptr_t>(row.data());
  if (row.size() >= kCountDigits && at <= row.size() - kCountDigits) {
    std::memcpy(&bytes, row.data() + at, kCountDigits);
  } else {
    std::ranges::copy(cell, reinterpret_cast<char*>(&bytes));
  }
  // The shift drops what follows the cell, and brings in leading zeros. It may be by all 64 bits.
  const size_t half_shift = 4 * (kCountDigits - cell.size());
  uint64_t digits = (bytes ^ '0' * kEachByte) << half_shift << half_shift;
  if (((digits | (digits + (0x7f - 9) * kEachByte)) & 0x80 * kEachByte) != 0) return kNoCount;
  digits = (digits * (10 << 8 | 1)) >> 8 & 0x00ff00ff00ff00ff;
  digits = (digits * (100 << 16 | 1)) >> 16 & 0x0000ffff0000ffff;
  return static_cast<int64_t>((digits * (uint64_t{10'000} << 32 | 1)) >> 32);
}

// Whether an id may end in a ".0" or ",0" that is no part of it.
bool MayHaveZeroFraction(std::string_view id) {
  return id.size() > 2 && (id[id.size() - 2] == '.' || id[id.size() - 2] == ',');
}

}  // namespace

RowDecoder::RowDecoder(const DataSpec& spec, Samples& samples)
    : spec_(spec), samples_(samples), rules_(spec), holdout_(spec), row_(spec.list_separator) {
  for (size_t i = 0; i < spec.numeric.size(); i += std::max(1, spec.numeric[i].width)) {
    const NumericColumn& column = spec.numeric[i];
    numbers_.push_back(
        {.input = i,
         .plain = column.width == 0 && spec.missing.empty() && column.missing.empty(),
         .counts = TransformedCounts(column.transform).data(),
         .missing = MissingValueOf(column),
         .rules = ValueRules(spec, column.missing)});
    if (column.width > 0) numbers_.back().vector.emplace(spec, column);
  }
  features_.reserve(spec.features.size());
  for (const IdColumn& feature : spec.features) {
    const bool plain = HashesIds(feature) && feature.weights_column.empty() &&
                       feature.separator.empty() && spec.missing.empty() && feature.missing.empty();
    if (feature.as_long_as) joined_.push_back(features_.size());
    features_.push_back({plain, RowModulus::For(feature), BagDecoder(spec, feature)});
  }
}

absl::Status RowDecoder::Append(std::string_view row, int64_t line, const TextLayout& layout) {
  column_ = nullptr;
  absl::Status status = layout.json ? SplitJson(row, layout) : Split(row, layout);
  if (status.ok()) status = AppendCells(layout.json ? "" : row, layout);
  if (status.ok()) return status;
  const std::string column = column_ == nullptr ? "" : Cat(", column '", *column_, "'");
  return WithContext(status, Cat(layout.path, ", line ", line, column));
}

absl::Status RowDecoder::Append(std::span<const std::string_view> values,
                                const TextLayout& layout) {
  column_ = nullptr;
  row_.Adopt(values);
  const absl::Status status = AppendCells("", layout);
  if (status.ok() || column_ == nullptr) return status;
  return WithContext(status, Cat("column '", *column_, "'"));
}

absl::Status RowDecoder::Split(std::string_view row, const TextLayout& layout) {
  const ColumnPlaces& places = layout.places;
  if (!places.kept.empty()) AppendKept(row, layout);
  absl::Status status = row_.Split(row, layout.syntax);
  if (status.ok() && row_.cells().size() != layout.columns) status = CheckWidth(layout);
  if (status.ok()) {
    if (!places.constants.empty()) row_.Extend(places.first_constant, places.constants);
    return status;
  }
  const auto follows_backslash = [&](std::string_view text) {
    return row.find(Cat("\\", text)) != std::string_view::npos;
  };
  if (layout.syntax.escaped ||
      !(follows_backslash("\"") || follows_backslash(layout.syntax.delimiter))) {
    return status;
  }
  return BadInput(status.message(), "; ", kEscapeAdvice);
}

absl::Status RowDecoder::SplitJson(std::string_view row, const TextLayout& layout) {
  const ColumnPlaces& places = layout.places;
  absl::Status status = json_.Split(row, *layout.json);
  for (const int place : places.kept) {
    samples_.kept.emplace_back(places.IsConstant(place)
                                   ? places.constants[place - places.first_constant]
                                   : json_.cells()[place]);
  }
  row_.Adopt(json_.cells());
  row_.Extend(places.first_constant, places.constants);
  return status;
}

absl::Status RowDecoder::AppendCells(std::string_view row, const TextLayout& layout) {
  SHOAL_RETURN_IF_ERROR(AppendLabels(layout));
  SHOAL_RETURN_IF_ERROR(AppendWeightAndGroup(layout));
  if (layout.places.holdout != kNoColumn) SHOAL_RETURN_IF_ERROR(CheckHoldoutKey(layout));
  SHOAL_RETURN_IF_ERROR(AppendNumeric(row, layout));
  SHOAL_RETURN_IF_ERROR(AppendBags(layout));
  return joined_.empty() ? absl::OkStatus() : CheckJoinedLengths();
}

absl::Status RowDecoder::CheckJoinedLengths() {
  for (const size_t index : joined_) {
    const IdColumn& feature = spec_.features[index];
    const int first = feature.as_long_as.value_or(0);
    const int32_t length = samples_.features[index].lengths.back();
    const int32_t first_length = samples_.features[first].lengths.back();
    if (length == first_length) continue;
    column_ = &feature.column;
    return UnequalLengths(feature, length, spec_.features[first], first_length);
  }
  return absl::OkStatus();
}

// A bad row keeps those of its cells that can be made out.
void RowDecoder::AppendKept(std::string_view row, const TextLayout& layout) {
  written_.Split(row, layout.syntax).IgnoreError();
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

absl::Status RowDecoder::AppendLabels(const TextLayout& layout) {
  const std::vector<int>& places = layout.places.labels;
  for (size_t task = 0; task < spec_.labels.size(); ++task) {
    const LabelColumn* column = &spec_.labels[task];
    const int place = places.empty() ? kNoColumn : places[task];
    float label = UnreadLabel(*column);
    if (place != kNoColumn) {
      const std::string_view cell = row_.cells()[place];
      if (!rules_.HasRulesFor(*column) && (cell == "0" || cell == "1")) {
        label = cell == "1" ? 1 : 0;
      } else {
        column_ = &column->column;
        SHOAL_ASSIGN_OR_RETURN(label, rules_.Label(cell, layout.decimal_mark, *column));
      }
    }
    samples_.labels.push_back(label);
  }
  return absl::OkStatus();
}

absl::Status RowDecoder::AppendWeightAndGroup(const TextLayout& layout) {
  float weight = 1;
  if (layout.places.weight != kNoColumn) {
    column_ = &spec_.weight;
    const std::string_view cell = row_.cells()[layout.places.weight];
    SHOAL_ASSIGN_OR_RETURN(weight, ParseSampleWeight(cell, layout.decimal_mark));
  }
  samples_.weights.push_back(weight);
  if (layout.places.group != kNoColumn) {
    samples_.groups.push_back(rules_.Group(row_.cells()[layout.places.group], layout.decimal_mark));
  }
  return absl::OkStatus();
}

absl::Status RowDecoder::CheckHoldoutKey(const TextLayout& layout) {
  column_ = &spec_.sifted_by.column;
  return holdout_.KeyOf(row_.cells()[layout.places.holdout], layout.decimal_mark).status();
}

absl::Status RowDecoder::AppendNumeric(std::string_view row, const TextLayout& layout) {
  const size_t before = samples_.numeric.size();
  samples_.numeric.resize(before + spec_.numeric.size());
  float* out = samples_.numeric.data() + before;
  const std::string_view* cells = row_.cells().data();
  const int* places = layout.places.numeric.data();
  for (const Number& number : numbers_) {
    const std::string_view cell = cells[places[number.input]];
    const int64_t count = number.plain ? ParseCount(cell, row) : kNoCount;
    if (count >= kSmallCounts) {
      out[number.input] = static_cast<float>(
          ApplyTransform(spec_.numeric[number.input].transform, static_cast<double>(count)));
    } else if (count != kNoCount) {
      const float* const choices[] = {number.counts + count, &number.missing};
      out[number.input] = *choices[cell.empty() ? 1 : 0];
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
    SHOAL_ASSIGN_OR_RETURN(*out, number.rules.Feature(cell, mark, column));
    return absl::OkStatus();
  }
  const std::span<float> elements(out, column.width);
  number.vector->Split(cell, mark, values_);
  const int indices = layout.places.sparse_indices[number.input];
  if (indices == kNoColumn) return number.vector->Decode(values_, mark, elements);
  SplitVector(row_.cells()[indices], spec_.list_separator, indices_);
  return number.vector->DecodeSparse(values_, indices_, mark, elements);
}

// Flattened, since the compiler would otherwise call the hash.
[[gnu::flatten]] absl::Status RowDecoder::AppendBags(const TextLayout& layout) {
  const std::string_view* cells = row_.cells().data();
  const int bare_cells = row_.bare() ? layout.places.first_constant : 0;
  const int* place = layout.places.ids.data();
  FeatureBags* bags = samples_.features.data();
  int64_t ids = 0;
  for (const Ids& feature : features_) {
    const std::string_view cell = cells[*place];
    if (*place < bare_cells && feature.plain && !MayHaveZeroFraction(cell)) {
      const int32_t length = cell.empty() ? 0 : 1;
      if (length == 1) {
        const int64_t id = feature.modulus.Of(HashText(cell));
        bags->ids.push_back(id);
      }
      bags->lengths.push_back(length);
      ids += length;
    } else {
      SHOAL_RETURN_IF_ERROR(AppendBag(&feature - features_.data(), layout));
      ids += bags->lengths.back();
    }
    ++place;
    ++bags;
  }
  ids_ += ids;
  if (!is_full()) return absl::OkStatus();
  column_ = nullptr;
  return TooManyIds();
}

[[gnu::noinline]] absl::Status RowDecoder::AppendBag(size_t index, const TextLayout& layout) {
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
