#include <cmath>
#include <utility>

#include "io/characters.h"
#include "io/formats/blocks/column_decoders.h"
#include "io/formats/cells/cell_splitter.h"

namespace shoal {
namespace {

class HoldoutDecoder : public ColumnDecoder {
 public:
  HoldoutDecoder(const DataSpec& spec, OwnedSource source, bool is_constant)
      : reader_(spec),
        rule_(spec.sifted_by),
        source_(std::move(source)),
        is_constant_(is_constant) {}

  absl::Status Decode(int64_t first, int64_t rows, SampleBlock& block,
                      std::vector<BadCell>& bad) override {
    SHOAL_ASSIGN_OR_RETURN(const TypedColumn* column, ReadColumn(*source_, rows, rule_.column));
    const TypedValues& values = column->values;
    if (!column->coded || converted_.size() != values.size()) {
      converted_.resize(values.size());
      for (size_t i = 0; i < values.size(); ++i) {
        converted_[i] = KeyOf(values, i).value_or(kKeyOfBadRow);
      }
    }
    block.holdout.is_constant = is_constant_;
    std::vector<HoldoutKey>& keys = block.holdout.keys;
    keys.resize(first + rows);
    size_t value = 0;
    for (int64_t row = 0; row < rows; value += column->counts[row++]) {
      const int32_t count = column->counts[row];
      keys[first + row] = count == 0   ? kKeyOfEmptyCell
                          : count == 1 ? converted_[column->Lookup(value)]
                                       : kKeyOfBadRow;
      if (keys[first + row] != kKeyOfBadRow) continue;
      bad.push_back({first + row, &rule_.column,
                     count == 1 ? KeyOf(values, column->Lookup(value)).status()
                                : BadInput("the cell is a list of ", count,
                                           " values, and data.holdout goes by one")});
    }
    return absl::OkStatus();
  }

 private:
  absl::StatusOr<HoldoutKey> KeyOf(const TypedValues& values, size_t i) {
    TypedValues::Digits digits;
    std::string_view text = values.Spell(i, digits);
    if (rule_.from.empty() && values.is_real() &&
        std::abs(values.reals[i]) >= LargestExactId(values.kind)) {
      return BadInput("the group ", text, " is stored as a float, which may have rounded it; ",
                      "store the column as integers or text");
    }
    if (values.kind == ValueKind::kText && IsUtf8(text)) {
      cleaner_.Adopt({&text, 1});
      text = cleaner_.cells().front();
    }
    return reader_.KeyOf(text, DecimalMark::kPoint);
  }

  const HoldoutKeyReader reader_;
  const HoldoutRule& rule_;
  const OwnedSource source_;
  const bool is_constant_;
  CellSplitter cleaner_;
  std::vector<HoldoutKey> converted_;  // One key for each of the column's values.
};

}  // namespace

std::unique_ptr<ColumnDecoder> NewHoldoutDecoder(const DataSpec& spec, OwnedSource source,
                                                 bool is_constant) {
  return std::make_unique<HoldoutDecoder>(spec, std::move(source), is_constant);
}

}  // namespace shoal
