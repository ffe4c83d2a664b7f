// DIN's attention of a query q over the tokens h_j of its history:
//
//   output = Σ a_j h_j, with a_j = linear(mlp([q, h_j, q − h_j, q ⊙ h_j])).
//
// The mlp has ReLUs, and there is no softmax. An empty history gives zeros. The four-fold input is
// never formed: the first layer's weights [A, B, C, D] are folded into [A + C, B − C, D], which
// multiply [q, h_j, q ⊙ h_j].
//
// A GPU has fused kernels for bf16, one or two hidden layers up to 128 wide, and a dim up to 128 in
// rows that start on 16 bytes and have whole column groups, if its shared memory holds the weights.
// All else runs as products over chunks of tokens. In neither does a bit of a sample's output
// depend on its batch.
//
// A launch depends on no length, rows past the last token are not read, and a run repeats bit for
// bit.
#pragma once

#include <cstdint>
#include <vector>

#include "kernels/runtime/matrix.h"

namespace shoal {

// The tensors of a linear layer, or their gradients, with their padding of zeros.
struct LinearTensors {
  Matrix weights;  // [PaddedWidth(outputs), PaddedWidth(inputs)]
  Matrix bias;     // [1, PaddedWidth(outputs)]
};

struct Histories {
  Matrix queries;                    // [histories · queries_each, dim]
  Matrix tokens;                     // [token capacity, dim], of the queries' type.
  const int32_t* offsets = nullptr;  // histories + 1 rows, ascending from 0.
  int32_t queries_each = 1;          // Neighbouring queries that share a history; forward only.
};

struct TargetAttentionInputs {
  Histories histories;
  // The hidden layers, and then the one with a single output. They have the queries' type.
  std::vector<LinearTensors> layers;
  const int32_t* host_offsets = nullptr;  // An optional copy, which only the profile reads.

  bool may_fuse = true;
  int64_t chunk_bytes = 0;  // See Workspace::ChunkBytes.
};

struct TargetAttentionForward {
  TargetAttentionInputs inputs;
  Matrix output;

  void RunOnCpu() const;
  void RunOnCuda(CudaQueue& queue) const;
};

// Matrices of the inputs' shapes and type. They must not overlap what the operation reads.
struct HistoryGradients {
  Matrix output;  // It is read, and the others are written.
  Matrix queries;
  Matrix tokens;  // Rows past the last token get a gradient of zero.
  bool add_to_queries = false;
  bool add_to_tokens = false;
};

// Computes the layers again, so it needs nothing that the forward operation made.
struct TargetAttentionBackward {
  TargetAttentionInputs inputs;
  HistoryGradients grads;
  std::vector<LinearTensors> grad_layers;  // fp32. They are overwritten, padding too.

  void RunOnCpu() const;
  void RunOnCuda(CudaQueue& queue) const;
};

}  // namespace shoal
