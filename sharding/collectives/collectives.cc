#include "sharding/collectives/collectives.h"

#include "sharding/collectives/cuda/nccl_collectives.h"

namespace shoal {
namespace {

// Also serves a lone GPU, where a sum over one rank touches no memory.
class MpiCollectives : public Collectives {
 public:
  explicit MpiCollectives(const World& world) : world_(world) {}

  void AllToAll(Stream& /*stream*/, Messages send, Messages receive) override {
    world_.AllToAll(send, receive);
  }
  void AllReduceSum(Stream& /*stream*/, float* values, int64_t count) override {
    if (world_.size() > 1) world_.AllReduceSum(values, count);
  }

 private:
  const World& world_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Collectives>> OpenCollectives(const World& world, Device& device) {
  if constexpr (kCudaBuilt) {
    if (device.kind() == DeviceKind::kCuda && world.size() > 1) return OpenNccl(world, device);
  }
  return std::make_unique<MpiCollectives>(world);
}

#if !SHOAL_HAS_CUDA
std::string NcclVersion() { return ""; }
#endif

}  // namespace shoal
