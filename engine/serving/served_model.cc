#include "engine/serving/served_model.h"

#include <algorithm>
#include <utility>

#include "engine/saved/tensors/tensor_io.h"
#include "kernels/dense/tensor_ops.h"

namespace shoal {
namespace {

// Unless asked, it computes as narrowly as the weights are stored. The CPU gains nothing by bf16.
Precision ChoosePrecision(const SavedModel& model, DeviceKind device) {
  if (model.config.model.precision != Precision::kAuto) return model.config.model.precision;
  const Precision stored = DenseTypeOf(model.store->manifest());
  return stored == Precision::kBf16 && device == DeviceKind::kCpu ? Precision::kFp32 : stored;
}

// Fills layers of any precision from an export of any type. 4-bit codes are taken as they are.
absl::Status LoadDenseWeights(const SavedModel& model, Device& device, Stream& stream,
                              const DenseParameters& to) {
  const std::vector<NamedTensor> weights = to.Tensors();
  std::vector<NamedTensor> stored = weights;
  Arena narrow(device);
  for (NamedTensor& tensor : stored) {
    const StoredTensor& found = *model.store->Find(tensor.name);
    if (found.type == DType::kFp32) continue;
    tensor.cols = found.cols;
    tensor.values = {narrow.New<std::byte>(found.rows * found.cols * SizeOf(found.type)),
                     found.type, found.rows, found.cols, found.cols};
  }
  SHOAL_RETURN_IF_ERROR(narrow.status());
  SHOAL_RETURN_IF_ERROR(LoadTensors(*model.store, stored, device));

  for (size_t i = 0; i < weights.size(); ++i) {
    const Matrix& from = stored[i].values;
    if (from.type == DType::kBf16) stream.Launch(Convert{.from = from, .to = weights[i].values});
    if (from.type != DType::kByte) continue;
    stream.Launch(UnpackWeights{.from = {.outputs = weights[i].rows,
                                         .inputs = weights[i].cols,
                                         .group = model.config.model.int4_group,
                                         .packed = from.At<std::byte>(0)},
                                .to = weights[i].values});
  }
  to.PrepareWeights(stream);
  for (const NamedTensor& tensor : stored) {
    if (tensor.values.type == DType::kByte) to.TakeCodes(stream, tensor.name, tensor.values.data);
  }
  return stream.Synchronize();
}

// Copies between two sets of the same layers.
absl::Status CopyDenseWeights(Stream& stream, const DenseParameters& from,
                              const DenseParameters& to) {
  const std::vector<NamedTensor> sources = from.Tensors();
  const std::vector<NamedTensor> weights = to.Tensors();
  for (size_t i = 0; i < weights.size(); ++i) {
    stream.Launch(Convert{.from = sources[i].values, .to = weights[i].values});
  }
  to.PrepareWeights(stream);
  for (const NamedTensor& tensor : weights) {
    to.TakeCodes(stream, tensor.name, from.Codes(tensor.name));
  }
  return stream.Synchronize();
}

}  // namespace

template <typename T>
absl::Status ServedModel::Input<T>::Reserve(Device& device, int64_t count) {
  SHOAL_RETURN_IF_ERROR(host_.Reserve(device, count, Memory::kStaging));
  return device.kind() == DeviceKind::kCpu ? absl::OkStatus() : on_gpu_.Reserve(device, count);
}

template <typename T>
T* ServedModel::Input<T>::Send(Stream& stream, int64_t count) const {
  if (on_gpu_.data() == nullptr) return host_.data();
  stream.Copy(on_gpu_.data(), host_.data(), count);
  return on_gpu_.data();
}

absl::StatusOr<std::unique_ptr<ServedModel>> ServedModel::Create(const SavedModel& model,
                                                                 const ServedTables& tables,
                                                                 Device& device,
                                                                 int64_t max_samples) {
  std::unique_ptr<ServedModel> served(new ServedModel(model, tables, device));
  SHOAL_RETURN_IF_ERROR(served->Build(max_samples));
  SHOAL_RETURN_IF_ERROR(
      LoadDenseWeights(model, device, *served->stream_, served->dense_->parameters()));
  return served;
}

absl::StatusOr<std::unique_ptr<ServedModel>> ServedModel::Copy(int64_t max_samples) const {
  std::unique_ptr<ServedModel> copy(new ServedModel(saved_, tables_, device_));
  SHOAL_RETURN_IF_ERROR(copy->Build(max_samples));
  SHOAL_RETURN_IF_ERROR(
      CopyDenseWeights(*copy->stream_, dense_->parameters(), copy->dense_->parameters()));
  return copy;
}

absl::Status ServedModel::Build(int64_t max_samples) {
  Config config = saved_.config;
  config.model.precision = ChoosePrecision(saved_, device_.kind());
  const DType type = config.model.precision == Precision::kFp32 ? DType::kFp32 : DType::kBf16;
  SHOAL_ASSIGN_OR_RETURN(stream_, device_.NewStream(Priority::kHigh));
  SHOAL_ASSIGN_OR_RETURN(dense_,
                         DenseModel::CreateFrozen(device_, *stream_, config, type, max_samples));

  std::vector<PackedFeature> features;
  for (size_t i = 0; i < config.features.size(); ++i) {
    const FeatureSpec& feature = config.features[i];
    PackedFeature& packed = features.emplace_back(tables_.Describe(feature.table));
    packed.column = dense_->feature_columns()[i];
    packed.pooling = feature.pooling;
    max_dim_ = std::max(max_dim_, packed.dim);
    weighted_ |= !config.data.spec.features[i].weights_column.empty();
  }
  SHOAL_RETURN_IF_ERROR(features_.Assign(device_, *stream_, features));

  const int64_t bags = max_samples * features_.size();
  numeric_count_ = std::ssize(config.data.spec.numeric);
  SHOAL_RETURN_IF_ERROR(numeric_.Reserve(device_, max_samples * numeric_count_));
  SHOAL_RETURN_IF_ERROR(offsets_.Reserve(device_, bags + 1));
  SHOAL_RETURN_IF_ERROR(ids_.Reserve(device_, bags));
  SHOAL_RETURN_IF_ERROR(id_weights_.Reserve(device_, weighted_ ? bags : 0));
  scored_ids_.resize(features.size());
  outputs_ = arena_.New<float>(max_samples * dense_->outputs().cols, Memory::kStaging);
  SHOAL_RETURN_IF_ERROR(arena_.status());
  if (device_.kind() == DeviceKind::kCpu || max_samples == 0) return absl::OkStatus();
  // The first products take their scratch space, and failing there would stop every model on the
  // device. So the room is tried now.
  constexpr int64_t kScratchBytes = 128 << 20;
  return Buffer<std::byte>().Allocate(device_, kScratchBytes);
}

absl::StatusOr<std::span<const float>> ServedModel::Run(int64_t samples, const float* numeric,
                                                        std::span<const RequestBags> features) {
  SHOAL_CHECK(samples <= dense_->pooled().values.rows && std::ssize(features) == features_.size());
  if (samples == 0) return std::span<const float>();
  SHOAL_RETURN_IF_ERROR(LookUp(samples, features));
  const int64_t values = samples * numeric_count_;
  std::copy_n(numeric, values, numeric_.host());
  const int64_t outputs = samples * dense_->outputs().cols;
  const auto forward = [&] {
    dense_->ForwardBottom(*stream_,
                          FloatMatrix(numeric_.Send(*stream_, values), samples, numeric_count_));
    dense_->ForwardTop(*stream_, {}, samples);
    stream_->Copy(outputs_, dense_->outputs().At<float>(0), outputs);
  };
  uses_graphs_ ? stream_->Replay(graphs_[samples], forward) : forward();
  SHOAL_RETURN_IF_ERROR(stream_->Synchronize());
  return std::span<const float>(outputs_, outputs);
}

std::vector<ScoredIds> ServedModel::TakeScoredIds() {
  return std::exchange(scored_ids_, std::vector<ScoredIds>(scored_ids_.size()));
}

absl::Status ServedModel::LookUp(int64_t samples, std::span<const RequestBags> features) {
  int64_t count = 0;
  for (const RequestBags& bags : features) count += std::ssize(bags.ids);
  SHOAL_RETURN_IF_ERROR(ids_.Reserve(device_, count));
  SHOAL_RETURN_IF_ERROR(id_weights_.Reserve(device_, weighted_ ? count : 0));

  int32_t* offset = offsets_.host();  // The first stays 0.
  for (size_t feature = 0; feature < features.size(); ++feature) {
    const RequestBags& bags = features[feature];
    const int table = saved_.config.features[feature].table;
    const int64_t unknown = tables_.FindRows(table, bags.ids, ids_.host() + *offset);
    if (saved_.config.tables[table].keyed) {
      scored_ids_[feature].ids += std::ssize(bags.ids);
      scored_ids_[feature].unknown += unknown;
    }
    if (bags.weights != nullptr && weighted_) {
      std::copy_n(bags.weights, bags.ids.size(), id_weights_.host() + *offset);
    } else if (weighted_) {
      std::fill_n(id_weights_.host() + *offset, bags.ids.size(), 1.0F);
    }
    for (int64_t i = 0; i < samples; ++i, ++offset) offset[1] = offset[0] + bags.lengths[i];
  }
  stream_->Launch(
      PackedLookup{.features = features_.data(),
                   .feature_count = static_cast<int32_t>(features_.size()),
                   .max_dim = max_dim_,
                   .samples = static_cast<int32_t>(samples),
                   .offsets = offsets_.Send(*stream_, samples * features_.size() + 1),
                   .ids = ids_.Send(*stream_, count),
                   .id_weights = weighted_ ? id_weights_.Send(*stream_, count) : nullptr,
                   .vectors = FirstRows(dense_->pooled().values, samples)});
  return absl::OkStatus();
}

}  // namespace shoal
