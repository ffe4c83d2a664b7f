// Turns the text of one bag, and of its weights, into rows of a table.
#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "io/formats/cells/bag_splitter.h"
#include "io/formats/cells/value_rules.h"
#include "io/formats/samples.h"

namespace shoal {

struct WeightedItem {
  std::string_view id;
  std::string_view weight;  // Empty if the item has none.
};

// Splits id:weight at its last colon.
WeightedItem SplitInlineWeight(std::string_view item);

class BagDecoder {
 public:
  using Items = std::span<const std::string_view>;

  // Both outlive it.
  BagDecoder(const DataSpec& spec, const IdColumn& feature);

  const ValueRules& rules() const { return rules_; }

  // Valid until the next Split.
  absl::StatusOr<Items> Split(std::string_view cell);

  // Adds one bag, with its inline weights, or on a failure nothing. Empty items and missing tokens
  // are dropped.
  absl::Status AppendIds(Items items, DecimalMark mark, FeatureBags& bags);
  // Adds the weights of the last bag: one for each of its items, dropped or not.
  absl::Status AppendWeights(Items items, DecimalMark mark, FeatureBags& bags) const;

 private:
  bool IsMissing(std::string_view item, DecimalMark mark) const {
    return item.empty() || (rules_.has_missing_tokens() && rules_.IsMissingToken(item, mark));
  }
  absl::Status AppendWeightedItem(std::string_view item, DecimalMark mark, FeatureBags& bags) const;

  const IdColumn& feature_;
  const bool inline_weights_;
  const ValueRules rules_;
  BagSplitter splitter_;
  std::string_view token_;
  std::vector<size_t> dropped_;  // Places among the last bag's items.
};

}  // namespace shoal
