#include <algorithm>
#include <limits>
#include <utility>

#include "io/formats/blocks/column_decoders.h"
#include "io/formats/cells/cell_splitter.h"
#include "io/formats/numeric_transform.h"

namespace shoal {
namespace {

// Not NaN, which is a missing value.
constexpr float kBadNumber = std::numeric_limits<float>::infinity();

class NumberDecoder : public ColumnDecoder {
 public:
  NumberDecoder(const DataSpec& spec, NumberUse use, size_t index, OwnedSource source)
      : rules_(use == NumberUse::kFeature ? ValueRules(spec, spec.numeric[index].missing)
                                          : ValueRules(spec)),
        use_(use),
        index_(index),
        input_(use == NumberUse::kFeature ? &spec.numeric[index] : nullptr),
        label_(use == NumberUse::kLabel ? &spec.labels[index] : nullptr),
        name_(use == NumberUse::kFeature ? spec.numeric[index].column
              : use == NumberUse::kLabel ? label_->column
                                         : spec.weight),
        transform_(use == NumberUse::kFeature ? spec.numeric[index].transform
                                              : NumericTransform::kNone),
        has_rules_(use == NumberUse::kFeature
                       ? rules_.has_missing_tokens()
                       : use == NumberUse::kLabel && rules_.HasRulesFor(*label_)),
        source_(std::move(source)),
        of_null_(Parse("").value_or(kBadNumber)) {}

  absl::Status Decode(int64_t first, int64_t rows, SampleBlock& block,
                      std::vector<BadCell>& bad) override {
    SHOAL_ASSIGN_OR_RETURN(const TypedColumn* column, ReadColumn(*source_, rows, name_));
    if (!column->coded || converted_.size() != column->values.size()) Convert(column->values);

    std::vector<float>& out = use_ == NumberUse::kFeature ? block.numeric[index_]
                              : use_ == NumberUse::kLabel ? block.labels[index_]
                                                          : block.weights;
    out.resize(first + rows);
    if (!column->is_list && TakeSingleValues(*column, std::span(out).subspan(first))) {
      return absl::OkStatus();
    }
    size_t value = 0;
    for (int64_t row = 0; row < rows; value += column->counts[row++]) {
      const int32_t count = column->counts[row];
      const float number = count == 1   ? converted_[column->Lookup(value)]
                           : count == 0 ? of_null_
                                        : kBadNumber;
      out[first + row] = number;
      if (number == kBadNumber)
        bad.push_back({first + row, &name_, Explain(*column, value, count)});
    }
    return absl::OkStatus();
  }

 private:
  // Does not branch on nulls, which cannot be foreseen. Returns whether all values are good.
  bool TakeSingleValues(const TypedColumn& column, std::span<float> out) {
    const auto look_up = [values = converted_.data()](int32_t code) { return values[code]; };
    // Then no row is null, as long as the source has read no further.
    if (column.coded && column.codes.size() == out.size() && column.counts.size() == out.size()) {
      std::ranges::transform(column.codes, out.begin(), look_up);
    } else {
      choices_.assign(1, of_null_);
      if (column.coded) {
        choices_.resize(1 + column.codes.size());
        std::ranges::transform(column.codes, choices_.begin() + 1, look_up);
      } else {
        choices_.insert(choices_.end(), converted_.begin(), converted_.end());
      }
      int32_t seen = 0;
      for (size_t row = 0; row < out.size(); ++row) {
        seen += column.counts[row];
        out[row] = choices_[seen & -column.counts[row]];
      }
    }
    int32_t bad = 0;
    const float* taken = out.data();
    const size_t count = out.size();
#pragma omp simd reduction(+ : bad)
    for (size_t i = 0; i < count; ++i) bad += taken[i] == kBadNumber ? 1 : 0;
    return bad == 0;
  }

  void Convert(const TypedValues& values) {
    converted_.resize(values.size());
    const auto counts = TransformedCounts(transform_);
    const bool is_share = label_ != nullptr && !label_->is_number;
    const double most = is_share ? 1 : std::numeric_limits<float>::max();
    const double least = is_share || use_ == NumberUse::kSampleWeight ? 0 : -most;
    const bool is_quick = !has_rules_ && values.kind != ValueKind::kText;
    for (size_t i = 0; i < converted_.size(); ++i) {
      const double x = !is_quick          ? kBadNumber
                       : values.is_real() ? values.reals[i]
                       : values.kind == ValueKind::kUnsigned
                           ? static_cast<double>(static_cast<uint64_t>(values.integers[i]))
                           : static_cast<double>(values.integers[i]);
      if (!(x >= least && x <= most)) {
        converted_[i] = ParseValue(values, i).value_or(kBadNumber);
      } else if (transform_ == NumericTransform::kNone) {
        converted_[i] = static_cast<float>(x);
      } else if (x > 0 && x < kSmallCounts && x == static_cast<int>(x)) {
        converted_[i] = counts[static_cast<int>(x)];
      } else {
        converted_[i] = static_cast<float>(ApplyTransform(transform_, x));
      }
    }
  }

  absl::StatusOr<float> Parse(std::string_view text) const {
    constexpr DecimalMark kMark = DecimalMark::kPoint;
    if (use_ == NumberUse::kFeature) return rules_.Feature(text, kMark, *input_);
    return label_ != nullptr ? rules_.Label(text, kMark, *label_) : ParseSampleWeight(text, kMark);
  }

  absl::StatusOr<float> ParseValue(const TypedValues& values, size_t i) {
    TypedValues::Digits digits;
    const std::string_view text = values.SpellNumber(i, digits);
    cleaner_.Adopt({&text, 1});
    return Parse(cleaner_.cells().front());
  }

  absl::Status Explain(const TypedColumn& column, size_t value, int32_t count) {
    if (count > 1)
      return BadInput("the cell is a list of ", count, " values, and needs a number",
                      use_ == NumberUse::kFeature ? "; a vector needs its `width`" : "");
    return (count == 0 ? Parse("") : ParseValue(column.values, column.Lookup(value))).status();
  }

  const ValueRules rules_;
  const NumberUse use_;
  const size_t index_;
  const NumericColumn* const input_;  // Each of these two is null for the other uses.
  const LabelColumn* const label_;
  const std::string& name_;
  const NumericTransform transform_;
  const bool has_rules_;
  const OwnedSource source_;
  const float of_null_;
  CellSplitter cleaner_;
  std::vector<float> converted_;  // One number for each of the column's values.
  // The number for a null, and then one for each row that is not null.
  std::vector<float> choices_;
};

}  // namespace

std::unique_ptr<ColumnDecoder> NewNumberDecoder(const DataSpec& spec, NumberUse use, size_t index,
                                                OwnedSource source) {
  return std::make_unique<NumberDecoder>(spec, use, index, std::move(source));
}

}  // namespace shoal
