// Which ranks time a link together, and what their rates say of a single rank or link.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "sharding/collectives/topology.h"

namespace shoal {

// A rank meets another partner in each round, where it has several. So a slow rank is slow in all
// its rounds, and its partners in only one.
inline constexpr int kPairingRounds = 3;

// Each rank's partner in its own node or in another, or -1. All pairs of a round run at once.
std::vector<int> PairRanks(const Topology& topology, bool inside_node, int round);

struct PairRate {
  int rank = 0;
  int partner = 0;  // The higher of the two.
  double gb_s = 0;
};

struct SlowLinks {
  double usual_gb_s = 0;   // The median of the ranks' best rates.
  std::vector<int> ranks;  // The ranks that are far slower with every partner.
  double their_best_gb_s = 0;
  std::optional<PairRate> pair;  // The slowest of the other pairs, if it is far slower too.
};

// `rates` is not empty.
SlowLinks FindSlowLinks(std::span<const PairRate> rates);

// The upper one of two middle values. `values` is not empty.
double MiddleValue(std::vector<double> values);

}  // namespace shoal
