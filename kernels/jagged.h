// Operations on arrays cut into segments of different lengths.
#pragma once

#include <cstdint>

#include "kernels/runtime/matrix.h"

namespace shoal {

// Lengths [2, 0, 3] give offsets [0, 2, 2, 5].
struct CompleteCumsum {
  const int32_t* lengths = nullptr;
  int64_t count = 0;
  int32_t* offsets = nullptr;

  void RunOnCpu() const;
  void RunOnCuda(CudaQueue& queue) const;
};

// Output segment i is input segment permute[i]; repeats and omissions are allowed.
struct JaggedPermute {
  const int64_t* permute = nullptr;
  int64_t segments = 0;                     // Of the output.
  const int64_t* input_offsets = nullptr;   // In elements.
  const int64_t* output_offsets = nullptr;  // segments + 1 of them.
  int64_t elements = 0;                     // The last output offset.
  int element_bytes = 0;                    // 4 or 8
  const void* input = nullptr;
  void* output = nullptr;

  void RunOnCpu() const;
  void RunOnCuda(CudaQueue& queue) const;
};

// One feature's pooled vectors: some columns of a matrix, and their place in a flat message.
struct PooledBlock {
  int64_t message_offset = 0;  // In elements, as is the stride.
  int32_t message_stride = 0;
  int32_t column = 0;
  int32_t width = 0;
};

// Moves blocks of pooled vectors from a message into a matrix, or their gradients back.
struct PermutePooled {
  const PooledBlock* blocks = nullptr;
  int block_count = 0;
  void* message = nullptr;  // Of the matrix's type.
  Matrix matrix;
  bool to_message = false;

  void RunOnCpu() const;
  void RunOnCuda(CudaQueue& queue) const;
};

}  // namespace shoal
