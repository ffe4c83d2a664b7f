// The GPU's radix sort.
#pragma once

#include <cstdint>

#include "kernels/runtime/cuda/queue.h"

namespace shoal {

// A stable sort on the bits [low_bit, high_bit).
struct KeySort {
  int32_t count = 0;
  int low_bit = 0;
  int high_bit = 0;
  const int32_t* exact_count = nullptr;  // In device memory. With it, `count` is only the most.

  int64_t ScratchBytes() const;
  // Returns whichever of `keys` and `spare` ends up sorted.
  const uint64_t* Run(CudaQueue& queue, uint64_t* keys, uint64_t* spare, void* scratch) const;
};

}  // namespace shoal
