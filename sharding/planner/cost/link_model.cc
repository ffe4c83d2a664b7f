#include "sharding/planner/cost/link_model.h"

#include <algorithm>

#include "kernels/runtime/batch.h"
#include "kernels/runtime/matrix.h"

namespace shoal {
namespace {

// Sums over the ranks of a node, or of all nodes.
struct OwnerBytes {
  double ids = 0;
  double spread = 0;
  double relayed = 0;
  double summed = 0;  // What the relays make of `relayed`.
};

double IdMessageBytes(const RankLoad& load, const WeightedSets& weighted) {
  return load.ids_received + sizeof(float) * ((weighted.direct ? load.direct.ids : 0) +
                                              (weighted.relayed ? load.relayed.ids : 0) +
                                              (weighted.sparse ? load.sparse.ids : 0));
}

}  // namespace

LinkModel::LinkModel(const Machine& machine, int64_t batch, DType wire)
    : topology_(machine.topology()),
      inside_(machine.hardware.inside_node),
      between_(machine.hardware.between_nodes),
      batch_(static_cast<double>(batch)),
      value_bytes_(static_cast<double>(SizeOf(wire))),
      ranks_(machine.size()),
      node_shares_(topology_.nodes()) {
  const double size = machine.size();
  double fewest = size;
  double most = 0;
  for (int rank = 0; rank < machine.size(); ++rank) {
    const int home = topology_.node_of(rank);
    const auto near = static_cast<double>(topology_.members(home).size());
    fewest = std::min(fewest, near);
    most = std::max(most, near);
    const double own = static_cast<double>(SliceSize(batch, rank, machine.size())) / batch_;
    ranks_[rank].own = own;
    node_shares_[home] += own;
    // Both kinds of link work at once.
    ranks_[rank].spread_cost =
        std::max((near - 1) / inside_.rate, (size - near) / between_.rate) / size;
    if (!topology_.has_two_levels()) continue;
    for (int node = 0; node < topology_.nodes(); ++node) {
      ranks_[topology_.Relay(node, rank)].relayed += own;
    }
  }
  if (!machine.hardware.gpu) shared_port_rate_ = most * between_.rate;
  // A ring leaves a node through all of its ports.
  const double ports_rate = machine.hardware.gpu ? fewest * between_.rate : shared_port_rate_;
  const bool one_node = topology_.nodes() == 1;
  const double ring_rate = one_node    ? inside_.rate
                           : most == 1 ? ports_rate
                                       : std::min(inside_.rate, ports_rate);
  all_reduce_cost_ = 2 * (size - 1) / size / ring_rate;
  if (size > 1) latency_ = one_node ? inside_.latency : between_.latency;
}

double LinkModel::MatrixBytes(double columns) const {
  return batch_ * static_cast<double>(PaddedWidth(static_cast<int64_t>(columns))) * value_bytes_;
}

double LinkModel::SpreadBytes(const RankLoad& load) const {
  return MatrixBytes(load.direct.columns) + load.sparse_sums;
}

std::vector<RankFlows> LinkModel::FlowsOf(const Loads& loads) const {
  std::vector<OwnerBytes> nodes(topology_.nodes());
  OwnerBytes all;
  for (int rank = 0; rank < topology_.ranks(); ++rank) {
    const RankLoad& load = loads.by_rank[rank];
    OwnerBytes& node = nodes[topology_.node_of(rank)];
    node.ids += IdMessageBytes(load, loads.everywhere.weighted);
    node.spread += SpreadBytes(load);
    node.relayed += MatrixBytes(load.relayed.columns);
    node.summed = MatrixBytes(load.summed_columns);
  }
  for (const OwnerBytes& node : nodes) {
    all.ids += node.ids;
    all.spread += node.spread;
    all.summed += node.summed;
  }

  std::vector<RankFlows> flows(topology_.ranks());
  for (int index = 0; index < topology_.ranks(); ++index) {
    const RankLoad& load = loads.by_rank[index];
    const Rank& rank = ranks_[index];
    const OwnerBytes& node = nodes[topology_.node_of(index)];
    const double near = topology_.nodes() == 1 ? 1 : node_shares_[topology_.node_of(index)];
    // Each owner gives every rank the part of its samples.
    const auto spread = [&](double mine, double of_node, double of_all) {
      return Flow{.out = {mine * (near - rank.own), mine * (1 - near)},
                  .in = {rank.own * (of_node - mine), rank.own * (of_all - of_node)}};
    };
    RankFlows& flow = flows[index];
    const Flow ids = spread(IdMessageBytes(load, loads.everywhere.weighted), node.ids, all.ids);
    flow.ids = {.out = ids.in, .in = ids.out};

    const double relayed = MatrixBytes(load.relayed.columns);
    flow.to_relays.out.inside_node = relayed * (1 - rank.relayed);
    flow.to_relays.in.inside_node = rank.relayed * (node.relayed - relayed);

    // In its own node a rank is its own relay.
    flow.to_samples = spread(SpreadBytes(load), node.spread, all.spread);
    flow.to_samples.out.between_nodes += node.summed * (rank.relayed - rank.own);
    flow.to_samples.in.between_nodes += rank.own * (all.summed - node.summed);
  }
  return flows;
}

double LinkModel::Seconds(std::span<const RankFlows> flows, Flow RankFlows::*transfer) const {
  double inside = 0;
  double between = 0;
  for (int node = 0; node < topology_.nodes(); ++node) {
    double out = 0;
    double in = 0;
    for (const int rank : topology_.members(node)) {
      const Flow& flow = flows[rank].*transfer;
      inside = std::max({inside, flow.out.inside_node, flow.in.inside_node});
      if (shared_port_rate_ == 0) out = in = 0;
      out += flow.out.between_nodes;
      in += flow.in.between_nodes;
      between = std::max({between, out, in});
    }
  }
  const double port_rate = shared_port_rate_ > 0 ? shared_port_rate_ : between_.rate;
  const double latency = between > 0 ? between_.latency : inside > 0 ? inside_.latency : 0;
  return latency + std::max(inside / inside_.rate, between / port_rate);
}

double LinkModel::Busy(int index, const RankLoad& load) const {
  const Rank& rank = ranks_[index];
  double seconds = (load.ids_received + 2 * SpreadBytes(load)) * rank.spread_cost +
                   load.all_reduced * all_reduce_cost_;
  if (load.summed_columns > 0) {
    seconds += 2 * MatrixBytes(load.relayed.columns) * (1 - rank.relayed) / inside_.rate +
               2 * MatrixBytes(load.summed_columns) * (rank.relayed - rank.own) / between_.rate;
  }
  return seconds;
}

LinkBytes LinkModel::AllReduceBytes(int rank, double bytes) const {
  const double all = 2 * bytes * (topology_.ranks() - 1) / topology_.ranks();
  const auto ports = static_cast<double>(topology_.members(topology_.node_of(rank)).size());
  const double leaving = topology_.nodes() > 1 ? all / ports : 0;
  return {all - leaving, leaving};
}

}  // namespace shoal
