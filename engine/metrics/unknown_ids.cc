#include "engine/metrics/unknown_ids.h"

#include <algorithm>

namespace shoal {

std::vector<std::string> DoubtsAboutIds(const Config& config, const World& world,
                                        std::span<const ScoredIds> own) {
  if (std::ranges::none_of(config.tables, &TableSpec::keyed)) return {};
  const size_t features = config.own_features();
  const std::vector<ScoredIds> all = world.AllGather(own.first(features));
  std::vector<std::string> doubts;
  for (size_t feature = 0; feature < features; ++feature) {
    ScoredIds sum;
    for (size_t i = feature; i < all.size(); i += features) {
      sum.ids += all[i].ids;
      sum.unknown += all[i].unknown;
    }
    if (2 * sum.unknown <= sum.ids) continue;
    const TableSpec& table = config.tables[config.features[feature].table];
    doubts.push_back(Cat("most ids of column '", config.data.spec.features[feature].column,
                         "' are unknown to table '", table.name, "' and read as zeros (",
                         sum.unknown, " of ", sum.ids,
                         "); they are spelt otherwise than in training, are new, were rarer than "
                         "min_count, have expired, or were evicted"));
  }
  return doubts;
}

}  // namespace shoal
