#include <cmath>
#include <limits>
#include <utility>

#include "io/characters.h"
#include "io/formats/blocks/column_decoders.h"
#include "io/formats/cells/vector_decoder.h"
#include "io/formats/numeric_transform.h"

namespace shoal {
namespace {

// One row's values of a column.
struct ListCell {
  const TypedColumn* column = nullptr;
  size_t first = 0;
  int32_t count = 0;
};

class TypedVectorDecoder : public ColumnDecoder {
 public:
  TypedVectorDecoder(const DataSpec& spec, size_t index, OwnedSource values, OwnedSource indices)
      : index_(index),
        input_(spec.numeric[index]),
        is_plain_(indices == nullptr && spec.missing.empty() && input_.missing.empty()),
        decoder_(spec, input_),
        value_source_(std::move(values)),
        index_source_(std::move(indices)),
        elements_(input_.width) {}

  absl::Status Decode(int64_t first, int64_t rows, SampleBlock& block,
                      std::vector<BadCell>& bad) override {
    ListCell values;
    ListCell indices;
    SHOAL_ASSIGN_OR_RETURN(values.column, ReadColumn(*value_source_, rows, input_.column));
    if (index_source_ != nullptr) {
      SHOAL_ASSIGN_OR_RETURN(indices.column, ReadColumn(*index_source_, rows, input_.column));
    }
    const std::span out = std::span(block.numeric).subspan(index_, elements_.size());
    for (std::vector<float>& input : out) input.resize(first + rows);
    for (int64_t row = 0; row < rows; ++row) {
      for (ListCell* cell : {&values, &indices}) {
        if (cell->column == nullptr) continue;
        cell->first += std::exchange(cell->count, cell->column->counts[row]);
      }
      if (!TakeFloats(values)) {
        absl::Status status = DecodeAsText(values, indices);
        if (!status.ok()) bad.push_back({first + row, &input_.column, std::move(status)});
      }
      for (size_t i = 0; i < out.size(); ++i) out[i][first + row] = elements_[i];
    }
    return absl::OkStatus();
  }

 private:
  // Returns false unless the cell is a whole vector of ordinary floats.
  bool TakeFloats(const ListCell& cell) {
    const TypedColumn& column = *cell.column;
    if (!is_plain_ || !column.values.is_real() || cell.count != input_.width) return false;
    for (size_t i = 0; i < elements_.size(); ++i) {
      const double x = column.values.reals[column.Lookup(cell.first + i)];
      if (!(std::abs(x) <= std::numeric_limits<float>::max())) return false;
      elements_[i] = static_cast<float>(ApplyTransform(input_.transform, x));
    }
    return true;
  }

  absl::Status DecodeAsText(const ListCell& values, const ListCell& indices) {
    constexpr DecimalMark kMark = DecimalMark::kPoint;
    digits_.resize(values.count + indices.count);
    Spell(values, digits_.data(), value_texts_);
    if (indices.column == nullptr) return decoder_.Decode(value_texts_, kMark, elements_);
    Spell(indices, digits_.data() + values.count, index_texts_);
    return decoder_.DecodeSparse(value_texts_, index_texts_, kMark, elements_);
  }

  // A list's values are whole items, while a single value may spell out several.
  void Spell(const ListCell& cell, TypedValues::Digits* digits,
             std::vector<std::string_view>& texts) const {
    const TypedColumn& column = *cell.column;
    texts.clear();
    for (int32_t i = 0; i < cell.count; ++i) {
      texts.push_back(
          TrimSpaces(column.values.SpellNumber(column.Lookup(cell.first + i), digits[i])));
    }
    if (!column.is_list && !texts.empty())
      decoder_.Split(texts.front(), DecimalMark::kPoint, texts);
  }

  const size_t index_;
  const NumericColumn& input_;
  const bool is_plain_;
  const VectorDecoder decoder_;
  const OwnedSource value_source_;
  const OwnedSource index_source_;
  std::vector<float> elements_;  // The elements of one row.
  std::vector<TypedValues::Digits> digits_;
  std::vector<std::string_view> value_texts_;
  std::vector<std::string_view> index_texts_;
};

}  // namespace

std::unique_ptr<ColumnDecoder> NewVectorDecoder(const DataSpec& spec, size_t index,
                                                OwnedSource values, OwnedSource indices) {
  return std::make_unique<TypedVectorDecoder>(spec, index, std::move(values), std::move(indices));
}

}  // namespace shoal
