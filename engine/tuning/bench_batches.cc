#include "engine/tuning/bench_batches.h"

#include <utility>

#include "engine/config/limits.h"
#include "engine/planning/problem.h"
#include "sharding/collectives/gpu_wait.h"

namespace shoal {

BenchBatches::BenchBatches(Config config, Cluster& cluster, const Model& model)
    : config_(std::move(config)), cluster_(cluster), model_(model) {
  config_.data.spec.synthetic.records = kMaxSyntheticRecords;
}

absl::StatusOr<std::shared_ptr<const Batch>> BenchBatches::Next() {
  for (;; input_.reset()) {
    if (!input_) {
      SHOAL_ASSIGN_OR_RETURN(
          input_,
          InputPass::ForTraining(config_, cluster_, model_.tables().bucket_rows(), epoch_++));
    }
    SHOAL_ASSIGN_OR_RETURN(std::shared_ptr<const Batch> batch, input_->Next());
    if (batch != nullptr && batch->global_real_samples == config_.train.batch) {
      ++taken_;
      return batch;
    }
    if (taken_ < kBenchBatches) return TooFewBatches(config_, taken_);
    taken_ = 0;
  }
}

absl::StatusOr<BenchRound> BenchBatches::NextRound() {
  SHOAL_ASSIGN_OR_RETURN(const auto stream, cluster_.device->NewStream(Priority::kLow));
  const GpuWait wait(cluster_.world, *cluster_.device, "the GPU to take a batch");
  BenchRound round;
  while (round.size() < kBenchBatches) {
    SHOAL_ASSIGN_OR_RETURN(const std::shared_ptr<const Batch> batch, Next());
    SHOAL_ASSIGN_OR_RETURN(round.emplace_back(),
                           cluster_.world.Agree(CopyToDevice(*cluster_.device, *stream, *batch)));
  }
  return round;
}

absl::StatusOr<std::shared_ptr<const Batch>> CopyToDevice(Device& device, Stream& stream,
                                                          const Batch& from) {
  auto to = std::make_shared<Batch>();
  to->samples = from.samples;
  to->real_samples = from.real_samples;
  to->global_real_samples = from.global_real_samples;
  to->ids_per_feature = from.ids_per_feature;
  to->cut_ids = from.cut_ids;
  to->global_targets = from.global_targets;
  to->buckets = from.buckets;
  to->all_counts = from.all_counts;
  absl::Status status;
  const auto copy = [&]<typename T>(const Buffer<T>& source, Buffer<T>& target) {
    status.Update(
        target.Assign(device, stream, {source.data(), static_cast<size_t>(source.size())}));
  };
  copy(from.numeric, to->numeric);
  copy(from.labels, to->labels);
  copy(from.sample_weights, to->sample_weights);
  copy(from.lengths, to->lengths);
  copy(from.ids, to->ids);
  copy(from.id_weights, to->id_weights);
  for (const RoutedSequence& source : from.routed) {
    RoutedSequence& target = to->routed.emplace_back();
    target.feature = source.feature;
    target.id_count = source.id_count;
    copy(source.lengths, target.lengths);
    copy(source.ids, target.ids);
    copy(source.counts, target.counts);
    copy(source.slots, target.slots);
  }
  SHOAL_RETURN_IF_ERROR(status);
  return to;
}

absl::Status TooFewBatches(const Config& config, int64_t batches) {
  return World::OnAllRanks(BadInput("the benchmark needs ", kBenchBatches, " full batches of ",
                                    config.train.batch, ", and the data has ", batches,
                                    "; lower train.batch or give more data"));
}

}  // namespace shoal
