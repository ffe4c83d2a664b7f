#include "sharding/collectives/collectives.h"

#include "sharding/collectives/cuda/nccl_collectives.h"
#include "sharding/collectives/mpi_requests.h"

namespace shoal {
namespace {

class MpiTransfer : public Transfer {
 public:
  MpiTransfer(const World& world, const char* what)
      : world_(world), what_(what), requests_(world) {}
  ~MpiTransfer() override { Complete(); }

  void Start(Stream& /*stream*/, std::span<const AllToAll> exchanges) override {
    SHOAL_CHECK(world_.size() > 1 || exchanges.empty());
    const Wait wait(world_, what_);
    for (const AllToAll& exchange : exchanges) requests_.PostSends(exchange.send);
    for (const AllToAll& exchange : exchanges) requests_.PostReceives(exchange.receive);
  }
  void Start(Stream& /*stream*/, std::span<const AllReduce> sums) override {
    if (world_.size() == 1) return;
    const Wait wait(world_, what_);
    for (const AllReduce& sum : sums) {
      requests_.PostAllReduce(sum.values, sum.count, sum.maximum ? MPI_MAX : MPI_SUM);
    }
  }
  void Finish(Stream& /*stream*/) override { Complete(); }

 private:
  void Complete() {
    const Wait wait(world_, what_);
    requests_.WaitForAll();
  }

  const World& world_;
  const char* what_;
  MpiRequests requests_;
};

// Also serves a lone GPU, where a sum over one rank touches no memory.
class MpiCollectives : public Collectives {
 public:
  explicit MpiCollectives(const World& world) : world_(world) {}

  std::unique_ptr<Transfer> NewTransfer(const char* what) override {
    return std::make_unique<MpiTransfer>(world_, what);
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
