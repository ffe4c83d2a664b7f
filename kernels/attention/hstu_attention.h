// HSTU's causal attention over jagged sequences. For each head and sequence,
//
//   output[i] = scale · Σ SiLU(queries[i] · keys[j]) values[j], over j ≤ i.
//
// All matrices are [token capacity, heads · dim] and of one type, each with its own stride. Rows
// past the last token are not read, and become zeros in the results. A launch depends on no length.
//
// Each result is summed by one owner in a fixed order. So a run repeats bit for bit, and a
// sequence's results depend neither on its place in the batch nor on the others, even if they hold
// NaN. A token changes no bit of an output that does not see it, with one exception: an infinity or
// NaN in its row of `values` also reaches the outputs in its own block of 64 tokens.
#pragma once

#include <cstdint>

#include "kernels/runtime/matrix.h"

namespace shoal {

// The GPU's kernels, from slowest to fastest. The last two take bf16 heads of 32, 64 or 128 in rows
// that start on 16 bytes, and round each weight to bf16.
enum class AttentionKernels { kPlain, kMma, kWgmma };

struct AttentionInputs {
  Matrix queries;
  Matrix keys;
  Matrix values;
  int heads = 1;
  float scale = 1;  // HSTU's 1 / max_length.

  int32_t sequences = 0;
  const int32_t* offsets = nullptr;       // sequences + 1 rows, ascending from 0.
  const int32_t* host_offsets = nullptr;  // An optional copy, which only the profile reads.

  // A GPU runs the fastest kernels up to these that suit it and the matrices.
  AttentionKernels fastest = AttentionKernels::kWgmma;

  SHOAL_HOST_DEVICE int dim() const { return static_cast<int>(queries.cols) / heads; }
};

struct HstuAttentionForward {
  AttentionInputs inputs;
  // Null, or for each sequence the number of its last tokens that are candidates. A candidate sees
  // the tokens before the first candidate, and itself.
  const int32_t* candidates = nullptr;
  Matrix output;

  void RunOnCpu() const;
  void RunOnCuda(CudaQueue& queue) const;
};

// Computes the scores again, so it needs nothing that the forward operation made. The gradients
// must not overlap the matrices that it reads.
struct HstuAttentionBackward {
  AttentionInputs inputs;
  Matrix grad_output;
  Matrix grad_queries;
  Matrix grad_keys;
  Matrix grad_values;

  void RunOnCpu() const;
  void RunOnCuda(CudaQueue& queue) const;
};

}  // namespace shoal
