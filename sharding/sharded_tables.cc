#include "sharding/sharded_tables.h"

#include <algorithm>
#include <functional>
#include <utility>

#include "sharding/sets/owned_tables.h"
#include "sharding/sets/table_set.h"

namespace shoal {
namespace {

// All tables of a model that runs on one rank. Nothing moves: they work on the destination itself.
class LoneTables : public TableSet {
 public:
  using TableSet::TableSet;

  absl::Status Build(Stream& stream, std::span<const int> features) override {
    weighted_ = FormatFor(features).weighted;
    return BuildWholeTables(stream, features);
  }
  absl::Status PackIds(Stream& stream, const Batch& batch, const BagsIn& /*slice*/,
                       SetBatch& out) override {
    SHOAL_RETURN_IF_ERROR(out.bags.Upload(device(), stream, batch, weighted_));
    return ReserveIds(out);
  }
  void PoolLocally(Stream& stream, const SetBatch& batch) const override {
    tables().Lookup(stream, batch.ids, spec().destination.values);
  }
  void Update(Stream& stream, const SetBatch& batch, const StepValues* step,
              const int32_t* skip) const override {
    tables().Update(stream, batch.ids, spec().destination.gradient, step, skip);
  }

 private:
  bool weighted_ = false;
};

}  // namespace

ShardedTables::ShardedTables(Links& links, Device& device, ShardedTablesSpec spec)
    : links_(links),
      device_(device),
      spec_(std::move(spec)),
      weighted_(std::ranges::any_of(spec_.weighted, std::identity())),
      bucket_rows_(spec_.features.size()),
      ids_(links.NewTransfer(kIdTransfer)),
      vectors_(links.NewTransfer("the exchange of vectors", /*carries_vectors=*/true)),
      gradients_(links.NewTransfer("the exchange of gradients", /*carries_vectors=*/true)),
      replica_sum_(links.NewTransfer("the sum of the replicated tables' gradients")) {}

absl::StatusOr<std::unique_ptr<ShardedTables>> ShardedTables::Create(Links& links, Device& device,
                                                                     Stream& stream,
                                                                     ShardedTablesSpec spec) {
  std::unique_ptr<ShardedTables> tables(new ShardedTables(links, device, std::move(spec)));
  SHOAL_RETURN_IF_ERROR(tables->BuildSets(stream));
  return tables;
}

absl::Status ShardedTables::BuildSets(Stream& stream) {
  std::vector<int> lone;
  std::vector<int> by_column;
  std::vector<int> by_row;
  std::vector<int> replicated;
  for (int feature = 0; feature < std::ssize(spec_.features); ++feature) {
    const TablePlan& plan = spec_.plan.tables[spec_.features[feature].table];
    if (links_.world().size() == 1) {
      lone.push_back(feature);
    } else if (CutsRows(plan.sharding)) {
      by_row.push_back(feature);
      bucket_rows_[feature] = plan.shards.front().rows;
    } else {
      (plan.sharding == Sharding::kReplicated ? replicated : by_column).push_back(feature);
    }
  }
  const auto add = [&](const std::vector<int>& features, const auto& make) {
    if (features.empty()) return absl::OkStatus();
    return sets_.emplace_back(make(spec_, links_, device_))->Build(stream, features);
  };
  SHOAL_RETURN_IF_ERROR(
      add(lone, [](auto&... arguments) { return std::make_unique<LoneTables>(arguments...); }));
  SHOAL_RETURN_IF_ERROR(add(by_column, NewColumnTables));
  SHOAL_RETURN_IF_ERROR(add(by_row, NewRowTables));
  if (replicated.empty()) return absl::OkStatus();
  auto replicas = std::make_unique<ReplicatedTables>(spec_, links_, device_);
  replicas_ = replicas.get();
  return sets_.emplace_back(std::move(replicas))->Build(stream, replicated);
}

absl::Status ShardedTables::PackIds(Stream& stream, const Batch& batch, Buffers& buffers) {
  buffers.sets.resize(sets_.size());
  const auto captured = [&] {
    std::vector<std::pair<int64_t, const float*>> arrays;
    for (const SetBatch& set : buffers.sets)
      arrays.emplace_back(set.ids.capacity, set.bags.in().weights);
    return arrays;
  };
  const auto before = captured();
  absl::Status status = PrepareExchange(PackLocally(stream, batch, buffers), buffers);
  buffers.moved = captured() != before;
  if (buffers.moved) buffers.graphs = {};
  return status;
}

absl::Status ShardedTables::PackLocally(Stream& stream, const Batch& batch, Buffers& buffers) {
  if (links_.world().size() > 1) {
    SHOAL_RETURN_IF_ERROR(slice_.Upload(device_, stream, batch, weighted_));
    slice_.ComputeOffsets(stream);
  }
  for (size_t i = 0; i < sets_.size(); ++i) {
    SHOAL_RETURN_IF_ERROR(sets_[i]->PackIds(stream, batch, slice_.in(), buffers.sets[i]));
  }
  return absl::OkStatus();
}

// The ranks agree on the outcome only when the counts say that one of them may have failed, which
// soon becomes rare. Replicas alone swap no counts, and take that round where memory is tight.
absl::Status ShardedTables::PrepareExchange(absl::Status packed, Buffers& buffers) {
  const World& world = links_.world();
  std::optional<bool> in_doubt;
  for (size_t i = 0; i < sets_.size(); ++i) {
    if (const std::optional<bool> doubt = sets_[i]->SwapCounts(!packed.ok(), buffers.sets[i])) {
      in_doubt = in_doubt.value_or(false) || *doubt;
    }
  }
  for (size_t i = 0; i < sets_.size() && packed.ok(); ++i) {
    packed = sets_[i]->MakeRoomForArrivals(buffers.sets[i]);
  }
  const bool agrees =
      world.size() == 1 ? !packed.ok() : has_failed_ || in_doubt.value_or(spec_.memory_is_tight);
  if (agrees) packed = world.Agree(packed);
  has_failed_ |= !packed.ok();
  return packed;
}

void ShardedTables::StartIds(Stream& stream) {
  std::vector<AllToAll> exchanges;
  for (const auto& set : sets_) set->AddIdExchanges(exchanges);
  ids_->Start(stream, exchanges);
}

void ShardedTables::FinishIds(Stream& stream, Buffers& buffers, bool for_update) {
  ids_->Finish(stream);
  for (size_t i = 0; i < sets_.size(); ++i) {
    SetBatch& batch = buffers.sets[i];
    sets_[i]->DeliverIds(stream, batch);
    const BagsOut bags = batch.bags.out();
    sets_[i]->tables().Resolve(stream, batch.ids,
                               {bags.lengths, bags.ids, bags.type, bags.weights});
    sets_[i]->tables().Group(stream, batch.ids, for_update);
  }
}

void ShardedTables::FetchRows(Stream& stream, const Buffers& buffers) const {
  for (size_t i = 0; i < sets_.size(); ++i) sets_[i]->tables().Fetch(stream, buffers.sets[i].ids);
}

void ShardedTables::Replay(Stream& stream, Graph& graph, const Buffers& buffers, auto phase,
                           auto... args) const {
  stream.Replay(graph, [&] {
    for (size_t i = 0; i < sets_.size(); ++i)
      ((*sets_[i]).*phase)(stream, buffers.sets[i], args...);
  });
}

void ShardedTables::StartVectors(Stream& stream, const Buffers& buffers, bool gradients,
                                 Transfer& transfer) const {
  std::vector<AllToAll> exchanges;
  for (size_t i = 0; i < sets_.size(); ++i) {
    sets_[i]->AddVectorExchange(buffers.sets[i], gradients, exchanges);
  }
  transfer.Start(stream, exchanges);
}

void ShardedTables::StartLookup(Stream& stream, Buffers& buffers) {
  Replay(stream, buffers.graphs.pool, buffers, &TableSet::Pool);
  StartVectors(stream, buffers, /*gradients=*/false, *vectors_);
  Replay(stream, buffers.graphs.pool_locally, buffers, &TableSet::PoolLocally);
}

void ShardedTables::FinishLookup(Stream& stream, Buffers& buffers) {
  vectors_->Finish(stream);
  Replay(stream, buffers.graphs.place, buffers, &TableSet::PlaceVectors);
}

void ShardedTables::StartUpdate(Stream& stream, Buffers& buffers, const StepValues* step,
                                const int32_t* skip) {
  Replay(stream, buffers.graphs.pack, buffers, &TableSet::PackGradients);
  StartVectors(stream, buffers, /*gradients=*/true, *gradients_);
  if (replicas_ == nullptr) return;
  stream.Replay(buffers.graphs.sum_replicas,
                [&] { replicas_->SumGradients(stream, buffers.sets.back(), step, skip); });
  replica_sum_->Start(stream, std::span(&replicas_->gradients(), 1));
}

void ShardedTables::FinishUpdate(Stream& stream, Buffers& buffers, const StepValues* step,
                                 const int32_t* skip) {
  gradients_->Finish(stream);
  Replay(stream, buffers.graphs.update, buffers, &TableSet::Update, step, skip);
  if (replicas_ == nullptr) return;
  replica_sum_->Finish(stream);
  stream.Replay(buffers.graphs.update_replicas,
                [&] { replicas_->ApplyGradients(stream, buffers.sets.back(), step, skip); });
}

absl::Status ShardedTables::TakeFault(Buffers& buffers) const {
  absl::Status status;
  for (size_t i = 0; i < sets_.size(); ++i) {
    status.Update(sets_[i]->tables().TakeFault(buffers.sets[i].ids));
  }
  return status;
}

std::vector<std::pair<int, TableView>> ShardedTables::Shards() const {
  std::vector<std::pair<int, TableView>> shards;
  for (const auto& set : sets_) {
    const LocalTables& tables = set->tables();
    for (int i = 0; i < std::ssize(tables.shards()); ++i) {
      shards.emplace_back(tables.shards()[i].table, tables.ViewOf(i));
    }
  }
  return shards;
}

std::vector<NamedTensor> ShardedTables::Tensors() const {
  std::vector<NamedTensor> tensors;
  for (const auto& set : sets_) {
    for (NamedTensor& tensor : set->tables().Tensors()) {
      tensor.replicated = set.get() == replicas_;
      tensors.push_back(std::move(tensor));
    }
  }
  return tensors;
}

absl::Status ShardedTables::SyncCaches(Stream& stream, Sync sync) const {
  for (const auto& set : sets_) SHOAL_RETURN_IF_ERROR(set->tables().SyncCache(stream, sync));
  return absl::OkStatus();
}

int64_t ShardedTables::cache_slots() const {
  int64_t slots = 0;
  for (const auto& set : sets_) {
    for (const Shard& shard : set->tables().shards()) slots += shard.cache_rows;
  }
  return slots;
}

std::vector<const CacheCounts*> ShardedTables::cache_counts() const {
  std::vector<const CacheCounts*> counts;
  for (const auto& set : sets_) {
    if (set->tables().uses_host()) counts.push_back(set->tables().cache_counts());
  }
  return counts;
}

std::vector<const uint64_t*> ShardedTables::dropped_updates() const {
  std::vector<const uint64_t*> counters;
  for (const auto& set : sets_) {
    if (set.get() == replicas_ && links_.world().rank() != 0) continue;
    counters.push_back(set->tables().dropped_updates());
  }
  return counters;
}

}  // namespace shoal
