// Turns the text of a vector column's cell into the model's inputs.
#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "io/formats/cells/value_rules.h"

namespace shoal {

inline constexpr int kMaxVectorWidth = 4096;

// Drops one pair of brackets, and splits at the first of `list_separator`, ';', ',' and spaces
// that the cell has. An empty cell has no items.
void SplitVector(std::string_view cell, std::string_view list_separator,
                 std::vector<std::string_view>& items);

class VectorDecoder {
 public:
  using Items = std::span<const std::string_view>;

  // Both outlive it.
  VectorDecoder(const DataSpec& spec, const NumericColumn& column)
      : spec_(spec), column_(column), rules_(spec, column.missing) {}

  // A missing cell has no items.
  void Split(std::string_view cell, DecimalMark mark, std::vector<std::string_view>& items) const;

  // `out` has the column's width. Without values, the whole vector is missing.
  absl::Status Decode(Items values, DecimalMark mark, std::span<float> out) const;
  // Elements that no index names are 0. Without indices, the values are the first elements.
  absl::Status DecodeSparse(Items values, Items indices, DecimalMark mark,
                            std::span<float> out) const;

 private:
  const DataSpec& spec_;
  const NumericColumn& column_;
  const ValueRules rules_;
};

}  // namespace shoal
