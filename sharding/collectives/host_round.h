// An all-gather in host memory that runs while its caller goes on.
#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "sharding/collectives/world.h"

namespace shoal {

// What a rank gives to a round, or what all gave, in rank order. All ranks give as many of each.
// The two travel in one message, and come back apart so that the long one can be kept as it is.
struct RoundValues {
  std::vector<int32_t> report;
  std::vector<int32_t> counts;
};

// It has a thread and a communicator of its own, so any other collective may run between Start and
// Finish. MPI_Iallgather would need neither, but Open MPI posts a message to every peer from the
// caller's thread, and moves them only during later MPI calls.
class HostRound {
 public:
  // All ranks call it together, and all start the same rounds. `world` outlives the result.
  static absl::StatusOr<std::unique_ptr<HostRound>> Open(const World& world);
  HostRound(const HostRound&) = delete;
  HostRound& operator=(const HostRound&) = delete;
  // Waits for no other rank, since a failure may be on its way to end the job. A round that is
  // still under way ends before MPI does.
  ~HostRound();

  // One round runs at a time. If MPI serves only one thread, this call blocks until it has ended.
  void Start(const RoundValues& mine);
  RoundValues Finish();

 private:
  class Worker;

  explicit HostRound(const World& world);

  const World& world_;
  std::unique_ptr<Worker> worker_;  // Null if the rounds run in the caller.
  RoundValues all_;                 // The result of such a round.
  bool is_unfinished_ = false;
};

}  // namespace shoal
