// Reading and replacing what a collection has learnt.
#include <numeric>
#include <utility>
#include <vector>

#include "engine/c_api/tables/collection.h"
#include "engine/config/limits.h"
#include "engine/config/names.h"

namespace shoal {
namespace {

constexpr char kStepsTensor[] = "steps";

}  // namespace

std::optional<OwnShard> Collection::ShardOf(int table) const {
  for (const LocalTables* part : lookups_->Parts()) {
    for (int shard = 0; shard < std::ssize(part->shards()); ++shard) {
      if (part->shards()[shard].table != table) continue;
      OwnShard own = {part->ViewOf(shard)};
      if (own.view.keyed) own.keyed = part->KeyedShardOf(shard);
      return own;
    }
  }
  return std::nullopt;
}

absl::Status Collection::SyncCaches(Sync sync) {
  for (const LocalTables* part : lookups_->Parts()) {
    SHOAL_RETURN_IF_ERROR(part->SyncCache(*own_stream_, sync));
  }
  return absl::OkStatus();
}

absl::Status Collection::BeginAtRest(TablesCall call, const absl::Status& status) {
  SHOAL_RETURN_IF_ERROR(ranks_->Begin(call, number_, status));
  last_.reset();
  absl::Status settled = lookups_->Settle(*last_stream_);
  if (settled.ok() && call != TablesCall::kReport) settled = SyncCaches(Sync::kWriteBack);
  return ranks_->world().Agree(settled);
}

absl::Status Collection::Read(Receiver receive) {
  return InTurn([&]() -> absl::Status {
    SHOAL_RETURN_IF_ERROR(BeginAtRest(TablesCall::kRead, absl::OkStatus()));
    for (int index = 0; index < std::ssize(config_.tables); ++index) {
      const TableSpec& table = config_.tables[index];
      SHOAL_ASSIGN_OR_RETURN(TensorsByPart tensors,
                             ReadTableState(table, plan_.tables[index], ShardOf(index),
                                            ranks_->world(), *device_, *own_stream_));
      for (auto& [part, tensor] : tensors) receive(Cat(table.name, ".", part), std::move(tensor));
    }
    receive(kStepsTensor, HostTensor::Of(DType::kUint64, {1}, std::vector{steps_}));
    return absl::OkStatus();
  });
}

absl::Status Collection::Write(GivenTensors given) {
  std::vector<std::pair<int, CheckedState>> states;
  std::optional<int64_t> steps;
  const auto check = [&]() -> absl::Status {
    if (const auto taken = given.extract(kStepsTensor)) {
      SHOAL_ASSIGN_OR_RETURN(const Matrix count, ViewTensor(taken.mapped(), kStepsTensor,
                                                            kHostDevice, {DType::kUint64}, {1}));
      steps = *count.At<int64_t>(0);
      if (*steps < 0 || *steps > kMaxSteps) return BadInput("steps: it cannot be ", *steps);
    }
    for (int index = 0; index < std::ssize(config_.tables); ++index) {
      if (!given.contains(Cat(config_.tables[index].name, ".weight"))) continue;
      SHOAL_ASSIGN_OR_RETURN(CheckedState state, CheckedState::Take(config_.tables[index], given));
      states.emplace_back(index, std::move(state));
    }
    if (given.empty()) return absl::OkStatus();
    return BadInput(given.begin()->first, ": no table whose weights are given has such a part");
  };
  const auto write = [&] {
    for (const auto& [index, state] : states) {
      const std::optional<OwnShard> own = ShardOf(index);
      if (own) SHOAL_RETURN_IF_ERROR(state.WriteTo(*own, *device_, *own_stream_));
    }
    steps_ = steps.value_or(steps_);
    return SyncCaches(Sync::kReload);
  };
  return InTurn([&] {
    SHOAL_RETURN_IF_ERROR(BeginAtRest(TablesCall::kWrite, check()));
    return ranks_->world().Agree(write());
  });
}

absl::StatusOr<Json> Collection::Report() {
  const World& world = ranks_->world();
  std::vector<KeyCounts> keys(config_.tables.size());
  uint64_t dropped = 0;
  const auto count = [&]() -> absl::Status {
    for (int table = 0; table < std::ssize(keys); ++table) {
      const std::optional<OwnShard> own = ShardOf(table);
      if (!own || !own->keyed) continue;
      SHOAL_ASSIGN_OR_RETURN(keys[table], own->keyed->ReadCounts(*device_, *own_stream_));
    }
    for (const LocalTables* part : lookups_->Parts()) {
      if (part->shards().empty()) continue;
      const Sharding sharding = plan_.tables[part->shards()[0].table].sharding;
      if (sharding == Sharding::kReplicated && world.rank() != 0) continue;
      uint64_t of_part = 0;
      own_stream_->Copy(&of_part, part->dropped_updates(), 1);
      SHOAL_RETURN_IF_ERROR(own_stream_->Synchronize());
      dropped += of_part;
    }
    return absl::OkStatus();
  };
  Json report;
  SHOAL_RETURN_IF_ERROR(InTurn([&] {
    SHOAL_RETURN_IF_ERROR(BeginAtRest(TablesCall::kReport, absl::OkStatus()));
    SHOAL_RETURN_IF_ERROR(world.Agree(count()));
    const std::vector<KeyCounts> all = world.AllGather<KeyCounts>(keys);
    const std::vector<uint64_t> drops = world.AllGatherOne(dropped);
    report = {{"ranks", world.size()},
              {"steps", steps_},
              {"dropped_updates", std::reduce(drops.begin(), drops.end())}};
    for (size_t index = 0; index < keys.size(); ++index) {
      const TablePlan& plan = plan_.tables[index];
      Json& table = report["tables"][config_.tables[index].name];
      table = {{"sharding", NameOf(plan.sharding, kShardingNames)},
               {"placement", NameOf(plan.placement(), kPlacementNames)}};
      if (!config_.tables[index].keyed) continue;
      KeyCounts sum;
      for (size_t i = index; i < all.size(); i += keys.size()) sum += all[i];
      table.update(Json{{"keys", sum.keys},
                        {"admitted", sum.admitted},
                        {"evicted", sum.evicted},
                        {"refused", sum.refused}});
    }
    return absl::OkStatus();
  }));
  return report;
}

}  // namespace shoal
