// Every dense parameter in one buffer, so that a few all-reduces and one launch update them all.
#pragma once

#include <cmath>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "kernels/quantized/quantized_weights.h"
#include "kernels/runtime/arena.h"
#include "kernels/runtime/named_tensor.h"
#include "optim/step_values.h"

namespace shoal {

// With an average, a parameter's name stands for that, so every reader of a checkpoint takes the
// weights that were evaluated. Those that training goes on from have this after the name.
inline constexpr char kRawSuffix[] = ".raw_state";

// The parameter's own name if `name` is that of its raw weights, and otherwise `name`.
inline std::string WithoutRawSuffix(std::string name) {
  if (name.ends_with(kRawSuffix)) name.resize(name.size() - std::string_view(kRawSuffix).size());
  return name;
}

// A parameter starts uniform in centre ± range, or normal if it has a deviation.
struct InitialValues {
  static InitialValues ForFanIn(int64_t inputs) {
    return {.range = static_cast<float>(1 / std::sqrt(inputs))};
  }

  float centre = 0;
  float range = 0;
  float deviation = 0;
};

// Layers declare what they need; Allocate then makes the views below valid. Views include the
// padding, which starts at zero and, having no gradient, stays there.
class DenseParameters {
 public:
  using Id = size_t;

  // Without an optimizer there are only weights: no gradients, no state and no Update.
  // With `int4_group`, products read 4-bit weights.
  DenseParameters(DType compute_type, std::optional<int> int4_group,
                  const std::optional<Optimizer>& optimizer, std::optional<float> clip_norm,
                  std::optional<float> average_decay = std::nullopt)
      : compute_type_(compute_type),
        int4_group_(int4_group),
        trainable_(optimizer.has_value()),
        optimizer_(optimizer.value_or(Optimizer{})),
        clip_norm_(clip_norm),
        average_decay_(trainable_ ? average_decay : std::nullopt) {}

  bool trainable() const { return trainable_; }
  bool has_average() const { return average_decay_.has_value(); }

  // A number whose gradient its layer writes.
  Id AddScalar(const std::string& name, int64_t fan_in);
  // A product's weights, whose gradient is written whole too. Here and below, several names stand
  // for the tensors of a stack of layers, which follow one another with their padding.
  Id AddWeights(const std::vector<std::string>& names, int64_t outputs, int64_t inputs,
                InitialValues initial);
  // Adds a matrix that no product reads, and that is therefore never quantized.
  Id AddMatrix(const std::string& name, int64_t rows, int64_t cols, InitialValues initial);
  // A vector whose gradient its layer leaves as strip sums (kernels/dense/layer_ops.h), over the
  // samples or else over at most `tokens` rows.
  Id AddSummedVector(const std::vector<std::string>& names, int64_t size, InitialValues initial,
                     int64_t tokens = 0);

  void Allocate(Arena& arena, int64_t samples);
  void Initialize(Stream& stream, uint64_t seed) const;
  // Makes the weights that products read from the fp32 ones. Update does so as it goes; call this
  // after any other change.
  void PrepareWeights(Stream& stream) const;
  // Makes the layers read the average in place of the weights, or the weights again. It moves the
  // values, since captured graphs hold the addresses. No step may be running.
  void SwapAverage(Stream& stream) const;

  Matrix Master(Id id) const { return View(master_, id); }
  Matrix Prepared(Id id) const { return View(prepared_, id); }
  // Null unless products read it in 4 bits. Prepared then holds what the codes stand for.
  const QuantizedWeights* Quantized(Id id) const;
  // A tensor's 4-bit codes as an export stores them, or null if products do not read it so.
  std::byte* Codes(const std::string& name) const;
  // Replaces those codes, if both it and the caller have any. It follows PrepareWeights, since
  // quantizing what codes stand for need not give those codes again.
  void TakeCodes(Stream& stream, const std::string& name, const void* codes) const;
  Matrix Gradient(Id id) const { return View(gradients_, id); }
  Matrix StripSums(Id id) const;
  // The passes that follow sum over at most so many tokens, and so use fewer strips.
  void SetTokens(int64_t tokens);

  void FinishStripSums(Stream& stream) const;
  // All gradients, as one row.
  const Matrix& gradients() const { return gradients_; }
  // Each parameter's part of that row. With their padding they tile it.
  std::vector<std::span<float>> GradientSpans() const;
  void Update(Stream& stream, const StepValues* step, const int32_t* skip) const;

  // UpdateDense::dropped, in device memory.
  const uint64_t* dropped_updates() const { return dropped_; }

  // Weights, averages and optimizer state, without the padding.
  std::vector<NamedTensor> Tensors() const;

 private:
  struct Entry {
    std::vector<std::string> names;
    int64_t rows;  // This and the next are of one tensor.
    int64_t cols;
    InitialValues initial;
    bool summed = false;
    int64_t tokens = 0;
    int64_t offset = 0;
    std::optional<QuantizedWeights> quantized;

    int64_t padded_rows() const { return summed ? 1 : std::ssize(names) * PaddedWidth(rows); }
    int64_t padded_cols() const { return (summed ? std::ssize(names) : 1) * PaddedWidth(cols); }
    int64_t padded_size() const;
  };

  void Quantize(Stream& stream) const;
  const Entry* FindQuantized(const std::string& name) const;
  Matrix View(const Matrix& buffer, Id id) const;
  // One of the entry's tensors, without its padding.
  Matrix Tensor(const Matrix& buffer, Id id, size_t index) const;
  // What the entry's 4-bit codes cover.
  Matrix QuantizedPart(const Matrix& buffer, Id id) const;

  DType compute_type_;
  std::optional<int> int4_group_;
  bool trainable_;
  Optimizer optimizer_;
  std::optional<float> clip_norm_;
  std::optional<float> average_decay_;
  std::vector<Entry> entries_;
  Matrix master_;
  Matrix prepared_;
  Matrix average_;
  Matrix gradients_;
  Matrix states_;            // One row for each state of the rule.
  Matrix strip_sums_;        // For the vectors that are summed over samples, which lead the buffer.
  Matrix token_strip_sums_;  // For those that are summed over tokens, which follow them.
  int64_t most_token_strips_ = 0;
  float* squares_ = nullptr;  // For clip_norm_: the parts of the squared norm, and their sum.
  uint64_t* dropped_ = nullptr;
};

}  // namespace shoal
