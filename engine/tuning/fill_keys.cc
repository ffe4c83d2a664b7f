#include "engine/tuning/fill_keys.h"

#include "engine/cluster/in_step.h"
#include "io/batches/synthetic_source.h"

namespace shoal {
namespace {

constexpr uint64_t kLongestIdleSteps = 1000;

absl::Status FillShard(const KeyedShard& shard, Stream& stream) {
  const uint64_t first = shard.first_key();
  const uint64_t last = shard.last_key();
  const uint64_t ages = std::min<uint64_t>(kLongestIdleSteps, shard.index.ttl_steps);
  std::vector<uint64_t> keys;
  std::vector<uint32_t> idle_steps;
  for (int64_t id = 0; id < shard.index.table_rows; ++id) {
    const uint64_t key = SyntheticKey(id);
    if (key < first || key > last) continue;
    keys.push_back(key);
    idle_steps.push_back(Mix(key) % ages);
  }
  return shard.ReplaceKeys(stream, keys, idle_steps).status();
}

absl::Status SaturateSketch(const KeyedShard& shard, Stream& stream) {
  return shard.ReplaceSketch(stream,
                             {.rows = 1,
                              .min_count = kMaxMinCount,
                              .places = {0},
                              .words = std::vector<uint32_t>(CountCell::kWords, UINT32_MAX)});
}

absl::Status ChangeEachShard(const Config& config, Cluster& cluster, Model& model,
                             absl::Status (*change)(const KeyedShard&, Stream&)) {
  if (std::ranges::none_of(config.tables, &TableSpec::keyed)) return absl::OkStatus();
  const auto work = [&](const OnProgress& on_progress) -> absl::Status {
    SHOAL_ASSIGN_OR_RETURN(const auto stream, cluster.device->NewStream(Priority::kLow));
    for (const KeyedShard& shard : model.tables().KeyedShards()) {
      SHOAL_RETURN_IF_ERROR(change(shard, *stream));
      on_progress();
    }
    return absl::OkStatus();
  };
  return WorkInStep(cluster.world, config.cluster.timeout_s, work);
}

}  // namespace

absl::Status FillKeyedTables(const Config& config, Cluster& cluster, Model& model) {
  if (config.data.spec.format != DataFormat::kSynthetic) return absl::OkStatus();
  return ChangeEachShard(config, cluster, model, &FillShard);
}

absl::Status WaiveMinCount(const Config& config, Cluster& cluster, Model& model) {
  return ChangeEachShard(config, cluster, model, &SaturateSketch);
}

}  // namespace shoal
