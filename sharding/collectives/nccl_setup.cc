#include "sharding/collectives/nccl_setup.h"

#include <array>
#include <cstdlib>
#include <vector>

#include "kernels/runtime/buffer.h"

namespace shoal {

void SetNcclDefaults() {
  // A sum inside an NVSwitch does not repeat bit for bit.
  setenv("NCCL_NVLS_ENABLE", "0", /*replace=*/0);
  // Without this, an algorithm gets its buffers only when a sum of its size first comes.
  setenv("NCCL_RUNTIME_CONNECT", "0", /*replace=*/0);
}

absl::Status WarmUp(Collectives& collectives, Device& device, const World& world) {
  const int ranks = world.size();
  constexpr int64_t kPerPeer = 1 << 14;  // Floats: enough for the buffers of large messages.
  Buffer<float> sent;
  Buffer<float> received;
  SHOAL_RETURN_IF_ERROR(sent.Allocate(device, ranks * kPerPeer));
  SHOAL_RETURN_IF_ERROR(received.Allocate(device, ranks * kPerPeer));
  SHOAL_ASSIGN_OR_RETURN(const auto stream, device.NewStream(Priority::kHigh));
  const std::vector<int64_t> bytes(ranks, kPerPeer * sizeof(float));
  const auto transfer = collectives.NewTransfer("the first messages between the ranks");
  transfer->Start(*stream, std::array{AllToAll{{sent.data(), bytes}, {received.data(), bytes}}});
  transfer->Finish(*stream);
  std::vector<int64_t> near(ranks);
  for (const int member : world.topology().members(world.topology().node_of(world.rank()))) {
    near[member] = bytes[member];
  }
  transfer->Start(*stream, std::array{AllToAll{{sent.data(), near},
                                               {received.data(), near},
                                               /*inside_node=*/true}});
  transfer->Finish(*stream);
  for (const int64_t count : {int64_t{1}, sent.size()}) {
    transfer->Start(*stream, std::array{AllReduce{sent.data(), count},
                                        AllReduce{received.data(), count, /*maximum=*/true}});
    transfer->Finish(*stream);
  }
  return stream->Synchronize();
}

}  // namespace shoal
