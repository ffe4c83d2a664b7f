#include "sharding/collectives/topology.h"

#include <map>

namespace shoal {

Topology::Topology(std::span<const int> labels) : position_(labels.size()) {
  std::map<int, int> node_of_label;
  for (const int label : labels) {
    const int node = node_of_label.emplace(label, nodes()).first->second;
    if (node == nodes()) members_.emplace_back();
    members_[node].push_back(ranks());
    node_of_.push_back(node);
  }
  int next = 0;
  for (const std::vector<int>& members : members_) {
    for (const int rank : members) position_[rank] = next++;
  }
}

Topology Topology::Even(int ranks, int ranks_per_node) {
  std::vector<int> labels(ranks);
  for (int rank = 0; rank < ranks; ++rank) labels[rank] = rank / ranks_per_node;
  return Topology(labels);
}

int Topology::Relay(int node, int destination) const {
  const std::vector<int>& members = members_[node];
  const auto size = static_cast<int>(members.size());
  return members[((position_[destination] - position_[members[0]]) % size + size) % size];
}

}  // namespace shoal
