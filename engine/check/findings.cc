#include "engine/check/findings.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <climits>

#include "sharding/collectives/gather.h"
#include "sharding/collectives/rank_names.h"

namespace shoal {

Findings::Findings(const World& world) : world_(world) {
  std::array<char, HOST_NAME_MAX + 1> own = {};
  gethostname(own.data(), HOST_NAME_MAX);
  for (const auto& host : world.AllGatherOne(own)) hosts_.emplace_back(host.data());
}

bool Findings::Judge(const std::string& test, const std::string& fault) {
  const bool passed = !Doubt(fault);
  tests_[test] = passed;
  return passed;
}

void Findings::JudgeAll(const std::string& test, const std::string& fault) {
  DoubtAll(fault);
  tests_[test] = fault.empty();
}

// Ranks that say the same are named together.
bool Findings::Doubt(const std::string& problem) {
  constexpr size_t kMostTexts = 4;
  const std::vector<uint64_t> hashes = world_.AllGatherOne(HashName(problem));
  const std::vector<RankText> texts = DistinctTexts(world_, problem);
  std::vector<int> others;
  for (size_t i = 0; i < texts.size(); ++i) {
    std::vector<int> ranks;
    for (int rank = 0; rank < world_.size(); ++rank) {
      if (hashes[rank] == hashes[texts[i].rank]) (i < kMostTexts ? ranks : others).push_back(rank);
    }
    if (i < kMostTexts) problems_.push_back(Cat(Name(ranks), ": ", texts[i].text));
  }
  std::ranges::sort(others);
  if (!others.empty()) problems_.push_back(Cat(Name(others), ": more problems of that kind"));
  return !texts.empty();
}

void Findings::DoubtAll(const std::string& problem) {
  if (!problem.empty()) problems_.push_back(problem);
}

bool Findings::passed() const { return std::count(tests_.begin(), tests_.end(), false) == 0; }

std::string Findings::Name(std::span<const int> ranks) const { return NameRanks(ranks, hosts_); }

}  // namespace shoal
