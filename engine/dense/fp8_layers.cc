#include "engine/dense/fp8_layers.h"

#include <algorithm>

#include "kernels/dense/tensor_ops.h"

namespace shoal {
namespace {

Fp8Tensor NewFp8Tensor(Arena& arena, Fp8Role role, int64_t rows, int64_t cols) {
  return {.format = FormatOf(role),
          .codes = arena.NewMatrix(DType::kFp8, rows, RoundUp(cols, kFp8RowMultiple)),
          .transposed = arena.NewMatrix(DType::kFp8, cols, RoundUp(rows, kFp8RowMultiple))};
}

// Makes `gemm` the product a·bᵀ of two matrices of codes.
void UseCodes(Gemm& gemm, const Matrix& a, const Matrix& b, const Fp8Tensor& of_a,
              const Fp8Tensor& of_b, bool fast_accumulation) {
  gemm.a = a.Block(0, 0, gemm.c.rows, a.cols);
  gemm.transpose_a = false;
  gemm.b = b;
  gemm.transpose_b = true;
  gemm.fp8 = Fp8Operands{of_a.format, of_b.format, of_a.scale, of_b.scale, fast_accumulation};
}

}  // namespace

Fp8Linear::Fp8Linear(Arena& arena, int64_t samples, const LinearShape& shape, int parts,
                     const Fp8Value& input, const bool& in_bf16)
    : in_bf16_(&in_bf16),
      holder_(input.holder),
      input_(holder_ != nullptr
                 ? Fp8Tensor()
                 : NewFp8Tensor(arena, kFp8Input, samples, parts * PaddedWidth(shape.inputs))),
      weight_(
          NewFp8Tensor(arena, kFp8Weight, PaddedWidth(shape.outputs), PaddedWidth(shape.inputs))),
      gradient_(NewFp8Tensor(arena, kFp8Gradient, samples, PaddedWidth(shape.outputs))),
      casts_input_(holder_ == nullptr && !input.cast_by_writer) {}

void Fp8Linear::Bind(const Fp8Scales& scales, int64_t first) {
  for (Fp8Tensor* tensor : {&input_, &weight_, &gradient_}) {
    tensor->scale = scales.scales + first * Fp8Scales::kScaleStride;
    tensor->maximum = scales.maxima + first++;
  }
  gradient_.noise.of_step = scales.noise;
}

void Fp8Linear::StageOutput(Arena& arena) {
  staged_output_ = arena.NewMatrix(DType::kBf16, gradient_.codes.rows, weight_.codes.rows);
}

void Fp8Linear::Forward(LayerQueue& queue, Gemm gemm) const {
  if (casts_input_) CastInput(queue, ReadMatrix{gemm.a});
  if (in_bf16()) return queue.LaunchAsIs(gemm);  // Too rare to be worth tuning.
  // An FP8 product writes only whole column groups, which would reach a neighbour's values.
  const Matrix y = gemm.c;
  const bool staged = y.cols % kColumnGroup != 0;
  if (staged) gemm.c = staged_output_.Block(0, 0, y.rows, staged_output_.cols);
  UseCodes(gemm, input().codes, weight_.codes, input(), weight_, /*fast_accumulation=*/true);
  queue.Launch(gemm);
  if (staged) queue.Launch(Convert{.from = gemm.c.Columns(0, y.cols), .to = y});
}

void Fp8Linear::BackwardData(LayerQueue& queue, Gemm gemm) const {
  if (in_bf16()) return queue.LaunchAsIs(gemm);
  gemm.parts.b = GemmParts::kColumns;
  UseCodes(gemm, gradient_.codes, weight_.transposed, gradient_, weight_,
           /*fast_accumulation=*/true);
  queue.Launch(gemm);
}

Gemm Fp8Linear::WeightGradient(Gemm gemm) const {
  gemm.parts.a = gemm.parts.b = GemmParts::kRows;
  // A sum over the batch is too long for the tensor cores' own narrow accumulator.
  UseCodes(gemm, gradient_.transposed, input().transposed, gradient_, input(),
           /*fast_accumulation=*/false);
  return gemm;
}

absl::Status CheckGpuHasFp8(std::string_view gpu, int compute_capability) {
  if (compute_capability >= 89) return absl::OkStatus();
  return BadInput(
      "model.precision is fp8, which needs a GPU of compute capability 8.9 or more, but ",
      std::string(gpu), " has ", compute_capability / 10, ".", compute_capability % 10,
      "; use --set model.precision=bf16");
}

Fp8Linear* Fp8Layers::Add(Arena& arena, const LinearShape& shape, int parts,
                          DenseParameters::Id weight, int64_t samples, Fp8Value& input) {
  layers_.push_back({shape.name, weight, Fp8Linear(arena, samples, shape, parts, input, in_bf16_)});
  if (input.holder == nullptr) input.holder = &layers_.back().linear;
  return &layers_.back().linear;
}

void Fp8Layers::Allocate(Arena& arena, const DenseParameters& parameters) {
  const int64_t count = std::ssize(layers_) * kFp8Roles;
  state_ = {.count = count,
            .history = arena.New<float>(count * Fp8Scales::kHistorySteps),
            .scales = arena.New<float>(count * Fp8Scales::kScaleStride),
            .maxima = arena.New<float>(count),
            .noise = arena.New<uint32_t>(empty() ? 0 : 1)};
  if (state_.noise == nullptr) return;  // No layers, or no memory.
  for (Entry& layer : layers_) {
    layer.linear.Bind(state_, std::ssize(weight_casts_) * kFp8Roles);
    weight_casts_.push_back(layer.linear.WeightCast(parameters.Prepared(layer.weight)));
  }
}

void Fp8Layers::SeedNoise(uint64_t seed, int64_t first_sample) {
  for (Entry& layer : layers_) {
    layer.linear.set_noise(Fp8Noise::OfTensor(seed, HashName(layer.name), first_sample));
  }
}

void Fp8Layers::StartStep(Stream& stream, const int64_t* training_step) const {
  if (empty()) return;
  LayerQueue queue(stream);
  queue.Launch(ChooseFp8Scales{state_, training_step});
  queue.Launch(CastAllToFp8{weight_casts_});
}

void Fp8Layers::RecordMaxima(Stream& stream, const int32_t* skip, bool first_step) const {
  if (!empty()) LayerQueue(stream).Launch(RecordFp8Maxima{state_, skip, first_step});
}

absl::StatusOr<bool> Fp8Layers::HasMaxima(Stream& stream) const {
  std::vector<float> history(state_.count * Fp8Scales::kHistorySteps);
  stream.Copy(history.data(), state_.history, std::ssize(history));
  SHOAL_RETURN_IF_ERROR(stream.Synchronize());
  return std::ranges::any_of(history, [](float maximum) { return maximum > 0; });
}

std::vector<NamedTensor> Fp8Layers::Tensors() const {
  const Matrix all = FloatMatrix(state_.history, state_.count, Fp8Scales::kHistorySteps);
  std::vector<NamedTensor> tensors;
  for (const Entry& layer : layers_) {
    tensors.push_back({.name = Cat("fp8.", layer.name, ".maxima"),
                       .rows = kFp8Roles,
                       .cols = all.cols,
                       .values = all.Block(std::ssize(tensors) * kFp8Roles, 0, kFp8Roles, all.cols),
                       .replicated = true});
  }
  return tensors;
}

}  // namespace shoal
