// The ranks of a run, and what they say to each other from host memory. Every rank must make the
// same calls in the same order, from the thread that joined. Each call has the watchdog's deadline.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

#include "kernels/runtime/status.h"
#include "sharding/collectives/topology.h"

namespace shoal {

class Guest;
class Watchdog;

// What any call on a guest's world throws where another world would end the job. So do all later
// calls.
class RanksLost : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// Parts for or from each rank, in rank order and back to back.
struct Messages {
  void* data = nullptr;
  std::span<const int64_t> bytes;
};

class World {
 public:
  // Starts MPI only under a launcher; otherwise the world is this process alone.
  static std::unique_ptr<World> Join(std::unique_ptr<Watchdog> watchdog);
  // The same for a library inside another program; see Guest. Call it once: the world lasts as long
  // as the process, and any one thread at a time may use it.
  static World& JoinAsGuest(double timeout_s, std::function<void()> on_leave);
  // This process alone, even under a launcher. It has no deadline, and never ends the process.
  static std::unique_ptr<World> Alone();
  // This process as one rank of a job that does not exist, under the deadline of `real`. Every
  // other rank is taken to say what this one says.
  static std::unique_ptr<World> Imagine(const World& real, Topology topology, int rank);
  // Fails if a launcher started more processes than MPI has joined.
  absl::Status CheckLaunch() const;
  World(const World&) = delete;
  World& operator=(const World&) = delete;
  ~World();

  int rank() const { return rank_; }
  int size() const { return size_; }
  // This rank's index among the ranks of its host.
  int local_rank() const { return local_rank_; }
  // The lowest rank on this host, which names it.
  int host() const { return host_; }
  // A node is a host, or those of its ranks that have the same SHOAL_NODE in their environment.
  const Topology& topology() const { return topology_; }
  // Whether other processes may be listening. False for a lone or an imagined rank.
  bool uses_mpi() const { return uses_mpi_; }

  // Every rank's values, in rank order. All ranks give as many.
  template <typename T>
  std::vector<T> AllGather(std::span<const T> mine) const {
    std::vector<T> all(mine.size() * size_);
    AllGatherBytes(mine.data(), mine.size_bytes(), all.data());
    return all;
  }
  template <typename T>
  std::vector<T> AllGatherOne(const T& mine) const {
    return AllGather(std::span<const T>(&mine, 1));
  }

  // Gives every rank the root's string or vector.
  template <typename Container>
  void Broadcast(Container& values, int root) const {
    size_t count = values.size();
    BroadcastBytes(&count, sizeof(count), root);
    values.resize(count);
    BroadcastBytes(values.data(), count * sizeof(values[0]), root);
  }

  void AllToAll(Messages send, Messages receive) const;
  void Barrier() const;

  // Gives all ranks the error of the lowest rank that has one, so that they can stop together.
  absl::Status Agree(const absl::Status& mine) const;
  template <typename T>
  absl::StatusOr<T> Agree(absl::StatusOr<T> mine) const {
    SHOAL_RETURN_IF_ERROR(Agree(mine.status()));
    return mine;
  }
  // Marks an error that every rank has reached by itself.
  static absl::Status OnAllRanks(absl::Status status);
  static bool IsOnAllRanks(const absl::Status& status);

  // The step that errors name; 0 for none.
  void SetStep(int64_t step) const;
  // Ends every rank: the way out of a failure that the others do not know of.
  [[noreturn]] void Abort(std::string_view cause, int exit_status) const;
  Watchdog& watchdog() const { return *watchdog_; }
  // Null unless it has joined other ranks as a guest.
  Guest* guest() const { return guest_; }

  static std::string MpiVersion();

 private:
  explicit World(std::shared_ptr<Watchdog> watchdog);
  void FindRanks();
  void FindTopology();
  void AllGatherBytes(const void* mine, size_t bytes, void* all) const;
  void BroadcastBytes(void* data, size_t bytes, int root) const;

  std::shared_ptr<Watchdog> watchdog_;
  Guest* guest_ = nullptr;
  bool uses_mpi_ = false;
  int rank_ = 0;
  int size_ = 1;
  int local_rank_ = 0;
  int host_ = 0;
  Topology topology_ = Topology::Even(1, 1);
};

// Puts the blocking calls in its scope under the deadline, which starts anew whenever a wait begins
// or ends. Waits nest, cost a few stores, and belong to the thread that joined.
class Wait {
 public:
  // `what` is a literal that completes "waited 600 s for", as in "the GPU to finish a step".
  Wait(const World& world, const char* what) : Wait(world.watchdog(), what) {}
  Wait(Watchdog& watchdog, const char* what);
  Wait(const Wait&) = delete;
  Wait& operator=(const Wait&) = delete;
  ~Wait();

 private:
  Watchdog& watchdog_;
  const char* outer_;
};

}  // namespace shoal
