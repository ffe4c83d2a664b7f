#include <cmath>
#include <utility>

#include "io/characters.h"
#include "io/formats/blocks/column_decoders.h"
#include "io/formats/cells/cell_splitter.h"
#include "kernels/runtime/batch.h"

namespace shoal {
namespace {

// A cell that is no group fails the file and not its row, since the rows that count must be the
// same with and without a group.
class GroupDecoder : public ColumnDecoder {
 public:
  GroupDecoder(const DataSpec& spec, OwnedSource source)
      : rules_(spec), name_(spec.group), source_(std::move(source)) {}

  absl::Status Decode(int64_t first, int64_t rows, SampleBlock& block,
                      std::vector<BadCell>& /*bad*/) override {
    SHOAL_ASSIGN_OR_RETURN(const TypedColumn* column, ReadColumn(*source_, rows, name_));
    if (!column->coded || converted_.size() != column->values.size()) {
      SHOAL_RETURN_IF_ERROR(Convert(column->values));
    }
    block.groups.resize(first + rows);
    size_t value = 0;
    for (int64_t row = 0; row < rows; value += column->counts[row++]) {
      const int32_t count = column->counts[row];
      if (count > 1) {
        return BadInput("column '", name_, "': a cell is a list of ", count,
                        " values, and a group is one value");
      }
      block.groups[first + row] = count == 0 ? kNoGroup : converted_[column->Lookup(value)];
    }
    return absl::OkStatus();
  }

 private:
  absl::Status Convert(const TypedValues& values) {
    converted_.resize(values.size());
    for (size_t i = 0; i < converted_.size(); ++i) {
      TypedValues::Digits digits;
      std::string_view text = values.Spell(i, digits);
      if (values.is_real() && std::abs(values.reals[i]) >= LargestExactId(values.kind)) {
        return BadInput("column '", name_, "': the group ", text, " is stored as a float, which ",
                        "may have rounded it; store the column as integers or text");
      }
      if (values.kind == ValueKind::kText && IsUtf8(text)) {
        cleaner_.Adopt({&text, 1});
        text = cleaner_.cells().front();
      }
      converted_[i] = rules_.Group(text, DecimalMark::kPoint);
    }
    return absl::OkStatus();
  }

  const ValueRules rules_;
  const std::string& name_;
  const OwnedSource source_;
  CellSplitter cleaner_;
  std::vector<uint64_t> converted_;  // One group for each of the column's values.
};

}  // namespace

std::unique_ptr<ColumnDecoder> NewGroupDecoder(const DataSpec& spec, OwnedSource source) {
  return std::make_unique<GroupDecoder>(spec, std::move(source));
}

}  // namespace shoal
