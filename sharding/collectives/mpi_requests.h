// Messages under way over MPI. All ranks post in the same order, which is what matches them.
#pragma once

#include <mpi.h>

#include <algorithm>
#include <cstdint>
#include <utility>
#include <vector>

#include "sharding/collectives/guest.h"
#include "sharding/collectives/world.h"

namespace shoal {

// MPI counts are `int`, so long messages go in chunks.
void InChunks(int64_t count, const auto& transfer) {
  constexpr int64_t kChunk = int64_t{1} << 26;
  for (int64_t first = 0; first < count; first += kChunk) {
    transfer(first, static_cast<int>(std::min(kChunk, count - first)));
  }
}

inline MPI_Comm CommunicatorOf(const World& world) {
  return world.guest() != nullptr ? world.guest()->communicator() : MPI_COMM_WORLD;
}

class MpiRequests {
 public:
  explicit MpiRequests(const World& world)
      : guest_(world.guest()), communicator_(CommunicatorOf(world)) {}

  // Post all sends first. A long message waits for its receiver's answer, and over TCP an answer to
  // a late request would queue behind the data going the other way, which halves the link's rate.
  void PostSends(const Messages& send) { Post(send, MPI_Isend); }
  void PostReceives(const Messages& receive) { Post(receive, MPI_Irecv); }

  void PostAllReduce(float* values, int64_t count, MPI_Op operation) {
    InChunks(count, [&](int64_t first, int chunk) {
      MPI_Iallreduce(MPI_IN_PLACE, values + first, chunk, MPI_FLOAT, operation, communicator_,
                     &requests_.emplace_back());
    });
  }

  void WaitForAll() {
    if (requests_.empty()) return;  // A lone process has not started MPI.
    if (guest_ != nullptr) {
      std::vector<MPI_Request> posted = std::exchange(requests_, {});
      return guest_->Await(posted);
    }
    MPI_Waitall(static_cast<int>(requests_.size()), requests_.data(), MPI_STATUSES_IGNORE);
    requests_.clear();
  }

 private:
  void Post(const Messages& messages, auto transfer) {
    auto* part = static_cast<std::byte*>(messages.data);
    for (int peer = 0; peer < std::ssize(messages.bytes); part += messages.bytes[peer++]) {
      InChunks(messages.bytes[peer], [&](int64_t first, int count) {
        transfer(part + first, count, MPI_BYTE, peer, 0, communicator_, &requests_.emplace_back());
      });
    }
  }

  Guest* guest_;
  MPI_Comm communicator_;
  std::vector<MPI_Request> requests_;
};

}  // namespace shoal
