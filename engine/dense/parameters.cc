#include "engine/dense/parameters.h"

#include <algorithm>

#include "engine/dense/layer_queue.h"
#include "kernels/dense/layer_ops.h"
#include "kernels/dense/loss.h"
#include "optim/update_dense.h"

namespace shoal {
namespace {

constexpr int64_t kAlignment = 128;  // Elements: 256 bytes of bf16, as cuBLASLt likes best.

}  // namespace

int64_t DenseParameters::Entry::padded_size() const {
  return RoundUp(padded_rows() * padded_cols(), kAlignment);
}

DenseParameters::Id DenseParameters::AddScalar(const std::string& name, int64_t fan_in) {
  entries_.push_back({{name}, 1, 1, InitialValues::ForFanIn(fan_in)});
  return entries_.size() - 1;
}

DenseParameters::Id DenseParameters::AddWeights(const std::vector<std::string>& names,
                                                int64_t outputs, int64_t inputs,
                                                InitialValues initial) {
  Entry& entry = entries_.emplace_back(Entry{names, outputs, inputs, initial});
  const int64_t to_last_row = entry.padded_rows() - PaddedWidth(outputs) + outputs;
  if (int4_group_) entry.quantized = {to_last_row, inputs, *int4_group_, compute_type_};
  return entries_.size() - 1;
}

DenseParameters::Id DenseParameters::AddMatrix(const std::string& name, int64_t rows, int64_t cols,
                                               InitialValues initial) {
  entries_.push_back({{name}, rows, cols, initial});
  return entries_.size() - 1;
}

DenseParameters::Id DenseParameters::AddSummedVector(const std::vector<std::string>& names,
                                                     int64_t size, InitialValues initial,
                                                     int64_t tokens) {
  entries_.push_back({names, 1, size, initial, /*summed=*/true, tokens});
  return entries_.size() - 1;
}

void DenseParameters::Allocate(Arena& arena, int64_t samples) {
  int64_t size = 0;
  int64_t most_tokens = 0;
  const auto place = [&](bool summed, bool over_tokens) {
    for (Entry& entry : entries_) {
      if (entry.summed != summed || (entry.tokens > 0) != over_tokens) continue;
      most_tokens = std::max(most_tokens, entry.tokens);
      entry.offset = size;
      size += entry.padded_size();
    }
  };
  place(true, false);
  if (trainable_) strip_sums_ = arena.NewMatrix(DType::kFp32, StripsFor(samples), size);
  place(true, true);
  if (trainable_ && most_tokens > 0) {
    most_token_strips_ = StripsFor(most_tokens);
    token_strip_sums_ = arena.NewMatrix(DType::kFp32, most_token_strips_, size - strip_sums_.cols);
  }
  place(false, false);
  master_ = arena.NewMatrix(DType::kFp32, 1, size);
  prepared_ = compute_type_ == DType::kFp32 ? master_ : arena.NewMatrix(compute_type_, 1, size);
  for (Id id = 0; id < entries_.size(); ++id) {
    std::optional<QuantizedWeights>& weights = entries_[id].quantized;
    if (!weights) continue;
    weights->packed = arena.New<std::byte>(weights->packed_bytes());
    weights->tiles = arena.New<std::byte>(weights->tiled_bytes());
    weights->unpacked = QuantizedPart(prepared_, id);
  }
  if (!trainable_) return;
  gradients_ = arena.NewMatrix(DType::kFp32, 1, size);
  states_ = arena.NewMatrix(DType::kFp32, DenseRules()[optimizer_.rule].element_states, size);
  if (has_average()) average_ = arena.NewMatrix(DType::kFp32, 1, size);
  if (clip_norm_) squares_ = arena.New<float>(SumSquares::kParts + 1);
  dropped_ = arena.New<uint64_t>(1);
}

void DenseParameters::Initialize(Stream& stream, uint64_t seed) const {
  for (Id id = 0; id < entries_.size(); ++id) {
    const Entry& entry = entries_[id];
    for (size_t i = 0; i < entry.names.size(); ++i) {
      stream.Launch(FillRandom{.values = Tensor(master_, id, i),
                               .key = RandomBits(seed, HashName(entry.names[i])),
                               .range = entry.initial.range,
                               .centre = entry.initial.centre,
                               .deviation = entry.initial.deviation});
    }
  }
  if (has_average()) stream.Copy(average_.At<float>(0), master_.At<float>(0), master_.cols);
  PrepareWeights(stream);
}

// Between steps, the gradients' memory is free to serve as the third place of the swap.
void DenseParameters::SwapAverage(Stream& stream) const {
  const auto copy = [&](const Matrix& from, const Matrix& to) {
    stream.Copy(to.At<float>(0), from.At<float>(0), master_.cols);
  };
  copy(master_, gradients_);
  copy(average_, master_);
  copy(gradients_, average_);
  stream.ZeroBytes(gradients_.data, master_.cols * SizeOf(DType::kFp32));
  PrepareWeights(stream);
}

void DenseParameters::PrepareWeights(Stream& stream) const {
  if (prepared_.data != master_.data) stream.Launch(Convert{.from = master_, .to = prepared_});
  Quantize(stream);
}

void DenseParameters::Quantize(Stream& stream) const {
  for (Id id = 0; id < entries_.size(); ++id) {
    if (const QuantizedWeights* weights = Quantized(id)) {
      LayerQueue(stream).Launch(
          QuantizeWeights{.from = QuantizedPart(master_, id), .to = *weights});
    }
  }
}

const QuantizedWeights* DenseParameters::Quantized(Id id) const {
  const std::optional<QuantizedWeights>& weights = entries_[id].quantized;
  return weights ? &*weights : nullptr;
}

const DenseParameters::Entry* DenseParameters::FindQuantized(const std::string& name) const {
  const auto found = std::ranges::find_if(entries_, [&](const Entry& entry) {
    return entry.quantized && std::ranges::count(entry.names, name) > 0;
  });
  return found == entries_.end() ? nullptr : &*found;
}

std::byte* DenseParameters::Codes(const std::string& name) const {
  const Entry* entry = FindQuantized(name);
  if (entry == nullptr) return nullptr;
  const int64_t index = std::ranges::find(entry->names, name) - entry->names.begin();
  return entry->quantized->Group(index * PaddedWidth(entry->rows), 0);
}

void DenseParameters::TakeCodes(Stream& stream, const std::string& name, const void* codes) const {
  const Entry* entry = FindQuantized(name);
  if (entry == nullptr || codes == nullptr) return;
  stream.CopyBytes(Codes(name), codes, entry->rows * entry->quantized->row_bytes());
  stream.Launch(RepackWeights{*entry->quantized});
}

Matrix DenseParameters::View(const Matrix& buffer, Id id) const {
  const Entry& entry = entries_[id];
  const int64_t cols = entry.padded_cols();
  return {buffer.Columns(entry.offset, 0).data, buffer.type, entry.padded_rows(), cols, cols};
}

Matrix DenseParameters::Tensor(const Matrix& buffer, Id id, size_t index) const {
  const Entry& entry = entries_[id];
  const int64_t first =
      static_cast<int64_t>(index) * PaddedWidth(entry.summed ? entry.cols : entry.rows);
  return View(buffer, id)
      .Block(entry.summed ? 0 : first, entry.summed ? first : 0, entry.rows, entry.cols);
}

Matrix DenseParameters::QuantizedPart(const Matrix& buffer, Id id) const {
  return View(buffer, id).Block(0, 0, Quantized(id)->outputs, Quantized(id)->inputs);
}

Matrix DenseParameters::StripSums(Id id) const {
  const Entry& entry = entries_[id];
  SHOAL_CHECK(entry.summed);
  return entry.tokens == 0
             ? strip_sums_.Columns(entry.offset, entry.padded_cols())
             : token_strip_sums_.Columns(entry.offset - strip_sums_.cols, entry.padded_cols());
}

void DenseParameters::SetTokens(int64_t tokens) {
  token_strip_sums_.rows = std::min(most_token_strips_, StripsFor(tokens));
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
  float* sums = gradients_.At<float>(0);
  for (const Matrix& strips : {strip_sums_, token_strip_sums_}) {
    if (strips.cols > 0) LayerQueue(stream).Launch(SumRows{.values = strips, .sums = sums});
    sums += strips.cols;
  }
}

void DenseParameters::Update(Stream& stream, const StepValues* step, const int32_t* skip) const {
  LayerQueue queue(stream);
  float* squared_norm = clip_norm_ ? squares_ + SumSquares::kParts : nullptr;
  if (clip_norm_) {
    queue.Launch(SumSquares{gradients_.At<float>(0), gradients_.cols, squares_});
    queue.Launch(SumVector{squares_, SumSquares::kParts, squared_norm});
  }
  queue.Launch(
      UpdateDense{.optimizer = optimizer_,
                  .count = master_.cols,
                  .weights = master_.At<float>(0),
                  .gradients = gradients_.At<float>(0),
                  .states = states_.At<float>(0),
                  .narrow_copy = compute_type_ == DType::kBf16 ? prepared_.At<Bf16>(0) : nullptr,
                  .step = step,
                  .skip = skip,
                  .dropped = dropped_,
                  .squared_norm = squared_norm,
                  .clip_norm = clip_norm_.value_or(0),
                  .average = has_average() ? average_.At<float>(0) : nullptr,
                  .average_decay = average_decay_.value_or(0)});
  Quantize(stream);
}

std::vector<NamedTensor> DenseParameters::Tensors() const {
  std::vector<NamedTensor> tensors;
  for (Id id = 0; id < entries_.size(); ++id) {
    const Entry& entry = entries_[id];
    for (size_t i = 0; i < entry.names.size(); ++i) {
      const auto add = [&](const std::string& suffix, const Matrix& buffer) {
        tensors.push_back({.name = entry.names[i] + suffix,
                           .rows = entry.rows,
                           .cols = entry.cols,
                           .values = Tensor(buffer, id, i),
                           .replicated = true});
      };
      add("", has_average() ? average_ : master_);
      if (has_average()) add(kRawSuffix, master_);
      for (int64_t s = 0; s < states_.rows; ++s) {
        add(Cat(".state", s), states_.Block(s, 0, 1, states_.cols));
      }
    }
  }
  return tensors;
}

}  // namespace shoal
