// The loss of `retrieval` and `next_item`, with its gradients. Each query has one positive, and all
// share the candidates:
//
//   logit(q, c) = cos(q, c) / temperature + bias[c]
//   loss = Σ weight[q] · (ln Σ exp(logit) − the positive's logit)
//
// The inner sum is over the positive and the candidates that are not masked. A vector shorter than
// 1e-12 has a cosine of 0 with any other, and a gradient of zero.
//
// The logits exist only for a chunk of queries at a time, in fp32. Besides that chunk, the
// workspace holds a copy of the candidates and their gradient in fp32. A launch depends on no count
// in device memory, and a run repeats bit for bit.
#pragma once

#include <cstdint>

#include "kernels/runtime/matrix.h"

namespace shoal {

// Rows of one type, fp32 or bf16, of which only the first `*count` are read.
struct CountedRows {
  Matrix values;
  const int32_t* count = nullptr;  // In device memory. Null stands for all rows.

  SHOAL_HOST_DEVICE bool Has(int64_t row) const {
    return row < values.rows && (count == nullptr || row < *count);
  }
};

// Where a gradient goes. It has the shape and type of its vectors, and overlaps no input. Rows that
// do not count get a gradient of zero.
struct GradientTarget {
  Matrix values;
  bool add = false;
};

// All pointers are to device memory.
struct CandidateSoftmax {
  CountedRows queries;
  // Null for ones. Nothing else is read of a query whose weight is 0.
  const float* weights = nullptr;
  CountedRows candidates;
  const float* biases = nullptr;  // Null for zeros; −∞ masks a candidate for all queries.
  float temperature = 1;

  // Each query's positive is either a candidate that counts, or a row of its own without a bias.
  const int32_t* positive_candidates = nullptr;
  Matrix positives;

  // With keys, a candidate that has the positive's is masked, unless it is the positive. That one
  // then stands for all its copies, and so loses its bias of −ln(their count).
  const uint64_t* candidate_keys = nullptr;
  const uint64_t* positive_keys = nullptr;  // Goes with the keys and `positives`.

  float* loss = nullptr;  // One value, which is overwritten.
  // Without `grad_queries` only the loss is computed. Queries and positives may have their
  // gradients in one matrix, if both add to it.
  GradientTarget grad_queries;
  GradientTarget grad_candidates;
  GradientTarget grad_positives;

  int64_t chunk_bytes = 0;  // See Workspace::ChunkBytes.

  SHOAL_HOST_DEVICE bool has_own_positives() const { return positive_candidates == nullptr; }
  SHOAL_HOST_DEVICE bool has_gradients() const { return grad_queries.values.cols > 0; }

  void RunOnCpu() const;
  void RunOnCuda(CudaQueue& queue) const;
};

}  // namespace shoal
