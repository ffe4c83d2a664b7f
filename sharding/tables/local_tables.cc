#include "sharding/tables/local_tables.h"

#include <algorithm>
#include <bit>
#include <limits>
#include <utility>

#include "kernels/jagged/jagged.h"
#include "kernels/runtime/batch.h"
#include "kernels/tables/lookup.h"
#include "sharding/tables/table_shard.h"
#include "sharding/tables/table_work.h"

namespace shoal {
namespace {

int BitsFor(int64_t value) { return std::bit_width(static_cast<uint64_t>(value)); }

absl::Status CheckVectorCount(int64_t rows, int64_t stride) {
  if (rows * stride <= std::numeric_limits<uint32_t>::max()) return absl::OkStatus();
  return BadInput(rows, " vectors of ", stride,
                  " columns pass the limit of 2^32 values on one rank; use a smaller batch");
}

}  // namespace

absl::Status CheckVectorValues(int64_t values) {
  if (values <= std::numeric_limits<uint32_t>::max()) return absl::OkStatus();
  return BadInput("the looked-up vectors of a batch have ", values,
                  " values on one rank, and the limit is 2^32; use a smaller batch, a lower "
                  "max_length or more ranks");
}

absl::Status IdFaultError(const IdFault& fault, const TableSpec& table, int64_t id_count) {
  if (fault.kind == IdFault::kLengths) {
    return BadInput("the bags' lengths are negative, or do not add up to the batch's ", id_count,
                    " ids");
  }
  return BadInput("table '", table.name, "' has ", table.rows, " rows, but sample ", fault.sample,
                  " of the batch has the id ", fault.id);
}

LocalTables::LocalTables(Device& device, LocalTablesSpec spec)
    : device_(device), spec_(std::move(spec)), storage_(device), view_of_(spec_.shards.size()) {}

absl::StatusOr<std::unique_ptr<LocalTables>> LocalTables::Create(Device& device, Stream& stream,
                                                                 LocalTablesSpec spec) {
  if (!spec.joins_sequences)
    SHOAL_RETURN_IF_ERROR(CheckVectorCount(spec.max_samples, spec.vector_stride));
  std::unique_ptr<LocalTables> tables(new LocalTables(device, std::move(spec)));
  tables->GroupShards();
  SHOAL_RETURN_IF_ERROR(tables->AllocateShards(stream));
  std::vector<FeatureView>& features = tables->features_;
  for (const LocalTablesSpec::Feature& feature : tables->spec_.features) {
    const bool is_sequence = feature.pooling == Pooling::kNone;
    features.push_back(
        {.table = tables->view_of_[feature.shard],
         .column = static_cast<uint32_t>(feature.column),
         .pooling = feature.pooling,
         .stride =
             static_cast<uint32_t>(is_sequence ? feature.stride : tables->spec_.vector_stride),
         .rows_from = tables->spec_.joins_sequences ? 0 : static_cast<int32_t>(features.size()),
         .role = feature.role});
  }
  SHOAL_RETURN_IF_ERROR(tables->device_features_.Assign(device, stream, features));
  return tables;
}

// Puts the shards of each launch side by side, so that its runs are too once the ids are sorted.
void LocalTables::GroupShards() {
  std::vector<bool> aligned(spec_.shards.size(), spec_.vector_stride % 4 == 0);
  for (const LocalTablesSpec::Feature& feature : spec_.features) {
    if (feature.column % 4 != 0 || feature.stride % 4 != 0) aligned[feature.shard] = false;
  }
  std::vector<size_t> launch_of;
  std::vector<std::vector<int>> members;
  for (int shard = 0; shard < std::ssize(spec_.shards); ++shard) {
    const TableSpec& table = TableOf(shard);
    const int dim = BlockDim(table, spec_.shards[shard]);
    Launch mine = {.tables = {.layout = RowLayoutFor(dim, aligned[shard] && dim % 4 == 0),
                              .blocks = spec_.shards[shard].cols / dim,
                              .storage = table.dtype}};
    if (table.trainable) mine.optimizer = table.optimizer;
    const auto kind = [](const Launch& launch) {
      return std::tie(launch.tables.layout, launch.tables.blocks, launch.tables.storage,
                      launch.optimizer);
    };
    const size_t index = std::ranges::find(launches_, kind(mine), kind) - launches_.begin();
    if (index == launches_.size()) launches_.push_back(mine);
    members.resize(launches_.size());
    members[index].push_back(shard);
    launch_of.push_back(index);
  }
  for (int32_t index = 0; index < std::ssize(spec_.features); ++index) {
    TableGroup& group = launches_[launch_of[spec_.features[index].shard]].tables;
    if (spec_.features[index].pooling != Pooling::kNone) {
      ++group.features;
      continue;
    }
    if (group.sequences++ == 0) group.first_sequence = index;
    group.end_sequence = index + 1;
  }
  for (int32_t index = 0; index < std::ssize(launches_); ++index) {
    TableGroup& group = launches_[index].tables;
    group.index = index;
    group.first_table = static_cast<int32_t>(shard_of_.size());
    shard_of_.insert(shard_of_.end(), members[index].begin(), members[index].end());
    group.end_table = static_cast<int32_t>(shard_of_.size());
  }
}

void LocalTables::PlaceTasks() {
  int64_t bags = 0;
  for (Launch& launch : launches_) {
    launch.tables.first_task = static_cast<int32_t>(bags);
    bags += launch.tables.features * spec_.max_samples;
  }
  for (TableView& view : views_) view.first_task = launches_[view.group].tables.first_task;
}

absl::Status LocalTables::GrowTo(Stream& stream, int64_t samples) {
  if (samples <= spec_.max_samples) return absl::OkStatus();
  SHOAL_RETURN_IF_ERROR(CheckVectorCount(samples, spec_.vector_stride));
  spec_.max_samples = samples;
  PlaceTasks();
  const std::vector<TableView> views = KernelViews();
  stream.Copy(device_views_.data(), views.data(), std::ssize(views));
  return stream.Synchronize();
}

absl::Status LocalTables::AllocateShards(Stream& stream) {
  dropped_ = storage_.New<uint64_t>(1);
  SHOAL_RETURN_IF_ERROR(storage_.status());
  for (const Launch& launch : launches_) {
    for (int32_t index = launch.tables.first_table; index < launch.tables.end_table; ++index) {
      const int shard = shard_of_[index];
      view_of_[shard] = index;
      TableView& view = views_.emplace_back(
          AllocateShard(storage_, TableOf(shard), spec_.shards[shard], spec_.seed));
      if (!storage_.status().ok() || view.rows > kInCache) {
        return BadInput(
            "table '", TableOf(shard).name, "' does not fit: ",
            storage_.status().ok() ? "a shard has at most 2^39 rows" : storage_.status().message(),
            "; lower the tables' rows or dim, choose another placement, a narrower dtype or an "
            "optimizer with less state, or add ranks");
      }
      const bool may_lack_rows =
          view.keyed || std::ranges::any_of(spec_.features, [&](const auto& feature) {
            return feature.role == IdRole::kDrawn && feature.shard == shard;
          });
      view.first_key =
          std::exchange(total_rows_, total_rows_ + view.rows + (may_lack_rows ? 1 : 0));
      view.group = launch.tables.index;
    }
  }
  PlaceTasks();
  if (const absl::Status status = BuildCache(stream); !status.ok()) {
    return BadInput("the cached tables do not fit: ", status.message());
  }
  SHOAL_RETURN_IF_ERROR(BuildKeyIndex(stream));
  // Values are set last, so that a model which cannot fit is refused before any page is touched.
  for (const int shard : shard_of_) {
    SHOAL_RETURN_IF_ERROR(
        InitializeShard(device_, stream, TableOf(shard), ViewOf(shard), spec_.seed));
  }
  return device_views_.Assign(device_, stream, KernelViews());
}

absl::Status LocalTables::BuildCache(Stream& stream) {
  if (std::ranges::none_of(spec_.shards, IsInHostMemory, &Shard::placement))
    return absl::OkStatus();
  std::vector<RowCache::Member> members;
  members.reserve(shard_of_.size());
  for (const int shard : shard_of_) {
    members.push_back({TableOf(shard), spec_.shards[shard], views_[view_of_[shard]]});
  }
  cache_ = std::make_unique<RowCache>(device_, spec_.batches_in_flight);
  return cache_->Build(stream, members);
}

absl::Status LocalTables::BuildKeyIndex(Stream& stream) {
  if (std::ranges::none_of(views_, &TableView::keyed)) return absl::OkStatus();
  index_ = std::make_unique<KeyIndex>(device_, spec_.seed, spec_.keys_are_hashes);
  for (const int shard : shard_of_) {
    SHOAL_RETURN_IF_ERROR(index_->Add(TableOf(shard), spec_.shards[shard]));
  }
  return index_->Finish(stream, std::ssize(spec_.features));
}

absl::Status LocalTables::Reserve(IdBatch& batch, int64_t samples, int64_t id_count) const {
  SHOAL_CHECK(samples <= spec_.max_samples);
  // A sort key holds a row's number and a position.
  const int64_t limit =
      std::min(kMaxIdsPerBatch, (int64_t{1} << std::min(62, 64 - BitsFor(total_rows_))) - 1);
  if (id_count > limit) {
    return BadInput("a batch has ", id_count, " ids for one rank, and the limit is ", limit,
                    "; use a smaller batch");
  }
  if (spec_.joins_sequences) SHOAL_RETURN_IF_ERROR(CheckVectorCount(id_count, spec_.vector_stride));
  if (id_count >= batch.capacity) {
    batch.capacity = id_count + id_count / 4 + 1;
    Allocate(batch);
    if (const absl::Status status = batch.storage->status(); !status.ok()) {
      batch = {};
      return WithContext(status, Cat("making room for ", id_count, " ids"));
    }
  }
  ResolveIds& resolve = batch.grouping.resolved;
  resolve.bags.samples = static_cast<int32_t>(samples);
  resolve.id_count = static_cast<int32_t>(id_count);
  resolve.id_room =
      static_cast<int32_t>(prepares_in_graphs() ? std::min(batch.capacity, limit) : 0);
  resolve.position_bits = BitsFor(resolve.most_ids());
  return absl::OkStatus();
}

void LocalTables::Allocate(IdBatch& batch) const {
  Arena& arena = batch.storage.emplace(device_);
  const int64_t ids = batch.capacity;
  const int64_t bags = std::ssize(spec_.features) * spec_.max_samples;
  const int64_t pieces = MaxPieces(ids);
  int64_t sum_stride = 0;
  bool rounds_by_key = false;
  for (const TableView& view : views_) {
    rounds_by_key |= view.keyed && view.storage != DType::kFp32;
    if (view.sums_gradients) sum_stride = std::max(sum_stride, RoundUp(view.dim(), 4));
  }

  batch.offsets = arena.New<int32_t>(bags + 1);
  batch.fault = arena.New<IdFault>(1, Memory::kStaging);
  batch.counters = arena.New<int32_t>(CounterCount());
  if (cache_) batch.cache = cache_->AllocateBatch(arena, ids);
  if (!arena.status().ok()) return;
  if (index_) batch.keys = index_->AllocateBatch(arena, ids, batch.counters + kFirstKeyCounter);
  batch.grouping = {
      .resolved = {.bags = {.tables = device_views_.data(),
                            .features = device_features_.data(),
                            .table_count = static_cast<int32_t>(shard_of_.size()),
                            .feature_count = static_cast<int32_t>(spec_.features.size()),
                            .offsets = batch.offsets},
                   .total_rows = total_rows_,
                   .refs = arena.New<TaggedAddress>(ids),
                   .bag_of = arena.New<int32_t>(ids),
                   .keys = arena.New<uint64_t>(ids),
                   .bad_mark = batch.counters,
                   .tasks = arena.New<LookupTask>(bags),
                   .task_counts = batch.counters + kFirstTaskCounter},
      .spare_keys = arena.New<uint64_t>(ids),
      .run_starts = arena.New<int32_t>(ids),
      .groups = {.occurrences = arena.New<Occurrence>(ids),
                 .runs = arena.New<Run>(ids),
                 .run_keys = arena.New<uint64_t>(rounds_by_key ? ids : 0),
                 .first_run = arena.New<int32_t>(std::ssize(shard_of_) + 1),
                 .pieces = arena.New<Piece>(pieces),
                 .piece_count = batch.counters + 1,
                 .piece_sums = arena.New<float>(pieces * sum_stride),
                 .sum_stride = sum_stride,
                 .arrivals = arena.New<int32_t>(pieces),
                 .max_pieces = static_cast<int32_t>(pieces)}};
  // That scratch is free again before a cache redirects the runs.
  batch.grouping.groups.run_rows = reinterpret_cast<uint32_t*>(batch.grouping.run_starts);
}

void LocalTables::Resolve(Stream& stream, IdBatch& batch, const IdArrays& arrays,
                          bool for_update) const {
  if (launches_.empty()) return;
  ResolveIds& resolve = batch.grouping.resolved;
  resolve.ids = arrays.ids;
  resolve.id_type = arrays.type;
  resolve.bags.id_weights = arrays.weights;
  stream.ZeroBytes(batch.counters, CounterCount() * int64_t{sizeof(int32_t)});
  stream.Launch(CompleteCumsum{.lengths = arrays.lengths,
                               .count = std::ssize(spec_.features) * resolve.bags.samples,
                               .offsets = batch.offsets});
  stream.Launch(resolve);
  stream.Launch(ReportIdFault{.resolved = resolve, .fault = batch.fault});
  Account(stream, [&] { return WorkOf(resolve); });
  if (index_) index_->Resolve(stream, batch, for_update);
}

void LocalTables::Group(Stream& stream, const IdBatch& batch, bool for_update) const {
  const auto trains = [](const Launch& launch) { return launch.optimizer.has_value(); };
  const bool updates = for_update && std::ranges::any_of(launches_, trains);
  if (updates || (cache_ && cache_->has_slots())) {
    stream.Launch(batch.grouping);
    Account(stream, [&] { return WorkOf(batch.grouping); });
  }
  if (!cache_) return;
  cache_->Start(stream, batch, /*counted=*/for_update);
  if (!looks_ahead()) return;
  cache_->Assign(stream, batch);
  if (updates) RouteRuns(stream, batch, batch.grouping.groups, batch.capacity);
}

void LocalTables::Fetch(Stream& stream, const IdBatch& batch) const {
  if (cache_ && looks_ahead()) cache_->Swap(stream, batch);
}

void LocalTables::Lookup(Stream& stream, const IdBatch& batch, const Matrix& vectors,
                         const Matrix& tokens) const {
  SHOAL_CHECK(vectors.stride == spec_.vector_stride);
  if (cache_ && looks_ahead()) {
    cache_->FetchLate(stream, batch);
  } else if (cache_) {
    cache_->Assign(stream, batch);
    cache_->Swap(stream, batch);
  }
  // A cache that looks ahead has marked the batch's slots as changed. Another does so only if an
  // Update follows.
  if (index_)
    index_->StartRows(stream, batch, cache_ && !looks_ahead() ? cache_->tables() : nullptr);
  for (const Launch& launch : launches_) {
    const ResolveIds& resolved = batch.grouping.resolved;
    if (launch.tables.features > 0) {
      stream.Launch(shoal::Lookup{
          .resolved = resolved, .group = launch.tables, .vectors = vectors, .shape = spec_.shape});
    }
    if (launch.tables.sequences > 0) {
      stream.Launch(LookupTokens{resolved, launch.tables, tokens, batch.capacity});
    }
    Account(stream, [&] { return LookupWork({views_, features_}, launch.tables, batch, vectors); });
  }
}

void LocalTables::SumLongRuns(Stream& stream, const IdBatch& batch, const Matrix& gradient) const {
  SHOAL_CHECK(gradient.stride == spec_.vector_stride);
  if (batch.grouping.groups.sum_stride == 0) return;
  const auto has_vectors = [](const Launch& launch) {
    return kRowLayouts[launch.tables.layout].vector > 1;
  };
  stream.Launch(shoal::SumLongRuns{.tables = device_views_.data(),
                                   .groups = batch.grouping.groups,
                                   .gradient = gradient,
                                   .aligned = std::ranges::all_of(launches_, has_vectors)});
  Account(stream, [] { return KernelWork{"SumLongRuns"}; });  // Its bytes count with the update's.
}

void LocalTables::RouteRuns(Stream& stream, const IdBatch& batch, const RowGroups& rows,
                            int64_t max_runs) const {
  if (cache_) cache_->Route(stream, batch, rows, max_runs);
}

std::vector<UpdateRows> LocalTables::Updates(const IdBatch& batch, const Matrix& gradient,
                                             const StepValues* step, const int32_t* skip) const {
  std::vector<UpdateRows> updates;
  for (const auto& [group, optimizer] : launches_) {
    if (!optimizer) continue;
    updates.push_back({.optimizer = *optimizer,
                       .tables = device_views_.data(),
                       .group = group,
                       .rows = batch.grouping.groups,
                       .max_runs = batch.capacity,
                       .gradient = gradient,
                       .step = step,
                       .skip = skip,
                       .bad_mark = batch.grouping.resolved.bad_mark,
                       .dropped = dropped_,
                       .shape = spec_.shape});
  }
  return updates;
}

void LocalTables::Update(Stream& stream, const IdBatch& batch, const Matrix& gradient,
                         const StepValues* step, const int32_t* skip) const {
  const std::vector<UpdateRows> updates = Updates(batch, gradient, step, skip);
  if (updates.empty()) return;
  SumLongRuns(stream, batch, gradient);
  if (!looks_ahead()) RouteRuns(stream, batch, batch.grouping.groups, batch.capacity);
  for (const UpdateRows& update : updates) {
    if (SparseRules()[update.optimizer.rule].gradient_only) {
      for (int32_t index = update.group.first_table; index < update.group.end_table; ++index) {
        const TableView& view = views_[index];
        stream.ZeroBytes(view.element_states, view.rows * view.dim() * SizeOf(DType::kFp32));
        stream.ZeroBytes(view.row_states, view.rows * view.blocks * SizeOf(DType::kFp32));
      }
    }
    stream.Launch(update);
    Account(stream, [&] { return WorkOf(update, {views_, features_}, batch); });
  }
}

absl::Status LocalTables::TakeFault(IdBatch& batch) const {
  if (batch.fault == nullptr || batch.fault->kind == IdFault::kNone) return absl::OkStatus();
  const IdFault fault = std::exchange(*batch.fault, {});
  return IdFaultError(fault, TableOf(spec_.features[fault.feature].shard),
                      batch.grouping.resolved.id_count);
}

std::vector<NamedTensor> LocalTables::Tensors() const {
  std::vector<NamedTensor> tensors;
  for (const int shard : shard_of_) {
    if (TableOf(shard).keyed) continue;
    std::ranges::move(ShardTensors(TableOf(shard), ViewOf(shard)), std::back_inserter(tensors));
  }
  return tensors;
}

absl::Status LocalTables::SyncCache(Stream& stream, Sync sync) const {
  return cache_ ? cache_->Synchronize(stream, sync) : absl::OkStatus();
}

void LocalTables::SyncCache(Stream& stream, Sync sync, int shard, Range rows) const {
  if (cache_) cache_->Synchronize(stream, sync, view_of_[shard], rows);
}

}  // namespace shoal
