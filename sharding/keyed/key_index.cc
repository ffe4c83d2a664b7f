#include "sharding/keyed/key_index.h"

#include <algorithm>

#include "kernels/keyed/admit_keys.h"
#include "kernels/keyed/start_rows.h"
#include "kernels/profile/work.h"
#include "sharding/tables/table_shard.h"

namespace shoal {
namespace {

// These take no time without new keys, and the host does not know how many there are.
void AccountAdmission(Stream& stream, const char* name) {
  Account(stream, [name] { return KernelWork{name}; });
}

}  // namespace

KeyIndex::KeyIndex(Device& device, uint64_t seed, bool keys_are_hashes)
    : device_(device),
      seed_(seed),
      keys_are_hashes_(keys_are_hashes),
      storage_(device),
      clock_(storage_.New<uint32_t>(1)) {}

absl::Status KeyIndex::Add(const TableSpec& table, const Shard& shard) {
  KeyedView& view = views_.emplace_back();
  if (!table.keyed) return absl::OkStatus();
  const Memory memory = IndexIsInHostMemory(shard.placement) ? Memory::kHost : Memory::kDevice;
  const RuleInfo& rule = RuleOf(table);
  view = {.records = storage_.New<KeyRecord>(shard.rows, memory),
          .chains = storage_.New<uint32_t>(shard.rows, memory),
          .table_rows = table.rows,
          .first_row = shard.first_row,
          .partition_count = static_cast<int32_t>(PartitionsIn(shard.rows)),
          .ttl_steps = static_cast<uint32_t>(table.ttl_steps.value_or(kNeverExpires)),
          .mixes_keys = !keys_are_hashes_,
          .trains = table.trainable,
          .min_count = static_cast<uint32_t>(table.min_count),
          .rows = shard.rows,
          .partitions = storage_.New<KeyPartition>(PartitionsIn(shard.rows)),
          .counts = storage_.New<CountCell>(table.min_count > 1 ? shard.rows : 0, memory),
          .totals = storage_.New<KeyCounts>(1),
          .clock = clock_,
          .init_key = RandomKeyOf(table, "weight", seed_),
          .init_range = table.init_range,
          .element_state_values = rule.element_states * table.dim,
          .row_state_values = rule.row_states * table.column_blocks};
  partitions_ += view.partition_count;
  if (storage_.status().ok()) return absl::OkStatus();
  return BadInput("the key index of table '", table.name,
                  "' does not fit: ", storage_.status().message(),
                  "; lower its rows, add ranks, or set its placement to host");
}

absl::Status KeyIndex::Finish(Stream& stream, int64_t features) {
  SHOAL_RETURN_IF_ERROR(scored_.Allocate(device_, features));
  return device_views_.Assign(device_, stream, views_);
}

KeyBatch KeyIndex::AllocateBatch(Arena& arena, int64_t ids, int32_t* counters) const {
  return {.counters = reinterpret_cast<KeyBatch::Counters*>(counters),
          .speakers = arena.New<uint32_t>(2 * ids),
          .speaker_slots = 2 * ids,
          .occurrences = arena.New<int32_t>(ids),
          .misses = arena.New<KeyMiss>(ids),
          .busy_partitions = arena.New<BusyPartition>(std::min(ids, partitions_)),
          .newcomers = arena.New<Newcomer>(ids)};
}

KeyWork KeyIndex::WorkOn(const IdBatch& batch) const {
  return {batch.grouping.resolved, device_views_.data(), clock_, batch.keys};
}

void KeyIndex::Resolve(Stream& stream, const IdBatch& batch, bool trains) const {
  const KeyWork work = WorkOn(batch);
  const int64_t ids = work.resolved.most_ids();
  stream.Launch(KeyOp<FindKeys>{{work, trains ? nullptr : scored_.data()}, ids});
  // Reads each key with its bag, a chain's head and a record, and writes where its row is.
  Account(stream, [&] { return KernelWork{"FindKeys", 48.0 * work.resolved.id_count}; });
  if (!trains) return;
  const int64_t partitions = std::min(ids, partitions_);
  stream.Launch(KeyOp<ReserveNewcomers>{{work}, partitions});
  stream.Launch(KeyOp<ListNewcomers>{{work}, ids});
  stream.Launch(AdmitKeys{work, partitions});
  stream.Launch(KeyOp<ShareNewRows>{{work}, ids});
  AccountAdmission(stream, "AdmitKeys");
}

void KeyIndex::StartRows(Stream& stream, const IdBatch& batch, const HostTable* cached) const {
  stream.Launch(shoal::StartRows{WorkOn(batch), cached, batch.capacity});
  AccountAdmission(stream, "StartRows");
}

absl::StatusOr<std::vector<ScoredIds>> KeyIndex::TakeScoredIds(Stream& stream) const {
  std::vector<ScoredIds> scored(scored_.size());
  stream.Copy(scored.data(), scored_.data(), scored_.size());
  stream.ZeroBytes(scored_.data(), scored_.size() * int64_t{sizeof(ScoredIds)});
  SHOAL_RETURN_IF_ERROR(stream.Synchronize());
  return scored;
}

}  // namespace shoal
