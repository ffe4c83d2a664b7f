#pragma once

#include <span>
#include <string>

namespace shoal {

// Names rising ranks, as in "ranks 1, 8-15 on node0, node1". `hosts` has the host of every rank.
std::string NameRanks(std::span<const int> ranks, std::span<const std::string> hosts);

}  // namespace shoal
