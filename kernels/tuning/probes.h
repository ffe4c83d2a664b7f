// Small operations that only the tuner launches.
#pragma once

#include <bit>
#include <cmath>
#include <cstdint>

#include "kernels/runtime/matrix.h"

namespace shoal {

// Runs through more code than an instruction cache holds, on every core or multiprocessor.
struct FlushInstructionCache {
  void RunOnCpu() const;
  void RunOnCuda(CudaQueue& queue) const;
};

// Raises largest[0] to the largest |expected|, and largest[1] to the largest |actual - expected|.
// They hold the bits of floats, which are ordered as the floats are, with NaN above all.
struct LargestDifference {
  Matrix actual;  // Dense, as is the next; fp32, bf16 or fp16.
  Matrix expected;
  uint32_t* largest = nullptr;

  SHOAL_HOST_DEVICE void Compare(int64_t index, uint32_t& size, uint32_t& difference) const {
    VisitStorage(actual.type, [&]<typename T>() {
      const float reference = Load(expected.At<T>(0, index));
      const auto own_size = std::bit_cast<uint32_t>(fabsf(reference));
      const auto own = std::bit_cast<uint32_t>(fabsf(Load(actual.At<T>(0, index)) - reference));
      size = own_size > size ? own_size : size;
      difference = own > difference ? own : difference;
    });
  }
  void RunOnCpu() const;
  void RunOnCuda(CudaQueue& queue) const;
};

}  // namespace shoal
