// Serves the keyed shards of a LocalTables: finds, admits and evicts their keys.
#pragma once

#include <vector>

#include "kernels/keyed/find_keys.h"
#include "sharding/plan.h"
#include "sharding/tables/id_batch.h"

namespace shoal {

// The Resolve calls of all batches must follow one another, and may run ahead of earlier steps.
// Every training batch that was resolved must also run StartRows, before the tables are read.
class KeyIndex {
 public:
  // The scratch space that a batch in flight takes on the device, for each id of its capacity.
  static constexpr int64_t kBytesPerId = 2 * sizeof(uint32_t) + sizeof(int32_t) + sizeof(KeyMiss) +
                                         sizeof(Newcomer) + sizeof(uint64_t);

  // Without `keys_are_hashes`, keys may be any numbers, such as consecutive ones.
  KeyIndex(Device& device, uint64_t seed, bool keys_are_hashes);

  // Takes each shard, keyed or not, in the order that the kernels number them.
  absl::Status Add(const TableSpec& table, const Shard& shard);
  absl::Status Finish(Stream& stream, int64_t features);

  KeyBatch AllocateBatch(Arena& arena, int64_t ids, int32_t* counters) const;
  // Follows ResolveIds. Only a batch that `trains` changes the index.
  void Resolve(Stream& stream, const IdBatch& batch, bool trains) const;
  // Runs in the batch's step, once its rows are where its lookup reads them.
  void StartRows(Stream& stream, const IdBatch& batch, const HostTable* cached) const;

  const KeyedView& ViewOf(int member) const { return views_[member]; }
  // By feature, since the last call. It waits for `stream`, and no batch may be in flight.
  absl::StatusOr<std::vector<ScoredIds>> TakeScoredIds(Stream& stream) const;

 private:
  KeyWork WorkOn(const IdBatch& batch) const;

  Device& device_;
  const uint64_t seed_;
  const bool keys_are_hashes_;
  Arena storage_;
  uint32_t* clock_;
  std::vector<KeyedView> views_;
  Buffer<KeyedView> device_views_;
  Buffer<ScoredIds> scored_;
  int64_t partitions_ = 0;
};

}  // namespace shoal
