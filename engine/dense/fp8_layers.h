// The layers of a model that multiply in FP8, with the state from which they take their scales.
#pragma once

#include <cstdint>
#include <deque>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "engine/dense/layer_queue.h"
#include "engine/dense/parameters.h"
#include "engine/graph/primitives.h"
#include "kernels/quantized/fp8_casts.h"
#include "kernels/quantized/fp8_scales.h"
#include "kernels/runtime/arena.h"

namespace shoal {

class Fp8Linear;

// The FP8 codes of a value. It is cast once, however many products read it.
struct Fp8Value {
  const Fp8Linear* holder = nullptr;  // Its first reader in FP8, which has the codes and the scale.
  int bf16_readers = 0;
  bool cast_by_writer = false;  // Its layer calls Write. Otherwise the holder casts it.

  // Runs `op` of kernels/quantized/fp8_casts.h, whose result is the value.
  template <typename Op>
  void Write(LayerQueue& queue, const Op& op) const;
};

// The FP8 operands of one Linear, and its three products on them.
class Fp8Linear {
 public:
  // While `in_bf16` holds, the casts still find their maxima, but no product reads their codes.
  // `shape` is that of the weights. With several parts, x is that many times as wide.
  Fp8Linear(Arena& arena, int64_t samples, const LinearShape& shape, int parts,
            const Fp8Value& input, const bool& in_bf16);
  // `first` is the place of this layer's tensors in `scales`.
  void Bind(const Fp8Scales& scales, int64_t first);
  // See Fp8Noise::OfTensor.
  void set_noise(uint32_t of_gradient) { gradient_.noise.of_tensor = of_gradient; }
  // Makes room for an output that is to be written without its padding.
  void StageOutput(Arena& arena);

  // These run `op` of kernels/quantized/fp8_casts.h, whose result is the layer's input or the
  // gradient of its output. `keep`: something else reads the result in bf16.
  template <typename Op>
  void CastInput(LayerQueue& queue, const Op& op, bool keep = false) const {
    queue.Launch(CastToFp8<Op>{op, input_, keep});
  }
  template <typename Op>
  void CastGradient(LayerQueue& queue, const Op& op, bool keep = false) const {
    queue.Launch(CastToFp8<Op>{op, gradient_, keep || (SumsStrips<Op> && in_bf16())});
  }
  CastToFp8<ReadMatrix> WeightCast(const Matrix& weights) const { return {{weights}, weight_}; }
  bool in_bf16() const { return *in_bf16_; }

  // Each takes the product in bf16, and runs or returns it on the codes of its operands.
  void Forward(LayerQueue& queue, Gemm gemm) const;
  void BackwardData(LayerQueue& queue, Gemm gemm) const;
  Gemm WeightGradient(Gemm gemm) const;

 private:
  const Fp8Tensor& input() const { return holder_ != nullptr ? holder_->input_ : input_; }

  const bool* in_bf16_;
  const Fp8Linear* holder_;  // The layer that holds the codes of the input, unless this one does.
  Fp8Tensor input_;
  Fp8Tensor weight_;
  Fp8Tensor gradient_;
  Matrix staged_output_;
  bool casts_input_;
};

template <typename Op>
void Fp8Value::Write(LayerQueue& queue, const Op& op) const {
  if (holder == nullptr) return queue.Launch(op);
  holder->CastInput(queue, op, /*keep=*/bf16_readers > 0 || holder->in_bf16());
}

// Whether `model.precision: fp8` applies to a layer. Narrower products gain nothing by it.
constexpr bool SuitsFp8(int64_t inputs, int64_t outputs) {
  return PaddedWidth(inputs) >= 64 && PaddedWidth(outputs) >= 64;
}

// The codes of each part of a product must start on 16 bytes.
constexpr bool CanBePartInFp8(int64_t inputs, int64_t outputs) {
  return !SuitsFp8(inputs, outputs) || (PaddedWidth(inputs) % kFp8RowMultiple == 0 &&
                                        PaddedWidth(outputs) % kFp8RowMultiple == 0);
}

// `compute_capability` is 90 for 9.0.
absl::Status CheckGpuHasFp8(std::string_view gpu, int compute_capability);

// Whether a tensor is one of Fp8Layers::Tensors.
inline bool IsFp8Maxima(std::string_view name) { return name.starts_with("fp8."); }

// In a model of another precision it stays empty, and launches nothing.
class Fp8Layers {
 public:
  Fp8Layers() = default;
  Fp8Layers(const Fp8Layers&) = delete;
  Fp8Layers& operator=(const Fp8Layers&) = delete;

  Fp8Linear* Add(Arena& arena, const LinearShape& shape, int parts, DenseParameters::Id weight,
                 int64_t samples, Fp8Value& input);
  // After the last Add, and after the parameters have their memory.
  void Allocate(Arena& arena, const DenseParameters& parameters);
  // Before training. `first_sample` is the place of this rank's samples in the global batch.
  void SeedNoise(uint64_t seed, int64_t first_sample);

  bool empty() const { return layers_.empty(); }
  // Makes the products that follow run in bf16: see Fp8Linear.
  void set_in_bf16(bool in_bf16) { in_bf16_ = in_bf16; }

  // Before a forward pass: chooses the scales and casts the weights. See ChooseFp8Scales.
  void StartStep(Stream& stream, const int64_t* training_step) const;
  // The maxima of the casts since then, on the device. Ranks join them before they are recorded.
  std::span<float> maxima() const { return {state_.maxima, static_cast<size_t>(state_.count)}; }
  // See RecordFp8Maxima.
  void RecordMaxima(Stream& stream, const int32_t* skip = nullptr, bool first_step = false) const;
  // Whether any have been recorded. It waits for `stream`.
  absl::StatusOr<bool> HasMaxima(Stream& stream) const;

  // The recorded maxima of each layer.
  std::vector<NamedTensor> Tensors() const;

 private:
  struct Entry {
    std::string name;
    DenseParameters::Id weight;
    Fp8Linear linear;
  };

  std::deque<Entry> layers_;
  std::vector<CastToFp8<ReadMatrix>> weight_casts_;
  Fp8Scales state_;
  bool in_bf16_ = false;
};

}  // namespace shoal
