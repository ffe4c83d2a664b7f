// The ranks of a run, and what they say to each other from host memory. Every rank must make the
// same calls in the same order, from the thread that joined.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "kernels/runtime/status.h"

namespace shoal {

// Parts for or from each rank, in rank order and back to back.
struct Messages {
  void* data = nullptr;
  std::span<const int64_t> bytes;
};

class World {
 public:
  // Starts MPI only under a launcher; otherwise the world is this process alone.
  static std::unique_ptr<World> Join();
  // Fails if Slurm started several tasks that cannot find each other.
  absl::Status CheckLaunch() const;
  World(const World&) = delete;
  World& operator=(const World&) = delete;
  ~World();

  int rank() const { return rank_; }
  int size() const { return size_; }
  // Among the ranks of this host.
  int local_rank() const { return local_rank_; }
  // The lowest rank on this host, which names it.
  int host() const { return host_; }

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
  void AllReduceSum(float* values, int64_t count) const;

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

  // Ends every rank: the way out of a failure that the others do not know of.
  [[noreturn]] void Abort(int exit_status) const;

  static std::string MpiVersion();

 private:
  World() = default;
  void AllGatherBytes(const void* mine, size_t bytes, void* all) const;
  void BroadcastBytes(void* data, size_t bytes, int root) const;

  bool uses_mpi_ = false;
  int rank_ = 0;
  int size_ = 1;
  int local_rank_ = 0;
  int host_ = 0;
};

}  // namespace shoal
