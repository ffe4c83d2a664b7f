#include "engine/init/columns/histories.h"

#include <algorithm>

#include "engine/graph/graph.h"

namespace shoal {
namespace {

// Small codes of two unrelated columns are often the same numbers.
constexpr int64_t kLeastSharedIds = 20;
constexpr double kLeastOverlap = 0.4;
// Past this, attention would take most of a step's time.
constexpr int64_t kLongestHistory = 50;

// How alike two columns' frequencies of ids are: the sum over the ids of the smaller of their two
// shares, from 0 to 1. Numbered users and items have ids in common, but not their frequencies.
double OverlapOfIds(const ValueSample& one, const ValueSample& other) {
  const int64_t limit = std::min(one.limit(), other.limit());
  const auto count_all = [limit](const ValueSample& sample) {
    int64_t count = 0;
    for (const auto& [hash, tallies] : sample.by_hash()) count += hash <= limit ? tallies.count : 0;
    return static_cast<double>(count);
  };
  const double of_one = count_all(one);
  const double of_other = count_all(other);
  int64_t shared = 0;
  double overlap = 0;
  for (const auto& [hash, tallies] : one.by_hash()) {
    const auto found = other.by_hash().find(hash);
    if (found == other.by_hash().end()) continue;
    ++shared;
    overlap += std::min(static_cast<double>(tallies.count) / of_one,
                        static_cast<double>(found->second.count) / of_other);
  }
  return shared < kLeastSharedIds ? 0 : overlap;
}

// In a block's `in`, two names stand for more than a column.
bool CanBeNamedByBlock(const ColumnUse& use) {
  return use.ids > 0 && use.name != "numeric" && use.name != kAllFeatures;
}

}  // namespace

std::vector<History> FindHistories(std::span<const ColumnUse> uses,
                                   std::span<const ColumnProfile> profiles,
                                   const std::string& group) {
  std::vector<History> histories;
  for (size_t bag = 0; bag < uses.size(); ++bag) {
    const ColumnUse& list = uses[bag];
    if (list.kind != ColumnKind::kBag || list.inline_weights || !CanBeNamedByBlock(list) ||
        profiles[bag].longest_list < 2) {
      continue;
    }
    const ColumnUse* query = nullptr;
    double best = kLeastOverlap;
    for (size_t i = 0; i < uses.size(); ++i) {
      const ColumnUse& use = uses[i];
      if (use.kind == ColumnKind::kBag || !CanBeNamedByBlock(use) || use.name == group) continue;
      const double overlap = OverlapOfIds(profiles[bag].values, profiles[i].values);
      if (overlap <= best) continue;
      best = overlap;
      query = &use;
    }
    if (query == nullptr) continue;
    histories.push_back(
        {list.name, query->name, std::min(profiles[bag].longest_list, kLongestHistory)});
  }
  return histories;
}

}  // namespace shoal
