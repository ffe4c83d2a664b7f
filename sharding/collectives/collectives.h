// Exchanges between ranks in device memory. Every rank must start the same transfers in the same
// order, also with nothing to send, and finish each one. They stay out of graphs.
#pragma once

#include <memory>
#include <span>
#include <string>

#include "kernels/runtime/device.h"
#include "sharding/collectives/world.h"

namespace shoal {

// NCCL's kernels get at most this many multiprocessors, and the products beside them the rest.
inline constexpr int kTransferMultiprocessors = 16;

// NCCL copies a message byte by byte unless it starts at a multiple of this.
inline constexpr int64_t kMessageAlignment = 16;

struct AllToAll {
  Messages send;
  Messages receive;
  // Every rank's messages stay in its node. Exchanges that start together must agree on it.
  bool inside_node = false;
};

// Reduces `values` in place. All ranks get the same bits.
struct AllReduce {
  float* values = nullptr;
  int64_t count = 0;
  bool maximum = false;  // Otherwise the sum.
};

// Work that runs beside the streams. Its buffers are in use until it is finished.
class Transfer {
 public:
  virtual ~Transfer() = default;

  // These follow the work that `stream` has been given so far, and do not wait for other ranks.
  virtual void Start(Stream& stream, std::span<const AllToAll> exchanges) = 0;
  virtual void Start(Stream& stream, std::span<const AllReduce> sums) = 0;
  // Later work on `stream` follows the transfer, which can then be started again.
  virtual void Finish(Stream& stream) = 0;
};

class Collectives {
 public:
  virtual ~Collectives() = default;

  // `what` names it in an error, as in "the exchange of ids". On one rank, only sums may be
  // started.
  virtual std::unique_ptr<Transfer> NewTransfer(const char* what) = 0;
  // What the library behind them took of this rank's device, as measured when they opened.
  virtual int64_t device_bytes() const { return 0; }
};

// MPI on the CPU, and NCCL between GPUs.
absl::StatusOr<std::unique_ptr<Collectives>> OpenCollectives(const World& world, Device& device);

// NCCL's version, or why it does not load. Empty in a build without CUDA.
std::string NcclVersion();

}  // namespace shoal
