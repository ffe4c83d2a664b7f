#include "engine/checkpoint/disk_room.h"

#include <algorithm>
#include <string>
#include <vector>

#include "engine/cluster/in_step.h"
#include "engine/saved/run_layout.h"
#include "kernels/keyed/count_cell.h"
#include "kernels/runtime/units.h"
#include "sharding/tables/table_shard.h"

namespace shoal {
namespace {

struct CheckpointBytes {
  int64_t now = 0;
  int64_t full = 0;  // With a key in every row of the keyed tables.
};

absl::StatusOr<CheckpointBytes> MeasureCheckpoint(const World& world, Model& model) {
  SHOAL_ASSIGN_OR_RETURN(const std::vector<KeyCounts> counts, model.ReadKeyCounts());
  const auto bytes_of = [](const NamedTensor& tensor) {
    return tensor.values.rows * tensor.values.cols * SizeOf(tensor.values.type);
  };
  CheckpointBytes mine;
  for (const NamedTensor& tensor : model.Tensors()) {
    if (!tensor.replicated || world.rank() == 0) mine.now += bytes_of(tensor);
  }
  mine.full = mine.now;
  for (const KeyedShard& shard : model.tables().KeyedShards()) {
    const TableSpec& table = model.tables().spec().tables[shard.table];
    constexpr int64_t kKeyBytes = sizeof(uint64_t) + sizeof(uint32_t);
    constexpr int64_t kCellBytes = sizeof(uint64_t) + sizeof(CountCell);
    int64_t full = shard.view.rows * (kKeyBytes + (table.min_count > 1 ? kCellBytes : 0));
    for (const NamedTensor& tensor : ShardTensors(table, shard.view)) full += bytes_of(tensor);
    const double filled =
        static_cast<double>(counts[shard.table].keys) / static_cast<double>(table.rows);
    mine.now += static_cast<int64_t>(filled * static_cast<double>(full));
    mine.full += full;
  }
  CheckpointBytes sum;
  for (const CheckpointBytes& rank : world.AllGatherOne(mine)) {
    sum.now += rank.now;
    sum.full += rank.full;
  }
  return sum;
}

}  // namespace

absl::Status CheckDiskRoom(const std::filesystem::path& run, int64_t keep, const World& world,
                           Model& model, Reporter& reporter) {
  SHOAL_ASSIGN_OR_RETURN(const CheckpointBytes bytes, MeasureCheckpoint(world, model));
  return OnFirstRank(world, [&] {
    std::error_code error;
    const std::filesystem::space_info space = std::filesystem::space(run, error);
    if (error || space.capacity == 0) return absl::OkStatus();  // Not every file system says.
    const auto free = static_cast<int64_t>(std::min<uintmax_t>(space.available, INT64_MAX));
    const std::string facts = Cat("a checkpoint takes ", FormatBytes(bytes.now),
                                  bytes.full > bytes.now ? Cat(" now and ", FormatBytes(bytes.full),
                                                               " once its keyed tables are full")
                                                         : "",
                                  ", and ", run.string(), " has ", FormatBytes(free), " free");
    if (free < bytes.now) {
      return absl::ResourceExhaustedError(
          Cat(facts, "; make room, choose another output, or set checkpoint.enabled to false"));
    }
    const int64_t most = keep + 2;
    if (free < bytes.full || free / bytes.full + std::ssize(ListCheckpoints(run)) < most) {
      reporter.Warn(Cat(facts, ", which is too little for the ", most, " that a run may hold"));
    }
    return absl::OkStatus();
  });
}

}  // namespace shoal
