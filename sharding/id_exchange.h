// Takes each rank's slice of a batch to the ranks that own its tables.
#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "kernels/jagged.h"
#include "kernels/runtime/batch.h"
#include "sharding/collectives/collectives.h"
#include "sharding/plan.h"

namespace shoal {

// Ids are permuted into the owners' order, sent all-to-all, and permuted from [sender][feature] to
// [feature][sender], which is the order that one rank would have had. Ranks swap their counts on
// the host first, so no message size is read back from a GPU.
class IdExchange {
 public:
  // What one batch in flight needs.
  struct Delivery {
    Buffer<int32_t> lengths;
    Buffer<int64_t> ids;
    Buffer<float> weights;
    int64_t id_count = 0;
    std::array<Buffer<int64_t>, 3> staging;  // Segment tables on their way to the device.
  };

  IdExchange(const World& world, Device& device, Collectives& collectives, const Plan& plan,
             int64_t global_batch, bool weighted)
      : world_(world),
        device_(device),
        collectives_(collectives),
        plan_(plan),
        global_batch_(global_batch),
        weighted_(weighted) {}

  // Sizes and fills `out`. `batch` may be in host or device memory. Always use the same stream.
  absl::Status Run(Stream& stream, const Batch& batch, Delivery& out);

 private:
  // One of the batch's three arrays, on its way.
  struct Route {
    Buffer<std::byte> slice;
    Buffer<std::byte> sent;
    Buffer<std::byte> received;
    Buffer<int64_t> segments;
    std::vector<int64_t> send_bytes;
    std::vector<int64_t> receive_bytes;
    JaggedPermute arrival;
  };

  // All that comes before the all-to-all. `counts` gives the elements of every [sender][feature].
  absl::Status Pack(Stream& stream, const std::vector<int64_t>& counts, int element_bytes,
                    const void* from, void* to, Buffer<int64_t>& staging, Route& route);

  const World& world_;
  Device& device_;
  Collectives& collectives_;
  const Plan& plan_;
  int64_t global_batch_;
  bool weighted_;
  std::array<Route, 3> routes_;
};

}  // namespace shoal
