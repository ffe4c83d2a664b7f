#include "engine/dense/parameters.h"

#include <cmath>

#include "engine/dense/layer_queue.h"
#include "kernels/dense/layer_ops.h"
#include "optim/update_dense.h"

namespace shoal {
namespace {

constexpr int64_t kAlignment = 128;  // Elements: 256 bytes of bf16, as cuBLASLt likes best.

}  // namespace

int64_t DenseParameters::Entry::padded_size() const {
  return RoundUp(padded_rows * PaddedWidth(cols), kAlignment);
}

DenseParameters::Id DenseParameters::AddMatrix(const std::string& name, int64_t rows, int64_t cols,
                                               int64_t fan_in) {
  entries_.push_back({name, rows, cols, fan_in, PaddedWidth(rows), false, 0});
  return entries_.size() - 1;
}

DenseParameters::Id DenseParameters::AddWeights(const std::string& name, int64_t outputs,
                                                int64_t inputs) {
  const Id id = AddMatrix(name, outputs, inputs, inputs);
  if (int4_group_) entries_[id].quantized = {outputs, inputs, *int4_group_, compute_type_};
  return id;
}

DenseParameters::Id DenseParameters::AddSummedVector(const std::string& name, int64_t size,
                                                     int64_t fan_in) {
  entries_.push_back({name, 1, size, fan_in, 1, true, 0});
  return entries_.size() - 1;
}

void DenseParameters::Allocate(Arena& arena, int64_t samples) {
  int64_t size = 0;
  const auto place = [&](bool summed) {
    for (Entry& entry : entries_) {
      if (entry.summed != summed) continue;
      entry.offset = size;
      size += entry.padded_size();
    }
  };
  place(true);
  if (trainable_) strip_sums_ = arena.NewMatrix(DType::kFp32, StripsFor(samples), size);
  place(false);
  master_ = arena.NewMatrix(DType::kFp32, 1, size);
  prepared_ = compute_type_ == DType::kFp32 ? master_ : arena.NewMatrix(compute_type_, 1, size);
  for (Id id = 0; id < entries_.size(); ++id) {
    std::optional<QuantizedWeights>& weights = entries_[id].quantized;
    if (!weights) continue;
    weights->packed = arena.New<std::byte>(weights->packed_bytes());
    weights->tiles = arena.New<std::byte>(weights->tiled_bytes());
    weights->unpacked = Unpadded(prepared_, id);
  }
  if (!trainable_) return;
  gradients_ = arena.NewMatrix(DType::kFp32, 1, size);
  states_ = arena.NewMatrix(DType::kFp32, DenseRules()[optimizer_.rule].element_states, size);
  dropped_ = arena.New<uint64_t>(1);
}

void DenseParameters::Initialize(Stream& stream, uint64_t seed) const {
  for (Id id = 0; id < entries_.size(); ++id) {
    const Entry& entry = entries_[id];
    stream.Launch(FillUniform{.values = Unpadded(master_, id),
                              .key = RandomBits(seed, HashName(entry.name)),
                              .range = static_cast<float>(1 / std::sqrt(entry.fan_in))});
  }
  PrepareWeights(stream);
}

void DenseParameters::PrepareWeights(Stream& stream) const {
  if (prepared_.data != master_.data) stream.Launch(Convert{.from = master_, .to = prepared_});
  Quantize(stream);
}

void DenseParameters::Quantize(Stream& stream) const {
  for (Id id = 0; id < entries_.size(); ++id) {
    if (const QuantizedWeights* weights = Quantized(id)) {
      LayerQueue(stream).Launch(QuantizeWeights{.from = Unpadded(master_, id), .to = *weights});
    }
  }
}

const QuantizedWeights* DenseParameters::Quantized(Id id) const {
  const std::optional<QuantizedWeights>& weights = entries_[id].quantized;
  return weights ? &*weights : nullptr;
}

const QuantizedWeights* DenseParameters::Quantized(const std::string& name) const {
  for (Id id = 0; id < entries_.size(); ++id) {
    if (entries_[id].name == name) return Quantized(id);
  }
  return nullptr;
}

Matrix DenseParameters::View(const Matrix& buffer, Id id) const {
  const Entry& entry = entries_[id];
  const int64_t cols = PaddedWidth(entry.cols);
  return {buffer.Columns(entry.offset, 0).data, buffer.type, entry.padded_rows, cols, cols};
}

Matrix DenseParameters::Unpadded(const Matrix& buffer, Id id) const {
  return View(buffer, id).Block(0, 0, entries_[id].rows, entries_[id].cols);
}

Matrix DenseParameters::StripSums(Id id) const {
  SHOAL_CHECK(entries_[id].summed);
  return strip_sums_.Columns(entries_[id].offset, PaddedWidth(entries_[id].cols));
}

std::vector<std::span<float>> DenseParameters::GradientSpans() const {
  std::vector<std::span<float>> spans;
  spans.reserve(entries_.size());
  for (const Entry& entry : entries_) {
    spans.emplace_back(gradients_.At<float>(0, entry.offset), entry.padded_size());
  }
  return spans;
}

void DenseParameters::FinishStripSums(Stream& stream) const {
  LayerQueue(stream).Launch(SumRows{.values = strip_sums_, .sums = gradients_.At<float>(0)});
}

void DenseParameters::Update(Stream& stream, const StepValues* step, const int32_t* skip) const {
  LayerQueue(stream).Launch(
      UpdateDense{.optimizer = optimizer_,
                  .count = master_.cols,
                  .weights = master_.At<float>(0),
                  .gradients = gradients_.At<float>(0),
                  .states = states_.At<float>(0),
                  .narrow_copy = compute_type_ == DType::kBf16 ? prepared_.At<Bf16>(0) : nullptr,
                  .step = step,
                  .skip = skip,
                  .dropped = dropped_});
  Quantize(stream);
}

std::vector<NamedTensor> DenseParameters::Tensors() const {
  std::vector<NamedTensor> tensors;
  for (Id id = 0; id < entries_.size(); ++id) {
    const Entry& entry = entries_[id];
    const auto add = [&](const std::string& name, const Matrix& buffer) {
      tensors.push_back({.name = name,
                         .rows = entry.rows,
                         .cols = entry.cols,
                         .values = Unpadded(buffer, id),
                         .replicated = true});
    };
    add(entry.name, master_);
    for (int64_t s = 0; s < states_.rows; ++s) {
      add(Cat(entry.name, ".state", s), states_.Block(s, 0, 1, states_.cols));
    }
  }
  return tensors;
}

}  // namespace shoal
