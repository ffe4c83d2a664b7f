#pragma once

#include <algorithm>
#include <numeric>
#include <string>
#include <utility>
#include <vector>

#include "sharding/collectives/world.h"

namespace shoal {

// The first rank gets every rank's text, in their order. The others get as many empty ones.
inline std::vector<std::string> GatherOnFirstRank(const World& world, std::string mine) {
  if (world.size() == 1) return {std::move(mine)};
  std::vector<int64_t> sent(world.size());
  sent[0] = std::ssize(mine);
  std::vector<int64_t> received = world.AllGatherOne(sent[0]);
  if (world.rank() != 0) std::ranges::fill(received, 0);
  std::string all(std::reduce(received.begin(), received.end()), '\0');
  world.AllToAll({mine.data(), sent}, {all.data(), received});
  std::vector<std::string> texts;
  size_t start = 0;
  for (const int64_t size : received) {
    texts.push_back(all.substr(std::exchange(start, start + size), size));
  }
  return texts;
}

}  // namespace shoal
