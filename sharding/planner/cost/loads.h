// What the shards of a plan ask of each rank in a step.
#pragma once

#include <algorithm>
#include <span>
#include <vector>

#include "sharding/plan.h"

namespace shoal {

// Shards that share their launches and buffers, as in sharding/sets/.
struct SetLoad {
  double ids = 0;
  double bags = 0;
  double columns = 0;       // The width of an owner's matrix of vectors.
  double token_values = 0;  // What an owner looks up for sequences and negatives.
  double widest = 0;        // The widest row whose gradients are summed. A maximum.
  bool cached = false;      // Whether any shard is cached.
  // With a keyed shard, each id of the set takes so many bytes of scratch space. A maximum.
  double key_scratch = 0;

  void Add(const SetLoad& other) {
    ids += other.ids;
    bags += other.bags;
    columns += other.columns;
    token_values += other.token_values;
    widest = std::max(widest, other.widest);
    cached |= other.cached;
    key_scratch = std::max(key_scratch, other.key_scratch);
  }
};

// The sets that send a weight with every id, since one of their features needs it.
struct WeightedSets {
  bool direct = false;
  bool relayed = false;
  bool sparse = false;
};

// What some shards ask of a rank in a step. Loads add up, but for the fields that are maxima.
struct RankLoad {
  SetLoad direct;   // Shards that send each rank a vector for every bag. Replicas count here too.
  SetLoad relayed;  // Row shards whose node adds up their vectors.
  SetLoad sparse;   // Row shards that answer only the bags with an id there.
  WeightedSets weighted;  // Only the load on every rank has these.
  // As a relay, a rank adds up the columns of its node's owners into those of their features.
  double gathered_columns = 0;
  double summed_columns = 0;

  double table_bytes = 0;       // Weights and optimizer state on the device, and caches.
  double host_bytes = 0;        // Weights and optimizer state in host memory.
  double index_bytes = 0;       // Key indexes on the device.
  double host_index_bytes = 0;  // Key indexes in host memory.
  double message_bytes = 0;  // Buffers for vectors and gradients, beside an owner's and a relay's.
  double id_bytes = 0;       // Buffers for ids, beside the sums of long runs.
  double start_bytes = 0;    // For initial values, and freed before messages and input. A maximum.

  double prepare = 0;  // Seconds, as are the next six.
  double lookup = 0;
  double update = 0;
  double copy = 0;     // Copying vectors or gradients from or to their messages.
  double fetch = 0;    // Fetching rows into a cache, beside the step before.
  double bus = 0;      // The part of `lookup` and `update` that is spent on rows in host memory.
  double longest = 0;  // The longest chain of updates that wait for each other. A maximum.

  // Bytes, with the rank's own part.
  double ids_received = 0;  // Lengths and ids, without weights.
  double sparse_sums = 0;   // With the vectors of sequences, which go the same way.
  double all_reduced = 0;

  double ids() const { return direct.ids + relayed.ids + sparse.ids; }

  void Add(const RankLoad& other) {
    direct.Add(other.direct);
    relayed.Add(other.relayed);
    sparse.Add(other.sparse);
    weighted.direct |= other.weighted.direct;
    weighted.relayed |= other.weighted.relayed;
    weighted.sparse |= other.weighted.sparse;
    gathered_columns += other.gathered_columns;
    summed_columns += other.summed_columns;
    table_bytes += other.table_bytes;
    host_bytes += other.host_bytes;
    index_bytes += other.index_bytes;
    host_index_bytes += other.host_index_bytes;
    message_bytes += other.message_bytes;
    id_bytes += other.id_bytes;
    start_bytes = std::max(start_bytes, other.start_bytes);
    prepare += other.prepare;
    lookup += other.lookup;
    update += other.update;
    copy += other.copy;
    fetch += other.fetch;
    bus += other.bus;
    longest = std::max(longest, other.longest);
    ids_received += other.ids_received;
    sparse_sums += other.sparse_sums;
    all_reduced += other.all_reduced;
  }
};

// One way to shard a table. Its loads hold on any ranks; if it is relayed, on any that form whole
// nodes of the same sizes.
struct Cut {
  TablePlan plan;
  bool relayed = false;
  // The ranks of the shards, then the relays that have none. A replicated table lists no rank.
  std::vector<int> ranks;
  std::vector<RankLoad> loads;  // By entry of `ranks`.
  RankLoad everywhere;          // The load on every rank, also those without a shard.
};

struct Loads {
  RankLoad everywhere;
  std::vector<RankLoad> by_rank;

  // Puts a cut on `ranks`, which stand for its own.
  void Add(const Cut& cut, std::span<const int> ranks) {
    everywhere.Add(cut.everywhere);
    for (size_t i = 0; i < ranks.size(); ++i) by_rank[ranks[i]].Add(cut.loads[i]);
  }
};

}  // namespace shoal
