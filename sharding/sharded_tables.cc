#include "sharding/sharded_tables.h"

#include <algorithm>
#include <array>
#include <tuple>
#include <utility>

#include "sharding/sets/owned_tables.h"
#include "sharding/sets/table_set.h"

namespace shoal {
namespace {

// All tables of a model that runs on one rank. Nothing moves: they work on the destination itself.
class LoneTables : public TableSet {
 public:
  using TableSet::TableSet;

  absl::Status Build(Stream& stream) override { return BuildWholeTables(stream); }
  void PoolLocally(Stream& stream, const SetBatch& batch) const override {
    tables().Lookup(stream, batch.ids, spec_.destination.values);
  }
  void Update(Stream& stream, const SetBatch& batch, const StepValues* step,
              const int32_t* skip) const override {
    tables().Update(stream, batch.ids, spec_.destination.gradient, step, skip);
  }
};

// The ids of each feature of the set's LocalTables on a rank.
std::vector<int64_t> IdsByFeature(const SetRoute& route, const BatchCounts& counts, int rank) {
  std::vector<int64_t> ids;
  for (const Served& served : route.served[rank]) {
    int64_t& sum = ids.emplace_back();
    for (const int sender : route.senders) sum += counts.ids(sender)[served.source];
  }
  for (const Drawn& drawn : route.drawn[rank]) ids.push_back(drawn.count);
  return ids;
}

}  // namespace

ShardedTables::ShardedTables(Links& links, Device& device, ShardedTablesSpec spec)
    : links_(links),
      device_(device),
      spec_(std::move(spec)),
      routes_(spec_, links.world()),
      router_(spec_, routes_, links.world(), device),
      fetched_(spec_, routes_, sets_, links.world(), device),
      negatives_(spec_, routes_, sets_, links, device),
      ids_(links.NewTransfer(kIdTransfer)),
      inside_node_(links.NewTransfer("the exchange inside a node", /*carries_vectors=*/true)),
      vectors_(links.NewTransfer("the exchange of vectors", /*carries_vectors=*/true)),
      gradients_(links.NewTransfer("the exchange of gradients", /*carries_vectors=*/true)),
      replica_sum_(links.NewTransfer(kReplicaTransfer)) {}

absl::StatusOr<std::unique_ptr<ShardedTables>> ShardedTables::Create(Links& links, Device& device,
                                                                     Stream& stream,
                                                                     ShardedTablesSpec spec,
                                                                     const ShardedTables* earlier) {
  std::unique_ptr<ShardedTables> tables(new ShardedTables(links, device, std::move(spec)));
  SHOAL_RETURN_IF_ERROR(tables->BuildSets(stream, earlier));
  return tables;
}

absl::Status ShardedTables::BuildSets(Stream& stream, const ShardedTables* earlier) {
  const World& world = links_.world();
  SHOAL_RETURN_IF_ERROR(router_.Build(stream));
  for (const SetRoute& route : routes_.sets) {
    if (route.kind == SetKind::kLone) {
      sets_.push_back(std::make_unique<LoneTables>(spec_, route, world, device_));
    } else if (route.kind == SetKind::kReplicated) {
      auto replicas = std::make_unique<ReplicatedTables>(spec_, route, world, device_);
      replicas_ = replicas.get();
      sets_.push_back(std::move(replicas));
    } else {
      sets_.push_back(std::make_unique<OwnedTables>(spec_, route, world, device_));
    }
    if (earlier != nullptr) sets_.back()->ShareShardsOf(*earlier->sets_[sets_.size() - 1]);
    SHOAL_RETURN_IF_ERROR(sets_.back()->Build(stream));
  }
  if (routes_.fetches_rows) SHOAL_RETURN_IF_ERROR(fetched_.Build(stream));
  return negatives_.Build();
}

bool ShardedTables::Has(SetKind kind) const {
  return std::ranges::count(routes_.sets, kind, &SetRoute::kind) > 0;
}

absl::Status ShardedTables::PackIds(Stream& stream, const Batch& batch, Buffers& buffers) {
  buffers.sets.resize(sets_.size());
  buffers.routed.bags.resize(sets_.size());
  const auto captured = [&] {
    std::vector<std::tuple<int64_t, const int32_t*, const void*, const float*, const void*>> arrays;
    for (size_t i = 0; i < sets_.size(); ++i) {
      const BagsOut bags = buffers.routed.bags[i].out();
      arrays.emplace_back(buffers.sets[i].ids.capacity, bags.lengths, bags.ids, bags.weights,
                          buffers.sets[i].tokens.vectors.data());
    }
    return arrays;
  };
  const auto before = captured();
  absl::Status status = links_.world().size() == 1
                            ? links_.world().Agree(PackLone(stream, batch, buffers))
                            : PackForOthers(stream, batch, buffers);
  buffers.moved = captured() != before;
  if (buffers.moved) buffers.graphs = {};
  return status;
}

absl::Status ShardedTables::PackLone(Stream& stream, const Batch& batch, Buffers& buffers) {
  if (sets_.empty()) return absl::OkStatus();
  BagBuffers& bags = buffers.routed.bags[0];
  const SetRoute& route = routes_.sets[0];
  SHOAL_RETURN_IF_ERROR(bags.Upload(device_, stream, batch, route.weighted,
                                    std::ssize(route.drawn[0]), route.DrawnIds(0)));
  SHOAL_RETURN_IF_ERROR(sets_[0]->ReserveIds(stream, bags, buffers.sets[0]));
  std::vector<int64_t>& ids = buffers.sets[0].ids.feature_ids = batch.ids_per_feature;
  for (const Drawn& drawn : route.drawn[0]) ids.push_back(drawn.count);
  return negatives_.Reserve(buffers.drawn);
}

// The ranks agree on the outcome only when one of them may have run out of memory, which ends after
// the first few batches.
absl::Status ShardedTables::PackForOthers(Stream& stream, const Batch& batch, Buffers& buffers) {
  const World& world = links_.world();
  const BatchCounts counts(batch.all_counts, routes_, world.size());
  bool in_doubt = router_.MayGrow(counts, buffers.routed) || has_failed_;
  for (size_t i = 0; i < sets_.size(); ++i) in_doubt |= sets_[i]->MayGrow(counts, buffers.sets[i]);
  absl::Status packed = router_.Pack(stream, batch, counts, buffers.routed);
  for (size_t i = 0; i < sets_.size() && packed.ok(); ++i) {
    packed = sets_[i]->ReserveIds(stream, buffers.routed.bags[i], buffers.sets[i]);
    if (packed.ok()) packed = sets_[i]->SizeMessages(stream, counts, buffers.sets[i]);
    buffers.sets[i].ids.feature_ids = IdsByFeature(routes_.sets[i], counts, world.rank());
  }
  if (packed.ok()) packed = negatives_.Reserve(buffers.drawn);
  if (packed.ok() && routes_.fetches_rows) {
    packed = fetched_.Load(stream, batch, counts, buffers.fetched);
  }
  if (in_doubt) packed = world.Agree(packed);
  if (packed.ok()) return packed;
  has_failed_ = true;
  buffers.routed.room.clear();  // So a smaller batch can still run.
  for (SetBatch& set : buffers.sets) set.tokens.room.clear();
  return packed;
}

void ShardedTables::StartIds(Stream& stream) {
  if (std::ranges::all_of(routes_.sets, &SetRoute::is_local)) return;
  ids_->Start(stream, std::array{router_.exchange()});
}

void ShardedTables::FinishIds(Stream& stream, Buffers& buffers, const StepValues* training_step,
                              bool again) {
  const bool for_update = training_step != nullptr;
  buffers.draws = for_update && !spec_.negatives.empty();
  if (routes_.fetches_rows) fetched_.Prepare(stream, buffers.fetched, for_update);
  ids_->Finish(stream);
  IdRouter::Deliver(stream, buffers.routed);
  const auto for_each_set = [&](Graph& graph, const auto& work) {
    const auto run = [&](bool in_graph) {
      for (size_t i = 0; i < sets_.size(); ++i) {
        if (sets_[i]->tables().prepares_in_graphs() == in_graph) work(i);
      }
    };
    stream.Replay(graph, [&] { run(/*in_graph=*/true); });
    run(/*in_graph=*/false);
  };
  const auto group = [&](size_t i) {
    sets_[i]->tables().Group(stream, buffers.sets[i].ids, for_update);
  };
  Buffers::Graphs& graphs = buffers.graphs;
  Graph& training = again ? graphs.prepare_again : graphs.prepare_update;
  for_each_set(for_update ? training : graphs.prepare_lookup, [&](size_t i) {
    SetBatch& batch = buffers.sets[i];
    const BagsOut bags = buffers.routed.bags[i].out();
    sets_[i]->Locate(stream, bags.lengths, router_.bucket_lengths(), batch);
    sets_[i]->tables().Resolve(stream, batch.ids, {bags.lengths, bags.ids, bags.type, bags.weights},
                               for_update && !again);
    if (!buffers.draws) group(i);
  });
  if (!buffers.draws) return;
  negatives_.Draw(stream, buffers.sets, buffers.drawn, training_step);
  for_each_set(graphs.group_drawn, group);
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

std::vector<AllToAll> ShardedTables::ExchangesOn(const Hop* (TableSet::*hop)() const,
                                                 const Buffers& buffers, bool gradients) const {
  std::vector<AllToAll> exchanges;
  for (size_t i = 0; i < sets_.size(); ++i) {
    if (const Hop* own = ((*sets_[i]).*hop)()) {
      exchanges.push_back(own->Exchange(buffers.sets[i].hop, gradients));
    }
  }
  return exchanges;
}

std::vector<AllToAll> ShardedTables::LastExchanges(const Buffers& buffers, bool gradients) const {
  std::vector<AllToAll> exchanges = ExchangesOn(&TableSet::last_hop, buffers, gradients);
  fetched_.ListExchanges(buffers.sets, buffers.fetched, gradients, exchanges);
  return exchanges;
}

void ShardedTables::StartLookup(Stream& stream, Buffers& buffers) {
  Replay(stream, buffers.graphs.pool, buffers, &TableSet::Pool);
  if (Has(SetKind::kRelayed)) {
    inside_node_->Start(stream, ExchangesOn(&TableSet::node_hop, buffers, /*gradients=*/false));
    inside_node_->Finish(stream);
    Replay(stream, buffers.graphs.relay_vectors, buffers, &TableSet::RelayVectors);
  }
  vectors_->Start(stream, LastExchanges(buffers, /*gradients=*/false));
  Replay(stream, buffers.graphs.pool_locally, buffers, &TableSet::PoolLocally);
  if (buffers.draws) negatives_.StartLookup(stream, buffers.sets, buffers.drawn);
}

void ShardedTables::FinishLookup(Stream& stream, Buffers& buffers) {
  vectors_->Finish(stream);
  Replay(stream, buffers.graphs.place, buffers, &TableSet::PlaceVectors);
  if (routes_.fetches_rows) fetched_.PlaceVectors(stream, buffers.fetched);
  if (buffers.draws) negatives_.FinishLookup(stream);
}

void ShardedTables::StartUpdate(Stream& stream, Buffers& buffers, const StepValues* step) {
  negatives_.StartGradients(stream);
  Replay(stream, buffers.graphs.pack, buffers, &TableSet::PackGradients);
  if (routes_.fetches_rows) fetched_.PackGradients(stream, buffers.fetched, step);
  gradients_->Start(stream, LastExchanges(buffers, /*gradients=*/true));
  negatives_.FinishGradients(stream, buffers.sets);
  if (replicas_ != nullptr) {
    stream.Replay(buffers.graphs.sum_replicas,
                  [&] { replicas_->SumGradients(stream, buffers.sets.back(), step); });
  }
  // Transfers run in order, so the gradients reach their shards before any later sum starts.
  if (Has(SetKind::kRelayed)) {
    gradients_->Finish(stream);
    Replay(stream, buffers.graphs.relay_gradients, buffers, &TableSet::RelayGradients);
    inside_node_->Start(stream, ExchangesOn(&TableSet::node_hop, buffers, /*gradients=*/true));
  }
  if (replicas_ != nullptr) replica_sum_->Start(stream, std::span(&replicas_->gradients(), 1));
}

void ShardedTables::FinishUpdate(Stream& stream, Buffers& buffers, const StepValues* step,
                                 const int32_t* skip) {
  gradients_->Finish(stream);
  inside_node_->Finish(stream);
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

std::vector<const LocalTables*> ShardedTables::Parts() const {
  std::vector<const LocalTables*> parts;
  parts.reserve(sets_.size());
  for (const auto& set : sets_) parts.push_back(&set->tables());
  return parts;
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

std::vector<KeyedShard> ShardedTables::KeyedShards() const {
  std::vector<KeyedShard> shards;
  for (const auto& set : sets_) {
    const LocalTables& tables = set->tables();
    for (int i = 0; i < std::ssize(tables.shards()); ++i) {
      if (tables.ViewOf(i).keyed) shards.push_back(tables.KeyedShardOf(i));
    }
  }
  return shards;
}

absl::StatusOr<std::vector<ScoredIds>> ShardedTables::TakeScoredIds(Stream& stream) const {
  std::vector<ScoredIds> by_feature(spec_.features.size());
  for (size_t set = 0; set < sets_.size(); ++set) {
    const KeyIndex* index = sets_[set]->tables().key_index();
    if (index == nullptr) continue;
    SHOAL_ASSIGN_OR_RETURN(const std::vector<ScoredIds> scored, index->TakeScoredIds(stream));
    const std::vector<Served>& served = routes_.sets[set].served[links_.world().rank()];
    for (size_t i = 0; i < served.size(); ++i) by_feature[served[i].feature] = scored[i];
  }
  return by_feature;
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
