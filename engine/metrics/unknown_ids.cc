#include "engine/metrics/unknown_ids.h"

#include <algorithm>

namespace shoal {
namespace {

std::vector<ScoredIds> IdsOfAllRanks(const Config& config, const World& world,
                                     std::span<const ScoredIds> own) {
  if (std::ranges::none_of(config.tables, &TableSpec::keyed)) return {};
  std::vector<ScoredIds> sums(config.own_features());
  const std::vector<ScoredIds> all = world.AllGather(own.first(sums.size()));
  for (size_t i = 0; i < all.size(); ++i) {
    sums[i % sums.size()].ids += all[i].ids;
    sums[i % sums.size()].unknown += all[i].unknown;
  }
  return sums;
}

double KnownShare(const ScoredIds& scored) {
  if (scored.ids == 0) return 1;
  return static_cast<double>(scored.ids - scored.unknown) / static_cast<double>(scored.ids);
}

}  // namespace

std::vector<double> SharesOfKnownIds(const Config& config, const World& world,
                                     std::span<const ScoredIds> own) {
  const std::vector<ScoredIds> sums = IdsOfAllRanks(config, world, own);
  std::vector<double> shares(sums.size());
  std::ranges::transform(sums, shares.begin(), KnownShare);
  return shares;
}

std::vector<std::string> DoubtsAboutIds(const Config& config, const World& world,
                                        std::span<const ScoredIds> own,
                                        std::span<const double> usual) {
  const std::vector<ScoredIds> sums = IdsOfAllRanks(config, world, own);
  std::vector<std::string> doubts;
  for (size_t feature = 0; feature < sums.size(); ++feature) {
    const ScoredIds& sum = sums[feature];
    const double known = KnownShare(sum);
    if (known > 0 && 2 * known >= (feature < usual.size() ? usual[feature] : 1)) continue;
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
