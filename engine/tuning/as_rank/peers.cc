#include "engine/tuning/as_rank/peers.h"

#include <algorithm>
#include <future>
#include <limits>
#include <numeric>
#include <utility>

#include "engine/config/limits.h"
#include "engine/planning/problem.h"
#include "engine/train/data_files.h"
#include "io/batches/batch_reader.h"
#include "sharding/collectives/gpu_wait.h"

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
  for (const auto& slice : slices) {
    if (slice == nullptr || slice->real_samples < slice->samples) return false;
    std::ranges::copy(slice->Counts(), std::back_inserter(all_counts));
  }
  for (const auto& slice : slices) {
    slice->global_real_samples = config.train.batch;
    slice->all_counts = all_counts;
  }
  return true;
}

struct HostArrivals {
  std::vector<std::vector<std::byte>> parts;
  std::vector<std::vector<int64_t>> counts;
};

// Restates on the host what the IdExchange of one set of tables receives.
void AddSet(const Config& config, const Plan& plan, const RankSlices& slices, int rank, bool by_row,
            HostArrivals& arrivals) {
  const auto plan_of = [&](int feature) -> const TablePlan& {
    return plan.tables[config.features[feature].table];
  };
  const auto has_weights = [](const IdColumn& ids) { return !ids.weights_column.empty(); };
  const auto takes_mean = [&](int feature) {
    return by_row && config.features[feature].pooling == Pooling::kMean;
  };
  const bool slices_have_weights = std::ranges::any_of(config.data.spec.features, has_weights);
  std::vector<int> features;
  bool wide = false;
  bool weighted = false;
  for (int feature = 0; feature < std::ssize(config.features); ++feature) {
    const TablePlan& table = plan_of(feature);
    if (table.sharding == Sharding::kReplicated || CutsRows(table.sharding) != by_row) continue;
    features.push_back(feature);
    wide |= table.shards.front().rows > std::numeric_limits<int32_t>::max();
    weighted |= has_weights(config.data.spec.features[feature]) || takes_mean(feature);
  }
  if (features.empty()) return;

  std::vector<int32_t> lengths;
  std::vector<int64_t> ids;
  std::vector<float> weights;
  std::vector<int64_t>& counts = arrivals.counts.emplace_back();
  for (const auto& slice : slices) {
    std::vector<int64_t> words(2 + slices.size());  // Failed, values, and the ids for each owner.
    const BucketCount* bucket = slice->buckets.data();
    for (const int feature : features) {
      for (const Shard& shard : plan_of(feature).shards) {
        const BucketCount count = by_row ? *bucket++ : BucketCount{slice->ids_per_feature[feature]};
        words[2 + shard.rank] += count.ids;
        if (shard.rank != rank) continue;
        words[1] += count.bags * shard.cols;
        int64_t at =
            std::reduce(slice->ids_per_feature.begin(), slice->ids_per_feature.begin() + feature);
        for (int64_t sample = 0; sample < slice->samples; ++sample) {
          const int32_t length = slice->lengths.data()[feature * slice->samples + sample];
          int32_t& kept = lengths.emplace_back();
          for (const int64_t end = at + length; at < end; ++at) {
            const int64_t row = slice->ids.data()[at] - shard.first_row;
            if (row < 0 || row >= shard.rows) continue;
            ++kept;
            ids.push_back(row);
            if (!weighted) continue;
            const float weight = slices_have_weights ? slice->id_weights.data()[at] : 1;
            weights.push_back(takes_mean(feature) ? weight / static_cast<float>(length) : weight);
          }
        }
      }
    }
    counts.insert(counts.end(), words.begin(), words.end());
  }
  const auto add = [&](const auto& values) {
    const auto bytes = std::as_bytes(std::span(values));
    arrivals.parts.emplace_back(bytes.begin(), bytes.end());
  };
  add(lengths);
  wide ? add(ids) : add(std::vector<int32_t>(ids.begin(), ids.end()));
  if (weighted) add(weights);
}

}  // namespace

absl::StatusOr<BenchRound> ImagineRound(const Config& config, Cluster& cluster, const Model& model,
                                        const Plan& plan, StandInCollectives& stand_in) {
  const std::unique_ptr<Device> host = OpenCpuDevice(cluster.threads);  // Its memory is not pinned.
  SHOAL_ASSIGN_OR_RETURN(const std::vector<RankSlices> batches,
                         ReadAllSlices(config, cluster, model, *host));
  const int rank = cluster.world.rank();
  std::vector<std::future<HostArrivals>> arrivals;
  for (const RankSlices& slices : batches) {
    if (!ShareCounts(config, slices)) return TooFewBatches(config, std::ssize(arrivals));
    arrivals.push_back(std::async(std::launch::async, [&] {
      HostArrivals sets;
      for (const bool by_row : {false, true}) AddSet(config, plan, slices, rank, by_row, sets);
      return sets;
    }));
  }
  Device& device = *cluster.device;
  SHOAL_ASSIGN_OR_RETURN(const auto stream, device.NewStream(Priority::kLow));
  BenchRound round;
  for (size_t i = 0; i < batches.size(); ++i) {
    const GpuWait wait(cluster.world, device, "the GPU to take a batch");
    SHOAL_ASSIGN_OR_RETURN(round.emplace_back(), CopyToDevice(device, *stream, *batches[i][rank]));
    const HostArrivals sets = arrivals[i].get();
    ArrivingIds ids = {.counts = sets.counts};
    for (const std::vector<std::byte>& part : sets.parts) {
      SHOAL_RETURN_IF_ERROR(ids.parts.emplace_back().Assign(device, *stream, part));
    }
    stand_in.Prepare(*round.back(), std::move(ids));
  }
  return round;
}

}  // namespace shoal
