#include "engine/benchmark.h"

#include <algorithm>
#include <numeric>

#include "engine/input.h"
#include "engine/trainer.h"

namespace shoal {
namespace {

using Batches = std::vector<std::shared_ptr<const Batch>>;

absl::StatusOr<std::shared_ptr<const Batch>> CopyToDevice(Device& device, Stream& stream,
                                                          const Batch& from) {
  auto to = std::make_shared<Batch>();
  to->samples = from.samples;
  to->real_samples = from.real_samples;
  to->global_real_samples = from.global_real_samples;
  to->ids_per_feature = from.ids_per_feature;
  absl::Status status;
  const auto copy = [&]<typename T>(Buffer<T> Batch::*part) {
    const Buffer<T>& source = from.*part;
    status.Update(
        ((*to).*part).Assign(device, stream, {source.data(), static_cast<size_t>(source.size())}));
  };
  copy(&Batch::numeric);
  copy(&Batch::labels);
  copy(&Batch::sample_weights);
  copy(&Batch::lengths);
  copy(&Batch::ids);
  copy(&Batch::id_weights);
  SHOAL_RETURN_IF_ERROR(status);
  return to;
}

// Only full batches: a padded one would flatter the time.
absl::StatusOr<Batches> LoadBatches(const Config& config, Cluster& cluster) {
  SHOAL_ASSIGN_OR_RETURN(InputPass input, InputPass::ForTraining(config, cluster, 0));
  SHOAL_ASSIGN_OR_RETURN(const auto stream, cluster.device->NewStream(Priority::kLow));
  Batches batches;
  while (batches.size() < kBenchBatches) {
    SHOAL_ASSIGN_OR_RETURN(const std::shared_ptr<const Batch> batch, input.Next());
    if (batch == nullptr || batch->global_real_samples < config.train.batch) {
      return World::OnAllRanks(BadInput("the benchmark needs ", kBenchBatches, " full batches of ",
                                        config.train.batch, ", and the data has ", batches.size(),
                                        "; lower train.batch or give more data"));
    }
    SHOAL_ASSIGN_OR_RETURN(batches.emplace_back(),
                           cluster.world.Agree(CopyToDevice(*cluster.device, *stream, *batch)));
  }
  return batches;
}

}  // namespace

absl::StatusOr<BenchResult> Benchmark(const Config& config, Cluster& cluster, Pipeline& pipeline,
                                      int rounds) {
  SHOAL_ASSIGN_OR_RETURN(const Batches batches, LoadBatches(config, cluster));
  BenchResult result;
  const auto check = [&](const StepResult& step) {
    result.last_loss = step.loss;
    if (!step.skipped) return absl::OkStatus();
    return World::OnAllRanks(absl::AbortedError(
        "the loss is not finite, and a skipped step cannot be timed; lower the learning rates"));
  };
  std::vector<std::unique_ptr<Event>> ends;
  int64_t step = 0;
  for (int round = 0; round <= rounds; ++round) {
    for (const auto& batch : batches) {
      SHOAL_RETURN_IF_ERROR(pipeline.Submit(
          {.batch = batch, .values = ValuesAtStep(config.schedule, ++step), .on_finish = check}));
    }
    pipeline.Record(*ends.emplace_back(cluster.device->NewEvent()));
  }
  SHOAL_RETURN_IF_ERROR(pipeline.Drain());

  std::vector<double> times;
  for (int round = 1; round <= rounds; ++round) {
    const double mine = ends[round]->MillisecondsSince(*ends[round - 1]) / kBenchBatches;
    times.push_back(std::ranges::max(cluster.world.AllGatherOne(mine)));
  }
  std::ranges::sort(times);
  result.step_ms = std::midpoint(times[(rounds - 1) / 2], times[rounds / 2]);
  result.fastest_ms = times.front();
  result.slowest_ms = times.back();
  result.peak_device_bytes =
      std::ranges::max(cluster.world.AllGatherOne(cluster.device->peak_bytes()));
  return result;
}

}  // namespace shoal
