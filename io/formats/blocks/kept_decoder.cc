#include <utility>

#include "absl/strings/str_replace.h"
#include "io/formats/blocks/column_decoders.h"

namespace shoal {
namespace {

// A list is written as JSON has it, which a text file's bag may also be.
std::string SpellCell(const TypedColumn& column, size_t first, int32_t count) {
  std::string cell;
  for (int32_t i = 0; i < count; ++i) {
    TypedValues::Digits digits;
    const std::string_view text = column.values.SpellNumber(column.Lookup(first + i), digits);
    if (i > 0) cell += ", ";
    const ValueKind kind = column.values.kind;
    if (column.is_list && !column.values.intervals &&
        (kind == ValueKind::kText || kind == ValueKind::kBoolean)) {
      cell += Cat("\"", absl::StrReplaceAll(ToAbsl(text), {{"\\", "\\\\"}, {"\"", "\\\""}}), "\"");
    } else {
      cell += column.is_list && text.empty() ? "NaN" : text;
    }
  }
  return column.is_list ? Cat("[", cell, "]") : cell;
}

class KeptDecoder : public ColumnDecoder {
 public:
  KeptDecoder(const DataSpec& spec, size_t index, OwnedSource source)
      : index_(index), name_(spec.kept[index]), source_(std::move(source)) {}

  absl::Status Decode(int64_t first, int64_t rows, SampleBlock& block,
                      std::vector<BadCell>& /*bad*/) override {
    SHOAL_ASSIGN_OR_RETURN(const TypedColumn* column, ReadColumn(*source_, rows, name_));
    std::vector<std::string>& out = block.kept[index_];
    out.resize(first);
    size_t value = 0;
    for (int64_t row = 0; row < rows; value += column->counts[row++]) {
      out.push_back(SpellCell(*column, value, column->counts[row]));
    }
    return absl::OkStatus();
  }

 private:
  const size_t index_;
  const std::string& name_;
  const OwnedSource source_;
};

}  // namespace

std::unique_ptr<ColumnDecoder> NewKeptDecoder(const DataSpec& spec, size_t index,
                                              OwnedSource source) {
  return std::make_unique<KeptDecoder>(spec, index, std::move(source));
}

}  // namespace shoal
