// Predicts the bytes that each rank sends over each kind of link, and how long transfers take.
#pragma once

#include <span>
#include <vector>

#include "sharding/planner/cost/loads.h"
#include "sharding/planner/cost/machine.h"

namespace shoal {

struct LinkBytes {
  double inside_node = 0;
  double between_nodes = 0;

  LinkBytes operator+(const LinkBytes& other) const {
    return {inside_node + other.inside_node, between_nodes + other.between_nodes};
  }
  double total() const { return inside_node + between_nodes; }
};

// One rank's part in an all-to-all.
struct Flow {
  LinkBytes out;
  LinkBytes in;
};

// One rank's part in the transfers of the forward pass. Gradients retrace the last two.
struct RankFlows {
  Flow ids;
  Flow to_relays;
  Flow to_samples;  // From the relays, and from the owners that need none.

  // What it sends of vectors and gradients.
  LinkBytes vectors() const {
    return to_relays.out + to_relays.in + to_samples.out + to_samples.in;
  }
};

class LinkModel {
 public:
  LinkModel(const Machine& machine, int64_t batch, DType wire);

  const Topology& topology() const { return topology_; }
  // The samples whose partial sums this rank adds up, if its node has relayed shards.
  double relayed_samples(int rank) const { return batch_ * ranks_[rank].relayed; }

  std::vector<RankFlows> FlowsOf(const Loads& loads) const;
  // One of the transfers, with its latency. It ends when the slowest link is done.
  double Seconds(std::span<const RankFlows> flows, Flow RankFlows::*transfer) const;
  // How long a load keeps the links of its own rank busy in a step.
  double Busy(int rank, const RankLoad& load) const;

  // What a rank sends in an all-reduce, as `Links` counts it.
  LinkBytes AllReduceBytes(int rank, double bytes) const;
  double AllReduceSeconds(double bytes) const { return bytes * all_reduce_cost_ + latency_; }

 private:
  struct Rank {
    double own = 0;  // Shares of the batch: the rank's slice, and what it relays.
    double relayed = 0;
    double spread_cost = 0;  // Seconds for each byte that it shares out among all ranks.
  };

  // The bytes of a vector for every sample of the batch.
  double MatrixBytes(double columns) const;
  // The bytes that an owner sends straight to the samples' ranks, its own part included.
  double SpreadBytes(const RankLoad& load) const;

  Topology topology_;
  Link inside_;
  Link between_;
  double batch_;
  double value_bytes_;
  std::vector<Rank> ranks_;
  std::vector<double> node_shares_;  // By node: its ranks' share of the batch.
  double shared_port_rate_ = 0;      // 0 if each rank has a port of its own.
  double all_reduce_cost_ = 0;       // Seconds for each byte.
  double latency_ = 0;               // That of a collective over all ranks.
};

}  // namespace shoal
