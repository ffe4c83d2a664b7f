// A rank's links to the others, with an account of what goes over them.
#pragma once

#include <cstdint>
#include <memory>
#include <span>

#include "absl/functional/function_ref.h"
#include "sharding/collectives/collectives.h"

namespace shoal {

// Bytes sent to other ranks.
struct SentBytes {
  int64_t inside_node = 0;
  int64_t between_nodes = 0;

  int64_t total() const { return inside_node + between_nodes; }
};

// Totals since the start.
struct Traffic {
  // An all-reduce counts as rings would that leave each node through all of its ranks.
  SentBytes sent;
  SentBytes vectors;  // The part of that which is pooled vectors and their gradients.
  // These two count only the exchanges that were timed.
  double waiting_seconds = 0;  // Spent waiting for the slowest rank to arrive.
  double exchange_seconds = 0;
};

class Links {
 public:
  Links(const World& world, Device& device, Collectives& collectives)
      : world_(world), device_(device), collectives_(collectives) {}

  const World& world() const { return world_; }
  std::unique_ptr<Transfer> NewTransfer(const char* what, bool carries_vectors = false);

  // While this is on, each exchange runs alone, between two waits for the device, so that its time
  // can be told from compute. All ranks must switch together.
  void set_timed(bool timed) { timed_ = timed && world_.size() > 1; }
  const Traffic& traffic() const { return traffic_; }

 private:
  class CountedTransfer;

  SentBytes BytesOf(const AllToAll& exchange) const;
  SentBytes BytesOf(const AllReduce& sum) const;
  void Time(absl::FunctionRef<void()> exchange);

  const World& world_;
  Device& device_;
  Collectives& collectives_;
  bool timed_ = false;
  Traffic traffic_;
};

}  // namespace shoal
