// Gathers texts from all ranks.
#pragma once

#include <algorithm>
#include <numeric>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "kernels/dense/tensor_ops.h"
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

struct RankText {
  int rank = 0;  // The lowest that has it.
  std::string text;
};

// The ranks' texts that are not empty, each once, in rank order. Ranks mostly agree, so this is
// mostly one broadcast or none.
inline std::vector<RankText> DistinctTexts(const World& world, const std::string& mine) {
  const std::vector<uint64_t> hashes = world.AllGatherOne(HashName(mine));
  std::set<uint64_t> seen = {HashName("")};
  std::vector<RankText> texts;
  for (int rank = 0; rank < world.size(); ++rank) {
    if (!seen.insert(hashes[rank]).second) continue;
    texts.push_back({rank, mine});
    world.Broadcast(texts.back().text, rank);
  }
  return texts;
}

}  // namespace shoal
