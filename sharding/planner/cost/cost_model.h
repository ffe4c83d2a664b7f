// Predicts the memory and the step time of a plan. It mirrors the buffers of the exchanges and the
// schedule of a step, and tests/e2e/training/test_plan.py holds it to the memory that a run takes.
#pragma once

#include <algorithm>
#include <numeric>
#include <span>
#include <vector>

#include "kernels/tables/row_groups.h"
#include "sharding/planner/cost/machine.h"
#include "sharding/planner/cost/workload.h"

namespace shoal {

struct Claim {
  double weight = 0;  // Above 0.
  double most = 0;
};

// Divides `total` in proportion to the weights. What one cannot take goes to the others.
inline std::vector<double> ShareOut(double total, std::span<const Claim> claims) {
  std::vector<size_t> order(claims.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](size_t i) { return claims[i].most / claims[i].weight; });
  double weights = 0;
  for (const Claim& claim : claims) weights += claim.weight;
  std::vector<double> shares(claims.size());
  for (const size_t i : order) {
    const auto [weight, most] = claims[i];
    shares[i] = std::clamp(total * weight / std::max(weights, weight), 0.0, most);
    total -= shares[i];
    weights -= weight;
  }
  return shares;
}

inline constexpr double kHeadroom = 1.25;  // Every buffer that grows with the ids has this factor.
inline constexpr double kPiecesPerId = 2.0 / kPieceSize;

inline double Bytes(DType type) { return static_cast<double>(SizeOf(type)); }

// What a BagBuffers takes.
inline double BagBytes(double bags, double ids, double id_bytes) {
  return bags * 2 * sizeof(int32_t) + kHeadroom * ids * id_bytes;
}

// Shards that share their launches and buffers, as in sharding/sets/.
struct SetLoad {
  double ids = 0;
  double bags = 0;
  double columns = 0;   // The width of an owner's matrix of vectors.
  double widest = 0;    // The widest row whose gradients are summed. A maximum.
  bool cached = false;  // Whether any shard is cached.
};

// What some shards ask of a rank in a step. Loads add up, but for the fields that are maxima.
struct RankLoad {
  SetLoad uncut;  // Shards with all rows of their table.
  SetLoad by_row;

  double table_bytes = 0;    // Weights and optimizer state on the device, and caches.
  double host_bytes = 0;     // Weights and optimizer state in host memory.
  double message_bytes = 0;  // Buffers for vectors and gradients, beside an owner's matrices.
  double id_bytes = 0;       // Buffers for ids, beside the sums of long runs.
  double start_bytes = 0;    // For initial values, and freed before messages and input. A maximum.

  double prepare = 0;  // Seconds, as are the next five.
  double lookup = 0;
  double update = 0;
  double copy = 0;     // Copying vectors or gradients from or to their messages.
  double fetch = 0;    // Fetching rows into a cache, beside the step before.
  double longest = 0;  // The longest chain of updates that wait for each other. A maximum.

  double ids_received = 0;  // Bytes, as are the next two. They include the rank's own part.
  double vectors_sent = 0;
  double all_reduced = 0;

  double ids() const { return uncut.ids + by_row.ids; }
  void Add(const RankLoad& other);
};

// One way to shard a table, on ranks not yet chosen.
struct Cut {
  TablePlan plan;                // Shard i is on rank i.
  std::vector<RankLoad> shards;  // Empty for a replicated table.
  RankLoad everywhere;           // The load on every rank, also those without a shard.
};

struct Loads {
  RankLoad everywhere;
  std::vector<RankLoad> by_rank;
};

struct RankMemory {
  double tables = 0;
  double dense = 0;
  double vectors = 0;
  double input = 0;  // Batches, and all that is derived from their ids.

  double start = 0;  // The part of that which only the initial values need.
  double host = 0;   // Tables in host memory, which are no part of the total.

  double total() const { return tables + dense + vectors + input; }
};

// What the kernels address with 32 bits, in the set that has the most.
struct RankCounts {
  double ids = 0;
  double bags = 0;
  double vector_values = 0;
  double replica_values = 0;

  // The share that is used of the tightest limit.
  double Fill() const;
};

// The parts of a step, in seconds. An exchange counts only where no other work hides it.
struct StepTime {
  double prepare = 0;
  double id_exchange = 0;
  double lookup = 0;
  double vector_exchange = 0;
  double dense = 0;
  double gradient_exchange = 0;
  double update = 0;
  double all_reduce = 0;
  double fetch = 0;
  double copies = 0;  // Moving vectors and gradients into their messages and out of them.

  // The time on the links that no work hides, which a rank that is measured alone lacks.
  double transfers() const {
    return id_exchange + vector_exchange + gradient_exchange + all_reduce;
  }
  double total() const { return prepare + lookup + dense + update + fetch + copies + transfers(); }
};

class CostModel {
 public:
  // Both must outlive it.
  CostModel(const Workload& workload, const Machine& machine);

  const Workload& workload() const { return workload_; }
  const Machine& machine() const { return machine_; }

  Cut Price(TablePlan plan) const;
  Loads LoadsOf(const Plan& plan) const;

  RankMemory MemoryOf(const RankLoad& everywhere, const RankLoad& own) const;
  // The host memory that each rank needs for batches on their way to the device.
  double host_bytes() const { return host_bytes_; }
  // The most device memory that a rank may take.
  double Room(int rank) const { return room_[rank]; }
  // The most host memory that its tables may take; on the CPU, together with all of the above.
  double HostRoom(int rank) const { return host_room_[rank]; }
  double HostUsed(const RankMemory& memory) const {
    return memory.host + (hardware_.gpu ? 0 : memory.total());
  }
  // The device bytes; or more, if the host is fuller, to fill the same share of Room(rank).
  double Used(int rank, const RankMemory& memory) const;
  RankCounts CountsOf(const RankLoad& everywhere, const RankLoad& own) const;
  // By what share a rank passes its memory or a limit; 0 if it fits.
  double Excess(int rank, double bytes, const RankCounts& counts) const;

  // All the seconds that a load causes, hidden or not.
  double Busy(const RankLoad& load) const;
  StepTime StepOf(const Loads& loads) const;
  // A rank's own work in a step, without transfers.
  double WorkOf(const Loads& loads, int rank) const;

 private:
  struct Readers {
    double features = 0;
    bool mean = false;
  };

  RankLoad PriceRows(const Shard& shard, const TableTraffic& traffic, double samples,
                     DType vectors) const;
  void PoolCaches();
  void PriceHostRows(const Shard& shard, const TableTraffic& traffic, RankLoad& load) const;
  RankLoad PriceReplica(const Shard& shard) const;
  void PriceExchange(const Shard& shard, const TableTraffic& traffic, Sharding sharding,
                     RankLoad& own, RankLoad& everywhere) const;
  double MatrixBytes(const SetLoad& set) const;

  const Workload& workload_;
  const Machine& machine_;
  const Hardware& hardware_;
  double ranks_;
  double batch_;
  double slice_;         // The samples of the largest slice.
  double weight_bytes_;  // The bytes of an id's weight.
  DType pooled_;         // What an owner pools into.
  DenseCost dense_;
  struct {
    double bottom, top, weights, update;
  } dense_seconds_;
  std::vector<Readers> readers_;    // By table.
  std::vector<double> cache_gain_;  // By table: the slots that it comes to use, over its own.
  double input_bytes_ = 0;          // The input's bytes that no plan changes.
  double host_bytes_ = 0;
  std::vector<double> room_;
  std::vector<double> host_room_;

  // Seconds for each byte of an all-to-all, by rank, and of an all-reduce.
  std::vector<double> exchange_cost_;
  double mean_exchange_cost_ = 0;
  double all_reduce_cost_ = 0;
  double latency_ = 0;
};

}  // namespace shoal
