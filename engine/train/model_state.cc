#include "engine/train/model_state.h"

#include <algorithm>
#include <numeric>

#include "absl/strings/str_format.h"
#include "engine/saved/tensors/keyed_tensors.h"
#include "sharding/collectives/gpu_wait.h"
#include "sharding/tables/table_shard.h"

namespace shoal {
namespace {

// What one rank holds of a keyed table.
struct KeyedShare {
  uint64_t first_key = 0;
  int64_t keys = 0;
  int64_t cells = 0;

  void Add(const KeyedShare& other) {
    keys += other.keys;
    cells += other.cells;
  }
};

}  // namespace

absl::StatusOr<std::unique_ptr<ModelState>> ModelState::Read(Cluster& cluster, const Model& model) {
  std::unique_ptr<ModelState> state(new ModelState(cluster));
  for (const NamedTensor& tensor : model.Tensors()) {
    if (!tensor.replicated || cluster.world.rank() == 0) state->tensors_.push_back({tensor});
  }
  const std::vector<TableSpec>& tables = model.tables().spec().tables;
  if (std::ranges::any_of(tables, &TableSpec::keyed)) {
    SHOAL_RETURN_IF_ERROR(cluster.world.Agree(state->ReadKeys(model.tables())));
    state->AddKeyedTensors(tables);
  }
  return state;
}

absl::Status ModelState::ReadKeys(const ShardedTables& tables) {
  SHOAL_ASSIGN_OR_RETURN(const auto stream, cluster_.device->NewStream(Priority::kLow));
  for (const KeyedShard& shard : tables.KeyedShards()) {
    const GpuWait wait(cluster_.world, *cluster_.device, "the GPU to hand over the keys");
    ShardKeys& read = shards_.emplace_back(ShardKeys{shard});
    SHOAL_ASSIGN_OR_RETURN(read.held, shard.ReadKeys(*stream));
    // A frozen table does not note the use of its rows, which must not look stale for that.
    if (!shard.index.trains) std::ranges::fill(read.held.idle_steps, 0);
    SHOAL_ASSIGN_OR_RETURN(read.sketch, shard.ReadSketch(*stream));
  }
  return absl::OkStatus();
}

// A shard holds a range of keys, so its stored rows follow those of the shards with lower keys.
void ModelState::AddKeyedTensors(const std::vector<TableSpec>& tables) {
  std::vector<KeyedShare> mine(tables.size());
  for (const auto& [shard, held, sketch] : shards_) {
    mine[shard.table] = {shard.first_key(), std::ssize(held.keys), std::ssize(sketch.places)};
  }
  const std::vector<KeyedShare> all = cluster_.world.AllGather(std::span<const KeyedShare>(mine));
  for (ShardKeys& read : shards_) {
    const TableSpec& table = tables[read.shard.table];
    const KeyedShare& own = mine[read.shard.table];
    KeyedShare before;
    KeyedShare whole;
    for (size_t i = read.shard.table; i < all.size(); i += tables.size()) {
      if (all[i].first_key < own.first_key) before.Add(all[i]);
      whole.Add(all[i]);
    }
    for (NamedTensor& tensor : ShardTensors(table, read.shard.view)) {
      tensor.rows = whole.keys;
      tensor.first_row = before.keys;
      tensor.values.rows = own.keys;
      tensors_.push_back({tensor, read.held.rows.data()});
    }
    const auto add = [&](std::string_view part, void* data, DType type, int64_t KeyedShare::*rows,
                         int64_t cols) {
      const Matrix values = {data, type, own.*rows, cols, cols};
      tensors_.push_back(
          {{TableTensorName(table, part), whole.*rows, cols, before.*rows, 0, values},
           nullptr,
           /*on_host=*/true});
    };
    add(kKeysPart, read.held.keys.data(), DType::kUint64, &KeyedShare::keys, 1);
    add(kIdleStepsPart, read.held.idle_steps.data(), DType::kUint32, &KeyedShare::keys, 1);
    if (table.min_count == 1) continue;
    add(kCountPlacesPart, read.sketch.places.data(), DType::kUint64, &KeyedShare::cells, 1);
    add(kCountWordsPart, read.sketch.words.data(), DType::kUint32, &KeyedShare::cells,
        CountCell::kWords);
  }
}

absl::StatusOr<std::string> ModelState::Digest() const {
  const GpuWait wait(cluster_.world, *cluster_.device, "the GPU to hash the model");
  SHOAL_ASSIGN_OR_RETURN(const uint64_t mine, HashTensors(tensors_, *cluster_.device));
  const std::vector<uint64_t> sums = cluster_.world.AllGatherOne(mine);
  return absl::StrFormat("%016x", std::accumulate(sums.begin(), sums.end(), uint64_t{0}));
}

}  // namespace shoal
