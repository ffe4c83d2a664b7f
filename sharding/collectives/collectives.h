// Exchanges between ranks in device memory, ordered on a stream. Every rank must make the same
// calls in the same order, also with nothing to send. With several ranks they stay out of graphs.
#pragma once

#include <memory>
#include <string>

#include "kernels/runtime/device.h"
#include "sharding/collectives/world.h"

namespace shoal {

class Collectives {
 public:
  virtual ~Collectives() = default;

  // Needs at least two ranks.
  virtual void AllToAll(Stream& stream, Messages send, Messages receive) = 0;
  // In place; all ranks get the same bits.
  virtual void AllReduceSum(Stream& stream, float* values, int64_t count) = 0;
};

// MPI on the CPU, and NCCL between GPUs.
absl::StatusOr<std::unique_ptr<Collectives>> OpenCollectives(const World& world, Device& device);

// NCCL's version, or why it does not load. Empty in a build without CUDA.
std::string NcclVersion();

}  // namespace shoal
