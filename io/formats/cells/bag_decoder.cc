#include "io/formats/cells/bag_decoder.h"

#include <algorithm>

#include "io/characters.h"

namespace shoal {

WeightedItem SplitInlineWeight(std::string_view item) {
  const size_t colon = item.rfind(':');
  if (colon == std::string_view::npos) return {item};
  return {TrimSpaces(item.substr(0, colon)), TrimSpaces(item.substr(colon + 1))};
}

BagDecoder::BagDecoder(const DataSpec& spec, const IdColumn& feature)
    : feature_(feature),
      inline_weights_(feature.has_inline_weights()),
      rules_(spec, feature.missing),
      splitter_(feature.separator.empty() ? spec.list_separator : feature.separator,
                /*own=*/!feature.separator.empty()) {}

absl::StatusOr<BagDecoder::Items> BagDecoder::Split(std::string_view cell) {
  // It may have the separator in it, as N/A may.
  if (rules_.has_missing_tokens() && rules_.IsMissingToken(cell, DecimalMark::kPoint)) {
    token_ = cell;
    return Items(&token_, 1);
  }
  SHOAL_RETURN_IF_ERROR(splitter_.Split(cell));
  return splitter_.items();
}

absl::Status BagDecoder::AppendIds(Items items, DecimalMark mark, FeatureBags& bags) {
  const size_t before = bags.ids.size();
  dropped_.clear();
  const absl::Status status = [&] {
    for (size_t i = 0; i < items.size(); ++i) {
      if (IsMissing(items[i], mark)) {
        dropped_.push_back(i);
      } else if (inline_weights_) {
        SHOAL_RETURN_IF_ERROR(AppendWeightedItem(items[i], mark, bags));
      } else {
        SHOAL_ASSIGN_OR_RETURN(const int64_t id, ParseId(items[i], mark, feature_));
        bags.ids.push_back(id);
      }
    }
    return absl::OkStatus();
  }();
  bags.lengths.push_back(static_cast<int32_t>(bags.ids.size() - before));
  if (!status.ok()) bags.Truncate(bags.lengths.size() - 1);
  return status;
}

absl::Status BagDecoder::AppendWeightedItem(std::string_view item, DecimalMark mark,
                                            FeatureBags& bags) const {
  const WeightedItem parts = SplitInlineWeight(item);
  if (parts.id.empty() || parts.weight.empty()) {
    return BadInput(Excerpt(item), " is not id:weight, which `weights: inline` asks for");
  }
  if (IsMissing(parts.id, mark)) return absl::OkStatus();
  SHOAL_ASSIGN_OR_RETURN(const int64_t id, ParseId(parts.id, mark, feature_));
  SHOAL_ASSIGN_OR_RETURN(const float weight, ParseFloat(parts.weight, mark));
  bags.ids.push_back(id);
  bags.weights.push_back(weight);
  return absl::OkStatus();
}

absl::Status BagDecoder::AppendWeights(Items items, DecimalMark mark, FeatureBags& bags) const {
  // A missing cell and its weight may be spelt differently.
  if (bags.lengths.back() == 0 &&
      (items.empty() || (items.size() == 1 && rules_.IsMissingToken(items.front(), mark)))) {
    return absl::OkStatus();
  }
  const size_t ids = bags.lengths.back() + dropped_.size();
  if (items.size() != ids) {
    return BadInput("the number of weights, ", items.size(), ", is not that of the ids in '",
                    feature_.column, "', ", ids);
  }
  for (size_t i = 0; i < items.size(); ++i) {
    if (std::ranges::binary_search(dropped_, i)) continue;
    SHOAL_ASSIGN_OR_RETURN(const float weight, ParseFloat(items[i], mark));
    bags.weights.push_back(weight);
  }
  return absl::OkStatus();
}

}  // namespace shoal
