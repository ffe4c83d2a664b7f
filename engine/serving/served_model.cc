#include "engine/serving/served_model.h"

#include <algorithm>
#include <numeric>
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

// Removes the bags of the first samples from `rest`, and returns them.
RequestBags TakeLeadingBags(int64_t samples, RequestBags& rest) {
  RequestBags taken = rest;
  if (rest.shared) return taken;
  const int64_t ids = std::reduce(rest.lengths, rest.lengths + samples, int64_t{0});
  taken.ids = rest.ids.first(ids);
  rest = {.lengths = rest.lengths + samples,
          .ids = rest.ids.subspan(ids),
          .weights = rest.weights == nullptr ? nullptr : rest.weights + ids};
  return taken;
}

}  // namespace

void ServedModel::Result::Fetch(Stream& stream, int64_t samples) const {
  if (source.cols > 0) stream.Copy(of_pass, source.At<float>(0), samples * source.cols);
}

void ServedModel::Result::Keep(int64_t samples) {
  all.insert(all.end(), of_pass, of_pass + samples * source.cols);
}

absl::StatusOr<std::unique_ptr<ServedModel>> ServedModel::Create(const SavedModel& model,
                                                                 const ServedTables& tables,
                                                                 Device& device,
                                                                 int64_t max_samples) {
  std::unique_ptr<ServedModel> served(new ServedModel(model, tables, device));
  SHOAL_RETURN_IF_ERROR(served->Build(max_samples, /*most_tokens=*/0));
  SHOAL_RETURN_IF_ERROR(
      LoadDenseWeights(model, device, *served->stream_, served->dense_->parameters()));
  return served;
}

absl::StatusOr<std::unique_ptr<ServedModel>> ServedModel::Copy(int64_t max_samples,
                                                               int64_t most_tokens) const {
  std::unique_ptr<ServedModel> copy(new ServedModel(saved_, tables_, device_));
  SHOAL_RETURN_IF_ERROR(copy->Build(max_samples, most_tokens));
  SHOAL_RETURN_IF_ERROR(
      CopyDenseWeights(*copy->stream_, dense_->parameters(), copy->dense_->parameters()));
  return copy;
}

absl::Status ServedModel::Build(int64_t max_samples, int64_t most_tokens) {
  Config config = saved_.config;
  config.model.precision = ChoosePrecision(saved_, device_.kind());
  const DType type = config.model.precision == Precision::kFp32 ? DType::kFp32 : DType::kBf16;
  SHOAL_ASSIGN_OR_RETURN(stream_, device_.NewStream(Priority::kHigh));
  SHOAL_ASSIGN_OR_RETURN(
      dense_, DenseModel::CreateFrozen(device_, *stream_, config, type, max_samples, most_tokens));
  lookup_ = std::make_unique<ServedLookup>(saved_.config, tables_, *dense_, device_, *stream_);
  SHOAL_RETURN_IF_ERROR(lookup_->Allocate());

  numeric_count_ = std::ssize(config.data.spec.numeric);
  SHOAL_RETURN_IF_ERROR(numeric_.Reserve(device_, max_samples * numeric_count_));
  outputs_.source = dense_->outputs();
  if (config.model.embedded.empty()) vectors_.source = dense_->heads().vectors();
  for (Result* result : {&outputs_, &vectors_}) {
    result->of_pass = arena_.New<float>(max_samples * result->source.cols, Memory::kStaging);
  }
  SHOAL_RETURN_IF_ERROR(arena_.status());
  if (device_.kind() == DeviceKind::kCpu || max_samples == 0) return absl::OkStatus();
  // The first products take their scratch space, and failing there would stop every model on the
  // device. So the room is tried now.
  constexpr int64_t kScratchBytes = 128 << 20;
  return Buffer<std::byte>().Allocate(device_, kScratchBytes);
}

absl::StatusOr<std::span<const float>> ServedModel::Run(int64_t samples, const float* numeric,
                                                        std::span<const RequestBags> features) {
  SHOAL_CHECK(features.size() == saved_.config.features.size());
  outputs_.all.clear();
  vectors_.all.clear();
  std::vector<RequestBags> rest(features.begin(), features.end());
  std::vector<RequestBags> of_pass(rest.size());
  for (int64_t done = 0, count = 0; done < samples; done += count) {
    count = CountFitting(samples - done, rest);
    SHOAL_CHECK(count > 0);
    for (size_t i = 0; i < rest.size(); ++i) of_pass[i] = TakeLeadingBags(count, rest[i]);
    SHOAL_RETURN_IF_ERROR(RunPass(count, numeric + done * numeric_count_, of_pass));
  }
  return std::span<const float>(outputs_.all);
}

// How many of the first samples one pass has room for. A shared history fits with any number.
int64_t ServedModel::CountFitting(int64_t samples, std::span<const RequestBags> features) const {
  int64_t most = std::min(samples, max_samples());
  for (int feature = 0; feature < std::ssize(features); ++feature) {
    const Sequence* sequence = dense_->sequence(feature);
    if (sequence == nullptr || features[feature].shared) continue;
    int64_t tokens = 0;
    for (int64_t sample = 0; sample < most; ++sample) {
      tokens += features[feature].lengths[sample];
      if (!sequence->Fits(tokens, sample + 1)) most = sample;
    }
  }
  return most;
}

absl::Status ServedModel::RunPass(int64_t samples, const float* numeric,
                                  std::span<const RequestBags> features) {
  SHOAL_RETURN_IF_ERROR(lookup_->Launch(samples, features));
  const PassShape shape = dense_->SetSequences(lookup_->sequences(), samples, /*training=*/false);
  const int64_t values = samples * numeric_count_;
  std::copy_n(numeric, values, numeric_.host());
  const auto forward = [&] {
    dense_->ForwardBottom(*stream_,
                          FloatMatrix(numeric_.Send(*stream_, values), samples, numeric_count_));
    dense_->ForwardTop(*stream_, {}, samples);
    outputs_.Fetch(*stream_, samples);
    vectors_.Fetch(*stream_, samples);
  };
  uses_graphs_ ? stream_->Replay(graphs_[{samples, shape}], forward) : forward();
  SHOAL_RETURN_IF_ERROR(stream_->Synchronize());
  outputs_.Keep(samples);
  vectors_.Keep(samples);
  return absl::OkStatus();
}

}  // namespace shoal
