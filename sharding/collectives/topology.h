// Which ranks share a node, and so reach each other over faster links than the rest.
#pragma once

#include <span>
#include <vector>

namespace shoal {

// Nodes are numbered from 0, in the order of their lowest ranks.
class Topology {
 public:
  // Ranks with equal labels are one node.
  explicit Topology(std::span<const int> labels);
  // Consecutive ranks share a node. The last node may have fewer.
  static Topology Even(int ranks, int ranks_per_node);

  int ranks() const { return static_cast<int>(node_of_.size()); }
  int nodes() const { return static_cast<int>(members_.size()); }
  int node_of(int rank) const { return node_of_[rank]; }
  // The ranks of a node, in rising order.
  const std::vector<int>& members(int node) const { return members_[node]; }

  // Whether there are links of both kinds, so that a node gains by adding up what it sends.
  bool has_two_levels() const { return 1 < nodes() && nodes() < ranks(); }
  // The rank of `node` that adds up the node's partial sums for `destination`, and sends them
  // there. A node's ranks take turns. Among equal nodes a relay has its destination's place in the
  // node, which on most clusters puts both on one network rail.
  int Relay(int node, int destination) const;

 private:
  std::vector<int> node_of_;
  std::vector<std::vector<int>> members_;
  std::vector<int> position_;  // By rank: its place when the nodes' members are put in a row.
};

}  // namespace shoal
