// What the layers of all primitives have in common.
#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "engine/dense/fp8_layers.h"
#include "engine/dense/parameters.h"
#include "engine/dense/sequence.h"
#include "engine/graph/graph.h"
#include "kernels/runtime/arena.h"

namespace shoal {

// The memory of one value. Its rows are padded with zeros to whole column groups, except in a
// layer's output that lies among a concat's other columns: see OutputColumns.
struct Activation {
  Matrix values;
  Matrix gradient;
  int64_t width = 0;
  Sequence* sequence = nullptr;  // If its rows are tokens. The matrices then have all its room.
  std::shared_ptr<Fp8Value> fp8 = std::make_shared<Fp8Value>();

  // The rows of a matrix like `values` that the backward pass works on.
  Matrix Live(const Matrix& matrix) const {
    return sequence == nullptr ? matrix : matrix.Block(0, 0, sequence->rows(), matrix.cols);
  }
};

// A value as one of its readers has it. A gradient without data is not to be written.
struct LayerInput : Activation {
  bool adds = false;  // Another reader has written the gradient, and this one must add to it.
};

inline Matrix FirstRows(const Matrix& matrix, int64_t rows) {
  return matrix.Block(0, 0, rows, matrix.cols);
}

// What dropout's masks depend on, beside a node's name.
struct DropoutSource {
  void Enable(Arena& arena) {
    if (training_step == nullptr) training_step = arena.New<int64_t>(1);
  }

  uint64_t seed = 0;
  int64_t first_sample = 0;          // The place of this rank's samples in the global batch.
  int64_t* training_step = nullptr;  // In device memory, if any layer drops. 0 in a prediction.
};

// Where a layer gets its memory.
struct LayerContext {
  Arena& arena;
  DenseParameters& parameters;
  DType type;
  int64_t samples;
  Fp8Layers* fp8;  // Null unless the precision is fp8.
  DropoutSource& dropout;
  Sequence* sequence = nullptr;

  // The context of a layer whose rows are tokens, which then take the place of `samples`. FP8 codes
  // have a fixed number of rows, so such a layer multiplies in bf16.
  LayerContext ForTokens(Sequence& tokens) const {
    return {arena, parameters, type, tokens.room(), nullptr, dropout, &tokens};
  }
  DenseParameters::Id AddSummedVector(const std::vector<std::string>& names, int64_t size,
                                      InitialValues initial) const {
    return parameters.AddSummedVector(names, size, initial, sequence == nullptr ? 0 : samples);
  }

  Matrix NewMatrix(int64_t width) const { return arena.NewMatrix(type, samples, width); }
  Matrix NewGradient(int64_t width) const {
    return parameters.trainable() ? NewMatrix(width) : Matrix{};
  }
  Matrix NewStripSums(int64_t width) const {
    return parameters.trainable() ? arena.NewMatrix(DType::kFp32, StripsFor(samples), width)
                                  : Matrix{};
  }
  Activation NewActivation(int64_t width) const {
    return {NewMatrix(width), NewGradient(width), width, sequence};
  }
};

// What a primitive makes its layer from. See NodeStack for a layer of several nodes.
struct LayerCall {
  const LayerContext& context;
  const ModelGraph& graph;
  const NodeList& nodes;
  bool in_parts = false;
  // The inputs of each node in turn. A product in parts has one, which spans its nodes' inputs.
  std::vector<LayerInput> inputs;
  Activation output;  // The output spans the outputs of all the nodes.
};

// A layer's backward comes in two parts, since the tables wait only for the first.
class Layer {
 public:
  virtual ~Layer() = default;

  // Computes the output of the leading `samples` samples. A layer that treats a token as a sample
  // is given Sequence::rows instead.
  virtual void Forward(LayerQueue& queue, int64_t samples) const = 0;
  // Writes or adds to the inputs' gradients, in the order of the inputs. The output's gradient is
  // this layer's alone by then, so it may be overwritten, and later be read by the products below.
  virtual void BackwardData(LayerQueue& queue) const = 0;
  // Adds the products that give the gradients of its weights, in any order after BackwardData.
  virtual void ListWeightGradients(std::vector<Gemm>& /*gemms*/) const {}
};

}  // namespace shoal
