#include "engine/model.h"

#include <algorithm>
#include <numeric>

#include "absl/strings/str_format.h"
#include "kernels/tensor_ops.h"

namespace shoal {
namespace {

DType ChooseType(Precision precision, DeviceKind device) {
  if (precision == Precision::kAuto) {
    return device == DeviceKind::kCuda ? DType::kBf16 : DType::kFp32;
  }
  return precision == Precision::kBf16 ? DType::kBf16 : DType::kFp32;
}

bool HasIdWeights(const DataSpec& spec) {
  const auto weighted = [](const IdColumn& ids) { return !ids.weights_column.empty(); };
  return std::ranges::any_of(spec.features, weighted);
}

}  // namespace

absl::StatusOr<std::unique_ptr<Model>> Model::Create(const Config& config, Cluster& cluster) {
  std::unique_ptr<Model> model(new Model(config, cluster));
  SHOAL_RETURN_IF_ERROR(cluster.world.Agree(model->Build(config)));
  return model;
}

Model::Model(const Config& config, Cluster& cluster)
    : cluster_(cluster),
      plan_(PlanWholeTables(config.tables, config.features, cluster.world.size())),
      ids_(cluster.world, *cluster.device, *cluster.collectives, plan_, config.train.batch,
           HasIdWeights(config.data.spec)),
      vectors_(cluster.world, *cluster.device, *cluster.collectives) {}

absl::Status Model::Build(const Config& config) {
  Device& device = *cluster_.device;
  const int rank = cluster_.world.rank();
  const int64_t batch = config.train.batch;
  SHOAL_ASSIGN_OR_RETURN(stream_, device.NewStream(Priority::kLow));
  SHOAL_ASSIGN_OR_RETURN(dense_,
                         DenseModel::Create(device, *stream_, config,
                                            ChooseType(config.model.precision, device.kind()),
                                            SliceSize(batch, rank, cluster_.world.size())));
  SHOAL_RETURN_IF_ERROR(
      vectors_.Connect(*stream_, plan_, batch,
                       {dense_->x0().values, dense_->x0().gradient, dense_->feature_columns()}));

  LocalTablesSpec spec = {.tables = config.tables,
                          .shards = plan_.shards,
                          .rank = rank,
                          .max_samples = batch,
                          .vector_stride = vectors_.owned_values().stride,
                          .seed = config.seed};
  for (const ShardFeature& served : plan_.served[rank]) {
    spec.features.push_back({.shard = served.shard,
                             .pooling = config.features[served.feature].pooling,
                             .column = vectors_.owned_columns()[spec.features.size()]});
  }
  SHOAL_ASSIGN_OR_RETURN(tables_, LocalTables::Create(device, *stream_, std::move(spec)));
  return absl::OkStatus();
}

std::vector<NamedTensor> Model::Tensors() const {
  std::vector<NamedTensor> tensors = tables_->Tensors();
  std::ranges::move(dense_->parameters().Tensors(), std::back_inserter(tensors));
  return tensors;
}

absl::StatusOr<int64_t> Model::DroppedUpdates() {
  uint64_t rows = 0;
  uint64_t dense = 0;
  stream_->Copy(&rows, tables_->dropped_updates(), 1);
  stream_->Copy(&dense, dense_->parameters().dropped_updates(), 1);
  SHOAL_RETURN_IF_ERROR(stream_->Synchronize());
  const std::vector<uint64_t> by_rank = cluster_.world.AllGatherOne(rows);
  return static_cast<int64_t>(std::accumulate(by_rank.begin(), by_rank.end(), dense));
}

absl::StatusOr<std::string> Model::Digest() {
  Buffer<uint64_t> sum;
  SHOAL_RETURN_IF_ERROR(sum.Allocate(*cluster_.device, 1));
  for (const NamedTensor& tensor : Tensors()) {
    if (tensor.replicated && cluster_.world.rank() != 0) continue;
    stream_->Launch(AddToDigest{.values = tensor.values,
                                .first_row = tensor.first_row,
                                .first_col = tensor.first_col,
                                .key = HashName(tensor.name),
                                .digest = sum.data()});
  }
  uint64_t mine = 0;
  stream_->Copy(&mine, sum.data(), 1);
  SHOAL_RETURN_IF_ERROR(stream_->Synchronize());
  const std::vector<uint64_t> sums = cluster_.world.AllGatherOne(mine);
  return absl::StrFormat("%016x", std::accumulate(sums.begin(), sums.end(), uint64_t{0}));
}

}  // namespace shoal
