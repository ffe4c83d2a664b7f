// Every dense parameter in one buffer, so that a few all-reduces and one launch update them all.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "kernels/quantized/quantized_weights.h"
#include "kernels/runtime/arena.h"
#include "kernels/runtime/named_tensor.h"
#include "optim/step_values.h"

namespace shoal {

// Layers declare what they need; Allocate then makes the views below valid. Views include the
// padding, which starts at zero and, having no gradient, stays there.
class DenseParameters {
 public:
  using Id = size_t;

  // Without an optimizer there are only weights: no gradients, no state and no Update.
  // With `int4_group`, products read 4-bit weights.
  DenseParameters(DType compute_type, std::optional<int> int4_group,
                  const std::optional<Optimizer>& optimizer)
      : compute_type_(compute_type),
        int4_group_(int4_group),
        trainable_(optimizer.has_value()),
        optimizer_(optimizer.value_or(Optimizer{})) {}

  bool trainable() const { return trainable_; }

  // A parameter whose gradient its layer writes whole.
  Id AddMatrix(const std::string& name, int64_t rows, int64_t cols, int64_t fan_in);
  // A product's weights, whose gradient is written whole too.
  Id AddWeights(const std::string& name, int64_t outputs, int64_t inputs);
  // A vector whose gradient its layer leaves as strip sums (kernels/dense/layer_ops.h).
  Id AddSummedVector(const std::string& name, int64_t size, int64_t fan_in);

  void Allocate(Arena& arena, int64_t samples);
  void Initialize(Stream& stream, uint64_t seed) const;
  // Makes the weights that products read from the fp32 ones. Update does so as it goes; call this
  // after any other change.
  void PrepareWeights(Stream& stream) const;

  Matrix Master(Id id) const { return View(master_, id); }
  Matrix Prepared(Id id) const { return View(prepared_, id); }
  // Null unless products read it in 4 bits. Prepared then holds what the codes stand for.
  const QuantizedWeights* Quantized(Id id) const;
  const QuantizedWeights* Quantized(const std::string& name) const;
  Matrix Gradient(Id id) const { return View(gradients_, id); }
  Matrix StripSums(Id id) const;

  void FinishStripSums(Stream& stream) const;
  // All gradients, as one row.
  const Matrix& gradients() const { return gradients_; }
  // Each parameter's part of that row. With their padding they tile it.
  std::vector<std::span<float>> GradientSpans() const;
  void Update(Stream& stream, const StepValues* step, const int32_t* skip) const;

  // UpdateDense::dropped, in device memory.
  const uint64_t* dropped_updates() const { return dropped_; }

  // Weights and optimizer state, without the padding.
  std::vector<NamedTensor> Tensors() const;

 private:
  struct Entry {
    std::string name;
    int64_t rows;
    int64_t cols;
    int64_t fan_in;
    int64_t padded_rows;
    bool summed;
    int64_t offset;
    std::optional<QuantizedWeights> quantized;

    int64_t padded_size() const;
  };

  void Quantize(Stream& stream) const;
  Matrix View(const Matrix& buffer, Id id) const;
  Matrix Unpadded(const Matrix& buffer, Id id) const;

  DType compute_type_;
  std::optional<int> int4_group_;
  bool trainable_;
  Optimizer optimizer_;
  std::vector<Entry> entries_;
  Matrix master_;
  Matrix prepared_;
  Matrix gradients_;
  Matrix states_;      // One row for each state of the rule.
  Matrix strip_sums_;  // For the summed vectors, which lead the buffer.
  uint64_t* dropped_ = nullptr;
};

}  // namespace shoal
