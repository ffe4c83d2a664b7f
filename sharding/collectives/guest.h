// MPI for a library inside another program, which may use MPI too. Nothing here prints, ends
// the process or leaves a signal handler. A failure or a missed deadline throws RanksLost.
#pragma once

#include <mpi.h>

#include <cstddef>
#include <functional>
#include <span>
#include <string>
#include <vector>

#include "sharding/collectives/launcher.h"
#include "sharding/collectives/watch/watchdog.h"

namespace shoal {

// It must live until the process ends.
class Guest {
 public:
  // Starts MPI unless the program has, and then also ends it when the process exits with status 0.
  // `watchdog` only holds the deadline and what is waited for. `on_leave` runs when MPI ends.
  Guest(const Launcher& launcher, const Watchdog& watchdog, std::function<void()> on_leave);
  Guest(const Guest&) = delete;
  Guest& operator=(const Guest&) = delete;

  // The communicator spans all ranks. The program's own messages never match those on it.
  MPI_Comm communicator() const { return communicator_; }

  // After a failure, MPI may go on using the requests' buffers, so those must never be freed.
  void Await(std::span<MPI_Request> requests);
  // Puts MPI calls that cannot be polled under the deadline. They run on a thread, which is left
  // behind at the deadline, so `calls` may only use memory that is never freed.
  void AwaitBlocking(std::function<void()> calls);
  // AllGather and Broadcast go through a buffer of their own, so the caller's may be freed.
  void AllGather(const void* mine, int bytes, void* all);
  void Broadcast(void* data, int bytes, int root);

  [[noreturn]] void Fail(const std::string& cause);

 private:
  void CallOnLeaveWhenMpiEnds();
  void Check(int result);
  std::byte* Stage(size_t bytes);

  const Watchdog& watchdog_;
  std::function<void()> on_leave_;
  MPI_Comm communicator_ = MPI_COMM_NULL;
  std::vector<std::byte> staging_;
  std::string failure_;
};

}  // namespace shoal
