#include "engine/tuning/as_rank/peers.h"

#include <algorithm>
#include <future>
#include <iterator>
#include <numeric>
#include <utility>

#include "engine/config/limits.h"
#include "engine/planning/problem.h"
#include "engine/train/data_files.h"
#include "io/batches/batch_reader.h"
#include "sharding/collectives/gpu_wait.h"
#include "sharding/exchange/id_router.h"
#include "sharding/tables/table_rules.h"

namespace shoal {
namespace {

// One global batch, by rank.
using RankSlices = std::vector<std::shared_ptr<Batch>>;

// As many readers run at once as there are threads. A batch after the data's end has null slices.
absl::StatusOr<std::vector<RankSlices>> ReadAllSlices(const Config& config, const Cluster& cluster,
                                                      const Model& model, Device& host) {
  DataSpec spec = config.data.spec;
  spec.synthetic.records = kMaxSyntheticRecords;
  ReadOptions options = TrainingData(config.data);
  options.batch = config.train.batch;
  options.ranks = cluster.world.size();
  options.seed = config.seed;
  options.threads = std::max(1, cluster.threads / options.ranks);
  options.bucket_rows = model.tables().bucket_rows();
  options.repeats = RepeatsOf(config.tables, config.features);
  std::vector<RankSlices> batches(kBenchBatches);
  while (options.rank < options.ranks) {
    const Wait closing(cluster.world, "its readers to stop");
    std::vector<std::unique_ptr<BatchReader>> readers;
    for (; options.rank < options.ranks && std::ssize(readers) < cluster.threads; ++options.rank) {
      SHOAL_ASSIGN_OR_RETURN(readers.emplace_back(), OpenBatchReader(host, spec, options));
    }
    for (RankSlices& slices : batches) {
      const Wait wait(cluster.world, "its next batch of data");
      for (const auto& reader : readers) {
        SHOAL_ASSIGN_OR_RETURN(slices.emplace_back(), reader->Next());
      }
    }
  }
  return batches;
}

// Gives the slices what InputPass would learn from the other ranks. Returns whether all are full.
bool ShareCounts(const Config& config, const RankSlices& slices) {
  std::vector<int32_t> all_counts;
  std::vector<int64_t> targets(config.features.size());
  for (const auto& slice : slices) {
    if (slice == nullptr || slice->real_samples < slice->samples) return false;
    std::ranges::copy(slice->Counts(), std::back_inserter(all_counts));
    for (size_t i = 0; i < targets.size(); ++i) targets[i] += slice->global_targets[i];
  }
  for (const auto& slice : slices) {
    slice->global_real_samples = config.train.batch;
    slice->global_targets = targets;
    slice->all_counts = all_counts;
  }
  return true;
}

using IdMessage = std::vector<std::byte>;

// Packs a peer's slices as that peer would, and returns for each batch its message to this rank.
absl::StatusOr<std::vector<IdMessage>> MessagesFrom(int peer, const World& world,
                                                    const ShardedTablesSpec& spec,
                                                    const std::vector<RankSlices>& batches) {
  const std::unique_ptr<Device> host = OpenCpuDevice(/*threads=*/1);
  SHOAL_ASSIGN_OR_RETURN(const auto stream, host->NewStream(Priority::kLow));
  const std::unique_ptr<World> theirs = World::Imagine(world, world.topology(), peer);
  const Routes routes(spec, *theirs);
  IdRouter router(spec, routes, *theirs, *host);
  SHOAL_RETURN_IF_ERROR(router.Build(*stream));
  RoutedBatch routed;
  std::vector<IdMessage> messages;
  for (const RankSlices& slices : batches) {
    const BatchCounts counts(slices[peer]->all_counts, routes, world.size());
    router.MayGrow(counts, routed);
    SHOAL_RETURN_IF_ERROR(router.Pack(*stream, *slices[peer], counts, routed));
    const auto [data, bytes] = router.exchange().send;
    const std::byte* start =
        static_cast<std::byte*>(data) + std::reduce(bytes.begin(), bytes.begin() + world.rank());
    messages.emplace_back(start, start + bytes[world.rank()]);
  }
  return messages;
}

// By batch, the messages of all ranks back to back. Each peer is packed on a thread of its own.
absl::StatusOr<std::vector<IdMessage>> ArrivingIds(const Cluster& cluster, const Model& model,
                                                   const std::vector<RankSlices>& batches) {
  const World& world = cluster.world;
  std::vector<IdMessage> arriving(batches.size());
  for (int peer = 0; peer < world.size();) {
    std::vector<std::future<absl::StatusOr<std::vector<IdMessage>>>> peers;
    for (; peer < world.size() && std::ssize(peers) < cluster.threads; ++peer) {
      peers.push_back(std::async(std::launch::async, [&, peer] {
        return MessagesFrom(peer, world, model.tables().spec(), batches);
      }));
    }
    for (auto& packed : peers) {
      SHOAL_ASSIGN_OR_RETURN(const std::vector<IdMessage> messages, packed.get());
      for (size_t i = 0; i < messages.size(); ++i) {
        arriving[i].insert(arriving[i].end(), messages[i].begin(), messages[i].end());
      }
    }
  }
  return arriving;
}

}  // namespace

absl::StatusOr<BenchRound> ImagineRound(const Config& config, Cluster& cluster, const Model& model,
                                        StandInCollectives& stand_in) {
  const std::unique_ptr<Device> host = OpenCpuDevice(cluster.threads);  // Its memory is not pinned.
  SHOAL_ASSIGN_OR_RETURN(const std::vector<RankSlices> batches,
                         ReadAllSlices(config, cluster, model, *host));
  for (int i = 0; i < kBenchBatches; ++i) {
    if (!ShareCounts(config, batches[i])) return TooFewBatches(config, i);
  }
  SHOAL_ASSIGN_OR_RETURN(const std::vector<IdMessage> arriving,
                         ArrivingIds(cluster, model, batches));
  Device& device = *cluster.device;
  SHOAL_ASSIGN_OR_RETURN(const auto stream, device.NewStream(Priority::kLow));
  const GpuWait wait(cluster.world, device, "the GPU to take a batch");
  BenchRound round;
  for (int i = 0; i < kBenchBatches; ++i) {
    SHOAL_ASSIGN_OR_RETURN(round.emplace_back(),
                           CopyToDevice(device, *stream, *batches[i][cluster.world.rank()]));
    Buffer<std::byte> ids;
    SHOAL_RETURN_IF_ERROR(ids.Assign(device, *stream, arriving[i]));
    stand_in.Prepare(*round.back(), std::move(ids));
  }
  return round;
}

}  // namespace shoal
