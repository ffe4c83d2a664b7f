// The steps that other operations take from CUB.
#pragma once

#include <cstdint>

#include "kernels/jagged.h"

namespace shoal {

// A stable sort on bits [low_bit, high_bit) of the keys. Its caller provides the memory.
struct KeySort {
  int32_t count = 0;
  int low_bit = 0;
  int high_bit = 0;

  int64_t ScratchBytes(CudaQueue& queue) const;
  // Returns whichever of `keys` and `spare` has the result; null after a failure.
  const uint64_t* Run(CudaQueue& queue, uint64_t* keys, uint64_t* spare, void* scratch) const;
};

// Writes the offset of each output segment's first bag, and the last offset.
bool SumSegmentLengths(CudaQueue& queue, const PermuteBags& op);

}  // namespace shoal
