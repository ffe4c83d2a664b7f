#include "sharding/row_cache.h"

#include <algorithm>
#include <cmath>

#include "sharding/table_shard.h"

namespace shoal {
namespace {

// A half-life is as long as the batches take to bring this many ids for each slot: then a row at
// the edge of the cache has been seen often enough to tell it from a lucky one.
constexpr double kIdsPerSlotAndHalfLife = 64;

RowArrays ArraysOf(const TableView& view) {
  return {{view.weights, reinterpret_cast<std::byte*>(view.element_states),
           reinterpret_cast<std::byte*>(view.row_states)}};
}

TableView InPool(TableView view, const CachePool& pool) {
  view.weights = pool.rows.parts[0];
  view.element_states = reinterpret_cast<float*>(pool.rows.parts[1]);
  view.row_states = reinterpret_cast<float*>(pool.rows.parts[2]);
  view.slot_rows = pool.owners;
  return view;
}

template <typename Step>
void Launch(Stream& stream, const Step& step, int64_t most) {
  stream.Launch(CacheOp<Step>{step, most});
}

}  // namespace

RowCache::RowCache(Device& device, int batches_in_flight)
    : device_(device),
      storage_(device),
      clock_{.batches_in_flight = static_cast<uint32_t>(batches_in_flight)} {}

absl::Status RowCache::Build(Stream& stream, std::span<const Member> members,
                             std::vector<TableView>& views) {
  constexpr int32_t kFloatBytes = sizeof(float);
  const auto count = static_cast<int32_t>(views.size());
  tables_.resize(count);
  for (int32_t i = 0; i < count; ++i) {
    const auto& [table, shard] = members[i];
    if (!IsInHostMemory(shard.placement)) continue;
    const TableView& view = views[i];
    const int32_t bytes[] = {view.blocks * view.block_bytes,
                             RuleOf(table).element_states * view.dim() * kFloatBytes,
                             RuleOf(table).row_states * view.blocks * kFloatBytes};
    tables_[i] = {.rows = ArraysOf(view),
                  .lookup_bytes = bytes[0],
                  .update_bytes = table.trainable ? bytes[0] + bytes[1] + bytes[2] : 0};
    if (shard.placement != Placement::kCached) continue;
    CachePool& pool = PoolFor(bytes, i);
    pool.slots = static_cast<int32_t>(std::min(pool.slots + shard.cache_rows, kMostSlots));
    tables_[i].pool = pool.number;
    tables_[i].index = storage_.New<uint32_t>(view.rows);
  }
  counts_ = storage_.New<CacheCounts>(1);
  SHOAL_RETURN_IF_ERROR(storage_.status());
  for (CachePool& pool : pools_) SHOAL_RETURN_IF_ERROR(AllocatePool(pool));

  views.resize(size_t{2} * count);
  for (int32_t i = 0; i < count; ++i) {
    if (tables_[i].index == nullptr) continue;
    const CachePool& pool = pools_[tables_[i].pool];
    tables_[i].uses = pool.uses;
    views[i].cached_weights = pool.rows.parts[0];
    views[count + i] = InPool(views[i], pool);
  }
  return device_tables_.Assign(device_, stream, tables_);
}

CachePool& RowCache::PoolFor(const int32_t (&part_bytes)[RowArrays::kParts], int32_t view) {
  auto pool = std::ranges::find_if(pools_, [&](const CachePool& other) {
    return std::ranges::equal(other.part_bytes, part_bytes);
  });
  if (pool == pools_.end()) {
    pool =
        pools_.insert(pool, {.number = static_cast<int32_t>(pools_.size()), .first_table = view});
    std::ranges::copy(part_bytes, std::begin(pool->part_bytes));
  }
  pool->end_table = view + 1;
  return *pool;
}

absl::Status RowCache::AllocatePool(CachePool& pool) {
  for (int part = 0; part < RowArrays::kParts; ++part) {
    pool.rows.parts[part] = storage_.New<std::byte>(int64_t{pool.slots} * pool.part_bytes[part]);
  }
  pool.owners = storage_.New<TaggedSlot>(pool.slots);
  pool.uses = storage_.New<uint32_t>(pool.slots);
  slots_ += pool.slots;
  return storage_.status();
}

CacheBatch RowCache::AllocateBatch(Arena& arena, int64_t ids) const {
  return {.header = arena.New<CacheBatch::Header>(1),
          .miss_counts = arena.New<int32_t>(std::ssize(pools_)),
          .swaps = arena.New<RowSwap>(has_slots() ? ids : 0)};
}

CacheWork RowCache::WorkOn(const IdBatch& batch) const {
  return {.tables = device_tables_.data(),
          .table_count = static_cast<int32_t>(tables_.size()),
          .batch = batch.cache,
          .bad_mark = batch.grouping.resolved.bad_mark,
          .totals = counts_};
}

void RowCache::Start(Stream& stream, const IdBatch& batch, bool counted) {
  const double ids_per_slot =
      batch.grouping.resolved.id_count / std::max(1.0, static_cast<double>(slots_));
  ticks_ += CacheClock::kTicksPerHalfLife * std::min(1.0, ids_per_slot) / kIdsPerSlotAndHalfLife;
  clock_.ticks = static_cast<uint32_t>(std::llround(ticks_));
  ++clock_.batch;
  Launch(stream,
         StartCacheBatch{WorkOn(batch), {clock_, counted}, static_cast<int32_t>(pools_.size())}, 1);
}

void RowCache::Assign(Stream& stream, const IdBatch& batch) const {
  const CacheWork work = WorkOn(batch);
  for (const CachePool& pool : pools_) {
    Launch(stream, ProbeRows{work, pool, batch.grouping.groups}, batch.capacity);
    Launch(stream, ClaimSlots{work, pool}, batch.capacity);
  }
  Launch(stream, RedirectIds{work, batch.grouping.resolved}, batch.capacity);
}

void RowCache::Move(Stream& stream, const BatchSwaps& swaps, bool in_background) const {
  for (const CachePool& pool : pools_) {
    stream.Launch(MoveRows<BatchSwaps>{swaps, device_tables_.data(), pool, in_background});
  }
}

void RowCache::Swap(Stream& stream, const IdBatch& batch) const {
  Move(stream, {batch.cache}, /*in_background=*/clock_.batches_in_flight > 1);
}

void RowCache::FetchLate(Stream& stream, const IdBatch& batch) const {
  Move(stream, {batch.cache, /*late=*/true}, /*in_background=*/false);
}

void RowCache::Route(Stream& stream, const IdBatch& batch, const RowGroups& rows,
                     int64_t max_runs) const {
  Launch(stream, RouteRuns{WorkOn(batch), rows}, max_runs);
}

void RowCache::Synchronize(Stream& stream, Sync sync, int view, Range rows) const {
  const HostTable& table = tables_[view];
  if (table.index == nullptr) return;
  stream.Launch(MoveRows<CachedRows>{
      {table.index, view, rows, sync}, device_tables_.data(), pools_[table.pool]});
}

}  // namespace shoal
