// The ranks that a collection is spread over. The caller's program decides which calls they make,
// so each call begins with a check that all make the same.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <mutex>

#include "sharding/collectives/collectives.h"

namespace shoal {

enum class TablesCall : int32_t {
  kScore,
  kTrain,
  kTrainAgain,
  kUpdate,
  kCreate,
  kRead,
  kWrite,
  kReport,
  kLeave,
};

class Ranks {
 public:
  static std::shared_ptr<Ranks> Alone();
  // Returns the launcher's ranks, which all collections of the process share, or else Alone().
  static absl::StatusOr<std::shared_ptr<Ranks>> Launched(double timeout_s);

  const World& world() const { return *world_; }
  // Each call on a collection holds this mutex.
  std::mutex& mutex() { return mutex_; }

  // Fails on all ranks unless they make the same call on the same collection, with the same
  // `setting`, and none has a `status` of failure.
  absl::Status Begin(TablesCall call, int64_t collection, const absl::Status& status,
                     uint64_t setting = 0);
  // Numbers the collections in the order in which they are made.
  int64_t NextCollection() { return ++collections_; }

  // The collectives stay open, since ranks free their collections at different times.
  absl::StatusOr<Collectives*> CollectivesFor(const Device& device);

 private:
  struct Connection {
    std::unique_ptr<Device> device;
    std::unique_ptr<Collectives> collectives;
  };

  void Leave();

  std::unique_ptr<World> lone_world_;
  const World* world_ = nullptr;
  std::mutex mutex_;
  int64_t collections_ = 0;
  absl::Status ended_;  // Set once a rank has left.
  // The key is the GPU's ordinal, or -1 for the CPU. A key's last connection is the one in use.
  std::multimap<int, Connection> connections_;
};

}  // namespace shoal
