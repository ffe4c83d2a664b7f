#include "sharding/collectives/rank_names.h"

#include <algorithm>
#include <vector>

#include "absl/strings/str_join.h"
#include "kernels/runtime/status.h"

namespace shoal {
namespace {

std::string Shortlist(std::vector<std::string> items) {
  constexpr size_t kMostItems = 4;
  if (items.size() > kMostItems) items.resize(kMostItems + 1), items.back() = "...";
  return absl::StrJoin(items, ", ");
}

}  // namespace

std::string NameRanks(std::span<const int> ranks, std::span<const std::string> hosts) {
  std::vector<std::string> runs;
  for (size_t first = 0, last = 0; first < ranks.size(); first = ++last) {
    while (last + 1 < ranks.size() && ranks[last + 1] == ranks[last] + 1) ++last;
    runs.push_back(first == last ? Cat(ranks[first]) : Cat(ranks[first], "-", ranks[last]));
  }
  std::vector<std::string> names;
  for (const int rank : ranks) {
    if (std::ranges::count(names, hosts[rank]) == 0) names.push_back(hosts[rank]);
  }
  return Cat(ranks.size() == 1 ? "rank " : "ranks ", Shortlist(runs), " on ", Shortlist(names));
}

}  // namespace shoal
