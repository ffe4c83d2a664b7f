// Which ranks serve each feature, and by which way their vectors come back. It follows from the
// plan and the topology alone.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "kernels/jagged/jagged.h"
#include "sharding/collectives/world.h"
#include "sharding/sharded_tables_spec.h"

namespace shoal {

// A feature as one shard of its table serves it.
struct Served {
  int feature = 0;
  Shard shard;
  // Which of a slice's bags go there: the feature's number, or for a row shard the number of
  // features plus that of its bucket. This is also where Batch::Counts has their ids.
  int32_t source = 0;
  // Its vectors take no hop: each goes straight to the rank that asked; see FetchedRows.
  bool is_sequence = false;
  bool counted = false;  // See Routes::counted.
};

// A task's negatives as one shard serves them.
struct Drawn {
  int task = 0;  // An index in ShardedTablesSpec::negatives.
  Shard shard;
  int64_t count = 0;
};

// Tables whose vectors take the same way share their launches.
enum class SetKind {
  kLone,     // All tables of a model on one rank. Nothing travels.
  kDirect,   // A shard sends a vector for every bag, straight to the sample's rank.
  kRelayed,  // A shard sends them to a relay in its own node, which sends on the node's sum.
  kSparse,   // A row shard sends a vector only for the bags that have an id there.
  kReplicated,
};

struct SetRoute {
  SetKind kind = SetKind::kLone;
  std::vector<int> features;
  std::vector<std::vector<Served>> served;  // By rank, in the order of the features.
  std::vector<std::vector<Drawn>> drawn;    // By rank. Their bags follow those of the features.
  std::vector<int> senders;  // The ranks whose samples this rank serves, in the order of its rows.
  bool weighted = false;     // Whether its shards get a weight with each id.
  // Whether the senders must stay in order: a table's rule takes a row's gradients one by one, or a
  // sequence's vectors are sent as they lie.
  bool keeps_order = false;

  // Topology::Relay, unless the senders must stay in order: then each relay has a run of ranks.
  int Relay(const Topology& topology, int node, int destination) const {
    if (!keeps_order) return topology.Relay(node, destination);
    const std::vector<int>& members = topology.members(node);
    return members[destination * members.size() / topology.ranks()];
  }
  int64_t DrawnIds(int rank) const {
    int64_t ids = 0;
    for (const Drawn& one : drawn[rank]) ids += one.count;
    return ids;
  }
  // Whether every rank serves just its own samples.
  bool is_local() const { return kind == SetKind::kLone || kind == SetKind::kReplicated; }
};

struct Routes {
  Routes(const ShardedTablesSpec& spec, const World& world);

  std::vector<SetRoute> sets;     // None is empty. Replicas come last.
  std::vector<int> cut_features;  // The features whose tables are cut by row.
  std::vector<BucketRule> rules;  // One for each of those.
  int32_t buckets = 0;
  std::vector<int64_t> bucket_rows;  // See ShardedTables::bucket_rows.
  // By feature: its repeats are merged and its table counts keys, so each id has its count as
  // weight.
  std::vector<bool> counted;
  bool fetches_rows = false;        // Whether any sequence travels.
  IdType id_type = IdType::kInt32;  // The type in which ids reach the shards.
};

// A view of Batch::all_counts.
class BatchCounts {
 public:
  BatchCounts(std::span<const int32_t> all, const Routes& routes, int ranks)
      : all_(all), buckets_(routes.buckets), width_(routes.bucket_rows.size() + 2 * buckets_) {
    SHOAL_CHECK(all.size() == ranks * width_);
  }

  // The ids that a rank's slice has for each source.
  std::span<const int32_t> ids(int rank) const {
    return all_.subspan(rank * width_, width_ - buckets_);
  }
  // The bags of that slice with an id for a row shard.
  int64_t bags(int rank, int32_t source) const { return all_[rank * width_ + buckets_ + source]; }

 private:
  std::span<const int32_t> all_;
  size_t buckets_;
  size_t width_;
};

}  // namespace shoal
