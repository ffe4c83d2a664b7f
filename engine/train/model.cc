#include "engine/train/model.h"

#include <algorithm>
#include <bit>
#include <numeric>

#include "engine/train/model_state.h"
#include "sharding/collectives/gpu_wait.h"

namespace shoal {
namespace {

Wire ChooseWire(const Config& config, DType activations) {
  Wire wire = {.type = config.cluster.wire_dtype.value_or(activations)};
  if (wire.type == DType::kFp16) {  // A power of two, so that it adds no rounding.
    wire.gradient_scale =
        static_cast<float>(std::bit_floor(static_cast<uint64_t>(config.train.batch)));
  }
  return wire;
}

}  // namespace

DType ChooseType(Precision precision, DeviceKind device) {
  if (precision == Precision::kAuto) {
    return device == DeviceKind::kCuda ? DType::kBf16 : DType::kFp32;
  }
  return precision == Precision::kFp32 ? DType::kFp32 : DType::kBf16;
}

absl::StatusOr<std::unique_ptr<Model>> Model::Create(const Config& config, Cluster& cluster,
                                                     Plan plan) {
  std::unique_ptr<Model> model(new Model(config, cluster));
  SHOAL_RETURN_IF_ERROR(cluster.world.Agree(model->Build(config, std::move(plan))));
  return model;
}

absl::Status Model::Build(const Config& config, Plan plan) {
  Device& device = *cluster_.device;
  const World& world = cluster_.world;
  const GpuWait wait(cluster_.world, *cluster_.device, "the GPU to set up the model");
  const DType type = ChooseType(config.model.precision, device.kind());
  SHOAL_ASSIGN_OR_RETURN(stream_, device.NewStream(Priority::kLow));
  SHOAL_ASSIGN_OR_RETURN(
      dense_, DenseModel::Create(device, *stream_, config, type,
                                 SliceSize(config.train.batch, world.rank(), world.size())));
  dense_->SeedNoise(config.seed, SliceBegin(config.train.batch, world.rank(), world.size()));
  if (world.size() > 1) dense_->CutIntoBuckets();
  SHOAL_RETURN_IF_ERROR(dense_->ShareCandidates(world.rank(), world.size()));
  ShardedTablesSpec spec = {.tables = config.tables,
                            .features = config.features,
                            .plan = std::move(plan),
                            .global_batch = config.train.batch,
                            .wire = ChooseWire(config, type),
                            .seed = config.seed,
                            .destination = {dense_->pooled().values, dense_->pooled().gradient},
                            .feature_columns = dense_->feature_columns(),
                            .tokens = dense_->tokens(),
                            .negatives = dense_->negatives(),
                            .batches_in_flight = kBatchesInFlight};
  for (const IdColumn& column : config.data.spec.features) {
    spec.weighted.push_back(!column.weights_column.empty());
  }
  SHOAL_ASSIGN_OR_RETURN(tables_, ShardedTables::Create(links_, device, *stream_, std::move(spec)));
  return absl::OkStatus();
}

std::vector<NamedTensor> Model::Tensors() const {
  const GpuWait wait(cluster_.world, *cluster_.device, "the GPU to write its cache back");
  // The device keeps a failure, and gives it to whoever then copies or hashes a tensor.
  tables_->SyncCaches(*stream_, Sync::kWriteBack).IgnoreError();
  std::vector<NamedTensor> tensors = tables_->Tensors();
  std::ranges::move(dense_->parameters().Tensors(), std::back_inserter(tensors));
  std::ranges::move(dense_->fp8().Tensors(), std::back_inserter(tensors));
  return tensors;
}

absl::Status Model::PrepareWeights() {
  SHOAL_RETURN_IF_ERROR(tables_->SyncCaches(*stream_, Sync::kReload));
  dense_->parameters().PrepareWeights(*stream_);
  return stream_->Synchronize();
}

absl::Status Model::SwapAverage() {
  if (!dense_->parameters().has_average()) return absl::OkStatus();
  const GpuWait wait(cluster_.world, *cluster_.device, "the GPU to swap in other weights");
  dense_->parameters().SwapAverage(*stream_);
  return stream_->Synchronize();
}

absl::StatusOr<int64_t> Model::DroppedUpdates() {
  const GpuWait wait(cluster_.world, *cluster_.device, "the GPU to finish its work");
  std::vector<const uint64_t*> counters = tables_->dropped_updates();
  if (cluster_.world.rank() == 0) counters.push_back(dense_->parameters().dropped_updates());
  std::vector<uint64_t> counts(counters.size());
  for (size_t i = 0; i < counters.size(); ++i) stream_->Copy(&counts[i], counters[i], 1);
  SHOAL_RETURN_IF_ERROR(stream_->Synchronize());
  counts = cluster_.world.AllGatherOne(std::reduce(counts.begin(), counts.end()));
  return static_cast<int64_t>(std::reduce(counts.begin(), counts.end()));
}

absl::StatusOr<CacheCounts> Model::ReadCacheCounts() {
  const GpuWait wait(cluster_.world, *cluster_.device, "the GPU to finish its work");
  CacheCounts sum;
  for (const CacheCounts* on_device : tables_->cache_counts()) {
    CacheCounts counts;
    stream_->Copy(&counts, on_device, 1);
    SHOAL_RETURN_IF_ERROR(stream_->Synchronize());
    sum += counts;
  }
  return sum;
}

absl::StatusOr<std::vector<KeyCounts>> Model::ReadKeyCounts() {
  const std::vector<TableSpec>& tables = tables_->spec().tables;
  std::vector<KeyCounts> counts(tables.size());
  if (std::ranges::none_of(tables, &TableSpec::keyed)) return counts;
  const GpuWait wait(cluster_.world, *cluster_.device, "the GPU to count the keys");
  for (const KeyedShard& shard : tables_->KeyedShards()) {
    SHOAL_ASSIGN_OR_RETURN(counts[shard.table], shard.ReadCounts(*cluster_.device, *stream_));
  }
  const std::vector<KeyCounts> all = cluster_.world.AllGather(std::span<const KeyCounts>(counts));
  counts.assign(counts.size(), {});
  for (size_t i = 0; i < all.size(); ++i) counts[i % counts.size()] += all[i];
  return counts;
}

absl::StatusOr<std::string> Model::Digest() {
  SHOAL_ASSIGN_OR_RETURN(const auto state, ModelState::Read(cluster_, *this));
  return state->Digest();
}

}  // namespace shoal
