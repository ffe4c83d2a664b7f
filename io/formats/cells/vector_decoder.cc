#include "io/formats/cells/vector_decoder.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "io/characters.h"
#include "io/formats/cells/bag_splitter.h"
#include "io/formats/numeric_transform.h"

namespace shoal {

void SplitVector(std::string_view cell, std::string_view list_separator,
                 std::vector<std::string_view>& items) {
  items.clear();
  const std::string_view inside = WithoutBrackets(cell);
  const auto add_all = [&](const auto& pieces) {
    for (absl::string_view piece : pieces) {
      piece = absl::StripAsciiWhitespace(piece);
      items.emplace_back(piece.data(), piece.size());
    }
  };
  for (const std::string_view separator : {list_separator, {";"}, {","}}) {
    if (TrimSpaces(separator).empty() || inside.find(separator) == inside.npos) continue;
    return add_all(absl::StrSplit(ToAbsl(inside), ToAbsl(separator)));
  }
  add_all(absl::StrSplit(ToAbsl(inside), absl::ByAnyChar(" \t\n"), absl::SkipEmpty()));
}

void VectorDecoder::Split(std::string_view cell, DecimalMark mark,
                          std::vector<std::string_view>& items) const {
  if (IsMissingNumber(cell) || rules_.IsMissingToken(cell, mark)) return items.clear();
  SplitVector(cell, spec_.list_separator, items);
}

absl::Status VectorDecoder::Decode(Items values, DecimalMark mark, std::span<float> out) const {
  if (values.empty() || values.size() == out.size()) return DecodeSparse(values, {}, mark, out);
  return BadInput("the vector has ", values.size(), values.size() == 1 ? " value" : " values",
                  ", but its `width` is ", out.size());
}

absl::Status VectorDecoder::DecodeSparse(Items values, Items indices, DecimalMark mark,
                                         std::span<float> out) const {
  if (!indices.empty() && indices.size() != values.size()) {
    return BadInput("the vector has ", values.size(), " values for ", indices.size(), " indices");
  }
  std::ranges::fill(out, values.empty() ? MissingValueOf(column_)
                                        : static_cast<float>(ApplyTransform(column_.transform, 0)));
  for (size_t i = 0; i < values.size(); ++i) {
    size_t element = i;
    if ((!indices.empty() && !absl::SimpleAtoi(ToAbsl(indices[i]), &element)) ||
        element >= out.size()) {
      return BadInput("the vector has a value at index ",
                      indices.empty() ? Cat(i) : Excerpt(indices[i]), ", but its `width` is ",
                      out.size());
    }
    SHOAL_ASSIGN_OR_RETURN(out[element], rules_.Feature(values[i], mark, column_));
  }
  return absl::OkStatus();
}

}  // namespace shoal
