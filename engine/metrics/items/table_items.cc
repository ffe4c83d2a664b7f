#include "engine/metrics/items/table_items.h"

#include <algorithm>
#include <optional>
#include <string>
#include <utility>

#include "engine/cluster/packed_bytes.h"
#include "kernels/runtime/batch.h"
#include "kernels/tables/table_rows.h"
#include "sharding/collectives/gpu_wait.h"
#include "sharding/tables/table_shard.h"

namespace shoal {
namespace {

absl::Status LoadShardRows(Stream& stream, const TableView& view, std::span<const int64_t> rows,
                           const Matrix& into) {
  return ForEachRun(rows, [&](int64_t index, int64_t count) {
    stream.Launch(CopyRows{view, rows[index], into.Block(index, 0, count, view.dim())});
    return absl::OkStatus();
  });
}

// Some whole rows of a shard without keys.
class ShardRows : public ItemShare {
 public:
  ShardRows(const TableView& view, IdRange ids) : view_(view), ids_(ids) {}

  int64_t size() const override { return ids_.count; }
  int64_t Find(uint64_t id) const override { return ids_.Find(id); }
  absl::Status Load(Stream& stream, std::span<const int64_t> places, const Matrix& into) override {
    std::vector<int64_t> rows(places.begin(), places.end());
    for (int64_t& row : rows) row += ids_.first - view_.first_row;
    return LoadShardRows(stream, view_, rows, into);
  }

 private:
  TableView view_;
  IdRange ids_;
};

// The places follow the rows, which a partition fills from its start, so a chunk has few runs.
class KeyedRows : public ItemShare {
 public:
  KeyedRows(const TableView& view, HeldKeys held)
      : view_(view), keys_(std::move(held.keys)), row_of_key_(std::move(held.rows)) {
    std::ranges::sort(rows_);
  }

  int64_t size() const override { return std::ssize(rows_); }
  int64_t Find(uint64_t id) const override {
    const auto key = std::ranges::lower_bound(keys_, id);
    if (key == keys_.end() || *key != id) return kNoPlace;
    return std::ranges::lower_bound(rows_, row_of_key_[key - keys_.begin()]) - rows_.begin();
  }
  absl::Status Load(Stream& stream, std::span<const int64_t> places, const Matrix& into) override {
    std::vector<int64_t> rows(places.size());
    std::ranges::transform(places, rows.begin(), [&](int64_t place) { return rows_[place]; });
    return LoadShardRows(stream, view_, rows, into);
  }

 private:
  TableView view_;
  std::vector<uint64_t> keys_;
  std::vector<int64_t> row_of_key_;
  std::vector<int64_t> rows_ = row_of_key_;  // By place.
};

// A range of rows, put together from the column shards.
class JoinedRows : public SpooledItems {
 public:
  JoinedRows(int64_t dim, IdRange ids) : SpooledItems(dim), ids_(ids) {}
  int64_t Find(uint64_t id) const override { return ids_.Find(id); }

 private:
  IdRange ids_;
};

IdRange RowsOfRank(const TableSpec& table, int rank, int ranks) {
  return {SliceBegin(table.rows, rank, ranks), SliceSize(table.rows, rank, ranks)};
}

// Makes a message for each rank with this shard's columns of up to `most` of that rank's rows,
// starting after the first `done`.
absl::StatusOr<std::vector<std::string>> ColumnsForEachRank(const ShardAccess& shard, int ranks,
                                                            int64_t done, int64_t most) {
  std::vector<std::string> messages(ranks);
  for (int rank = 0; rank < ranks; ++rank) {
    const IdRange rows = RowsOfRank(shard.table, rank, ranks);
    if (done >= rows.count || shard.view.rows == 0) continue;
    SHOAL_ASSIGN_OR_RETURN(
        const std::vector<float> values,
        shard.Read(TablePart::kWeights, rows.first + done, std::min(most, rows.count - done)));
    PutBytes(shard.view.first_col, messages[rank]);
    PutBytes(shard.view.dim(), messages[rank]);
    PutArray(std::span(values), messages[rank]);
  }
  return messages;
}

absl::StatusOr<std::unique_ptr<ItemShare>> JoinColumnShards(const World& world,
                                                            const ShardAccess& shard) {
  const TableSpec& table = shard.table;
  const IdRange own = RowsOfRank(table, world.rank(), world.size());
  auto joined = std::make_unique<JoinedRows>(table.dim, own);
  const int64_t width = PaddedWidth(table.dim);
  const int64_t most = std::max<int64_t>(1, kValuesPerCopy / width / world.size());
  for (int64_t done = 0; done < CeilDiv(table.rows, world.size()); done += most) {
    SHOAL_ASSIGN_OR_RETURN(const std::vector<std::string> messages,
                           world.Agree(ColumnsForEachRank(shard, world.size(), done, most)));
    const std::string received = SendToEach(world, {messages.begin(), messages.end()});
    const int64_t count = std::clamp<int64_t>(own.count - done, 0, most);
    std::vector<float> rows(count * width);
    for (std::string_view rest = received; !rest.empty();) {
      const auto first_col = TakeBytes<int32_t>(rest);
      const auto cols = TakeBytes<int32_t>(rest);
      for (int64_t row = 0; row < count; ++row) {
        TakeArray(rest, std::span(rows).subspan(row * width + first_col, cols));
      }
    }
    SHOAL_RETURN_IF_ERROR(world.Agree(joined->Append(rows)));
  }
  return joined;
}

absl::StatusOr<std::unique_ptr<ItemShare>> WholeRowsOf(const World& world,
                                                       const ShardedTables& tables, int table,
                                                       const TableView& view, Stream& stream) {
  for (const KeyedShard& shard : tables.KeyedShards()) {
    if (shard.table != table) continue;
    SHOAL_ASSIGN_OR_RETURN(HeldKeys held, shard.ReadKeys(stream));
    return std::make_unique<KeyedRows>(shard.view, std::move(held));
  }
  const bool is_replica = tables.spec().plan.tables[table].sharding == Sharding::kReplicated;
  return std::make_unique<ShardRows>(
      view, is_replica ? RowsOfRank(tables.spec().tables[table], world.rank(), world.size())
                       : IdRange{view.first_row, view.rows});
}

}  // namespace

absl::StatusOr<std::unique_ptr<ItemShare>> ItemsOfShards(Cluster& cluster,
                                                         const ShardedTables& tables, int table) {
  const World& world = cluster.world;
  const GpuWait wait(world, *cluster.device, "the GPU to hand over the items");
  SHOAL_ASSIGN_OR_RETURN(const auto stream, world.Agree(cluster.device->NewStream(Priority::kLow)));
  SHOAL_RETURN_IF_ERROR(world.Agree(tables.SyncCaches(*stream, Sync::kWriteBack)));
  TableView view;  // It has no rows on a rank without a shard.
  for (const auto& shard : tables.Shards()) {
    if (shard.first == table) view = shard.second;
  }
  const TablePlan& plan = tables.spec().plan.tables[table];
  if (plan.sharding == Sharding::kColumn && plan.shards.size() > 1) {
    return JoinColumnShards(world, {*cluster.device, *stream, tables.spec().tables[table], view});
  }
  return world.Agree(WholeRowsOf(world, tables, table, view, *stream));
}

}  // namespace shoal
