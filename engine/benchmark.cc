#include "engine/benchmark.h"

#include <algorithm>
#include <chrono>
#include <numeric>

#include "engine/input.h"
#include "engine/trainer.h"
#include "sharding/collectives/gpu_wait.h"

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
  to->buckets = from.buckets;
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
absl::StatusOr<Batches> LoadBatches(Config config, Cluster& cluster, Model& model) {
  int64_t& records = config.data.spec.synthetic.records;
  records = std::max(records, kBenchBatches * config.train.batch);
  SHOAL_ASSIGN_OR_RETURN(InputPass input,
                         InputPass::ForTraining(config, cluster, model.tables().bucket_rows(), 0));
  SHOAL_ASSIGN_OR_RETURN(const auto stream, cluster.device->NewStream(Priority::kLow));
  const GpuWait wait(cluster.world, *cluster.device, "the GPU to take a batch");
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

double MeanOverRanks(const World& world, double mine) {
  const std::vector<double> all = world.AllGatherOne(mine);
  return std::reduce(all.begin(), all.end()) / world.size();
}

// Of the rounds, the one of median length.
absl::StatusOr<SerialStep> SplitStep(Links& links, Pipeline& pipeline, int rounds,
                                     absl::FunctionRef<absl::Status()> submit_round) {
  const auto per_step = [&](double seconds) {
    return MeanOverRanks(links.world(), seconds) * 1000 / kBenchBatches;
  };
  std::vector<SerialStep> steps;
  links.set_timed(true);
  for (int round = 0; round < rounds; ++round) {
    const Traffic before = links.traffic();
    const auto start = std::chrono::steady_clock::now();
    SHOAL_RETURN_IF_ERROR(submit_round());
    SHOAL_RETURN_IF_ERROR(pipeline.Drain());
    const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
    const double exchange = links.traffic().exchange_seconds - before.exchange_seconds;
    const double waiting = links.traffic().waiting_seconds - before.waiting_seconds;
    steps.push_back(
        {per_step(elapsed.count() - exchange - waiting), per_step(exchange), per_step(waiting)});
  }
  links.set_timed(false);
  std::ranges::sort(steps, {}, &SerialStep::total_ms);
  return steps[(rounds - 1) / 2];
}

}  // namespace

absl::StatusOr<BenchResult> Benchmark(const Config& config, Cluster& cluster, Model& model,
                                      Pipeline& pipeline, int rounds) {
  const World& world = cluster.world;
  SHOAL_ASSIGN_OR_RETURN(const Batches batches, LoadBatches(config, cluster, model));
  BenchResult result;
  const auto check = [&](const StepResult& step) {
    result.last_loss = step.loss;
    if (!step.skipped) return absl::OkStatus();
    return World::OnAllRanks(absl::AbortedError(
        "the loss is not finite, and a skipped step cannot be timed; lower the learning rates"));
  };
  int64_t step = 0;
  const auto submit_round = [&] {
    for (const auto& batch : batches) {
      world.SetStep(++step);
      SHOAL_RETURN_IF_ERROR(pipeline.Submit(
          {.batch = batch, .values = ValuesAtStep(config.schedule, step), .on_finish = check}));
    }
    return absl::OkStatus();
  };
  std::vector<std::unique_ptr<Event>> ends;
  for (int round = 0; round <= rounds; ++round) {
    SHOAL_RETURN_IF_ERROR(submit_round());
    pipeline.Record(*ends.emplace_back(cluster.device->NewEvent()));
  }
  SHOAL_RETURN_IF_ERROR(pipeline.Drain());

  std::vector<double> times;
  for (int round = 1; round <= rounds; ++round) {
    const double mine = ends[round]->MillisecondsSince(*ends[round - 1]) / kBenchBatches;
    times.push_back(std::ranges::max(world.AllGatherOne(mine)));
  }
  std::ranges::sort(times);
  result.step_ms = std::midpoint(times[(rounds - 1) / 2], times[rounds / 2]);
  result.fastest_ms = times.front();
  result.slowest_ms = times.back();
  result.peak_device_bytes = std::ranges::max(world.AllGatherOne(cluster.device->peak_bytes()));
  const int64_t sent = model.links().traffic().sent_bytes / step;
  result.exchanged_bytes = static_cast<int64_t>(MeanOverRanks(world, static_cast<double>(sent)));
  result.serial.compute_ms = result.step_ms;
  if (world.size() > 1) {
    SHOAL_ASSIGN_OR_RETURN(result.serial, SplitStep(model.links(), pipeline, rounds, submit_round));
  }
  return result;
}

}  // namespace shoal
