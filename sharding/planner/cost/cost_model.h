// Predicts the memory and the step time of a plan. It mirrors the buffers of the exchanges and the
// schedule of a step, and tests/e2e/training/test_plan.py holds it to the memory that a run takes.
#pragma once

#include <algorithm>
#include <numeric>
#include <span>
#include <vector>

#include "kernels/tables/row_groups.h"
#include "sharding/planner/cost/link_model.h"
#include "sharding/planner/cost/workload.h"
#include "sharding/tables/table_rules.h"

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
// What a RoutedSequence takes for each token.
inline constexpr double kRoutedBytes =
    kHeadroom * (sizeof(int64_t) + sizeof(float) + sizeof(int32_t));

inline double Bytes(DType type) { return static_cast<double>(SizeOf(type)); }

inline double IndexBytes(const TableSpec& table) {
  return static_cast<double>(table.rows) * IndexBytesPerRow(table);
}

inline double BytesWithIndex(const TableSpec& table) {
  return TableBytes(table) + IndexBytes(table);
}

// The part of that which the table's placement keeps in host memory.
inline double BytesOnHost(const TableSpec& table) {
  return (IsInHostMemory(table.placement) ? TableBytes(table) : 0) +
         (IndexIsInHostMemory(table.placement) ? IndexBytes(table) : 0);
}

// What a BagBuffers takes.
inline double BagBytes(double bags, double ids, double id_bytes) {
  return bags * 2 * sizeof(int32_t) + kHeadroom * ids * id_bytes;
}

struct RankMemory {
  double tables = 0;
  double dense = 0;
  double vectors = 0;
  double input = 0;  // Batches, and all that is derived from their ids.

  double start = 0;  // The part of that which only the initial values need.
  double host = 0;   // Tables in host memory, which are no part of the total.

  // The parts of `tables`, `host` and `input` that find keys.
  double index = 0;
  double host_index = 0;
  double key_scratch = 0;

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
  const LinkModel& links() const { return links_; }

  Cut Price(TablePlan plan) const;
  Loads LoadsOf(const Plan& plan) const;

  RankMemory MemoryOf(int rank, const RankLoad& everywhere, const RankLoad& own) const;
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
  double Busy(int rank, const RankLoad& load) const;
  StepTime StepOf(const Loads& loads) const;
  // Each rank's own work in a step, without transfers.
  std::vector<double> WorkOf(const Loads& loads) const;
  // The bytes that the ranks sum in a step.
  double AllReduced(const Loads& loads) const {
    return dense_.parameters * sizeof(float) + loads.everywhere.all_reduced;
  }

 private:
  struct Readers {
    double features = 0;  // With one for each task that draws negatives.
    double pooled = 0;
    bool mean = false;
    bool weighted = false;
  };
  // The longest time that any of some ranks takes for each phase, and the sets that any has.
  struct Slowest {
    RankLoad load;
    double relay = 0;
    double bus = 0;  // Fetches, and rows that are used in host memory.
  };
  // What a plan adds to the backward pass. All but the bytes are seconds.
  struct Backward {
    double ids = 0;
    double gradients = 0;
    double replica_bytes = 0;
    double update = 0;
  };
  // How long the device then waits for the tables' gradients, and for all-reduces.
  struct Waits {
    double gradients = 0;
    double sums = 0;
  };

  // What the shards serve for `samples` samples, of which each of `senders` ranks has a slice.
  std::vector<TableTraffic> TrafficOf(std::span<const Shard> shards, double samples,
                                      double senders) const;
  void PriceFetches(const TablePlan& plan, RankLoad& everywhere) const;
  void PriceNegatives(Cut& cut) const;
  RankLoad PriceRows(const Shard& shard, const TableTraffic& traffic, double samples,
                     DType vectors) const;
  void PoolCaches();
  double IdBytes(const Shard& shard) const;
  void PriceKeys(const Shard& shard, const TableTraffic& traffic, RankLoad& load) const;
  void PriceHostRows(const Shard& shard, const TableTraffic& traffic, RankLoad& load) const;
  RankLoad PriceReplica(const Shard& shard) const;
  void PriceIds(const Shard& shard, const TableTraffic& traffic, const TablePlan& plan,
                RankLoad& own, RankLoad& everywhere) const;
  void PriceVectors(const Shard& shard, const TableTraffic& traffic, Cut& cut) const;
  void PriceRelays(Cut& cut) const;
  void PriceArrival(double reserved, double filled, RankLoad& everywhere) const;

  double OwnerBytes(const SetLoad& set) const;
  double RelayBytes(int rank, const RankLoad& load) const;

  double RelaySeconds(int rank, const RankLoad& load) const;
  Slowest SlowestOf(const Loads& loads, int first, int end) const;
  StepTime DeviceTime(const RankLoad& everywhere, const Slowest& slowest, int exchanged_sets) const;
  Waits BackwardWaits(const Backward& pass) const;

  const Workload& workload_;
  const Machine& machine_;
  const Hardware& hardware_;
  LinkModel links_;
  double ranks_;
  double batch_;
  double slice_;         // The samples of the largest slice.
  double weight_bytes_;  // The bytes of an id's weight.
  bool has_keys_;        // Whether any table is keyed.
  DType pooled_;         // What an owner pools into.
  DenseCost dense_;
  struct {
    double bottom, top, data, weights, update;
  } dense_seconds_;
  std::vector<Readers> readers_;    // By table.
  std::vector<double> cache_gain_;  // By table: the slots that it comes to use, over its own.
  double input_bytes_ = 0;          // The input's bytes that no plan changes.
  double host_bytes_ = 0;
  std::vector<double> room_;
  std::vector<double> host_room_;
};

}  // namespace shoal
