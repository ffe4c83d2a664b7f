// A jagged permute whose offsets the host knows: many copies in one launch, with no scan.
#pragma once

#include <cstdint>

#include "kernels/runtime/host_device.h"

namespace shoal {

// Consecutive 32-bit words to write.
struct WordRun {
  enum Source : int32_t {
    kWords,
    kLowHalves,  // 64-bit numbers, which must fit 32 bits.
    kOnes,       // No memory: each word is the float 1.
  };

  // A GPU gives each run one thread block, so longer ones are cut up.
  static constexpr int32_t kMostWords = 4096;

  const void* from = nullptr;
  void* to = nullptr;
  int32_t words = 0;
  Source source = kWords;

  SHOAL_HOST_DEVICE uint32_t Word(int32_t index) const {
    constexpr uint32_t kOne = 0x3f800000;
    if (source == kOnes) return kOne;
    return source == kWords ? static_cast<const uint32_t*>(from)[index]
                            : static_cast<uint32_t>(static_cast<const int64_t*>(from)[index]);
  }
};

// No run may write what another reads or writes.
struct CopyRuns {
  const WordRun* runs = nullptr;  // May be in staging memory, as each is read once.
  int32_t count = 0;

  void RunOnCpu() const;
  void RunOnCuda(CudaQueue& queue) const;
};

}  // namespace shoal
