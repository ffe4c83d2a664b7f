// What the dense layers have in common.
#pragma once

#include <cstdint>
#include <vector>

#include "engine/dense/fp8_layers.h"
#include "engine/dense/parameters.h"
#include "kernels/runtime/arena.h"

namespace shoal {

// What flows between two layers, in padded rows.
struct Activation {
  Matrix values;
  Matrix gradient;  // No data: nothing upstream needs it.
  int64_t width = 0;
};

inline Matrix FirstRows(const Matrix& matrix, int64_t rows) {
  return matrix.Block(0, 0, rows, matrix.cols);
}

// Where a layer gets its memory.
struct LayerContext {
  Arena& arena;
  DenseParameters& parameters;
  DType type;
  int64_t samples;
  Fp8Layers* fp8;  // Null unless the precision is fp8.

  Matrix NewMatrix(int64_t width) const { return arena.NewMatrix(type, samples, width); }
  Matrix NewGradient(int64_t width) const {
    return parameters.trainable() ? NewMatrix(width) : Matrix{};
  }
  Activation NewActivation(int64_t width) const {
    return {NewMatrix(width), NewGradient(width), width};
  }
};

// A layer is bound to its input and output when it is built. Its backward comes in two parts, since
// the tables wait only for the first.
class Layer {
 public:
  virtual ~Layer() = default;

  virtual const Activation& output() const = 0;
  // For the leading `samples` rows.
  virtual void Forward(LayerQueue& queue, int64_t samples) const = 0;
  // Writes the input's gradient, and may overwrite the output's.
  virtual void BackwardData(LayerQueue& queue) const = 0;
  // Adds the products that give the gradients of its weights, in any order after BackwardData.
  virtual void ListWeightGradients(std::vector<Gemm>& gemms) const = 0;
};

}  // namespace shoal
