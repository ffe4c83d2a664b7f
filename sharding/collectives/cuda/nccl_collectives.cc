// One communicator on one stream, so that every rank runs its collectives in the order of the
// calls.
#include "sharding/collectives/cuda/nccl_collectives.h"

#include <nccl.h>

#include <algorithm>
#include <cstdlib>
#include <set>

#include "kernels/cuda/queue.h"
#include "kernels/cuda/shared_library.h"

#define SHOAL_NCCL_FUNCTIONS(X) \
  X(AllReduce)                  \
  X(CommDestroy)                \
  X(CommInitRank)               \
  X(GetErrorString)             \
  X(GetLastError)               \
  X(GetUniqueId)                \
  X(GetVersion)                 \
  X(GroupEnd)                   \
  X(GroupStart)                 \
  X(Recv)                       \
  X(Send)

namespace shoal {
namespace {

struct Nccl {
#define SHOAL_DECLARE(name) decltype(nccl##name)* name = nullptr;  // NOLINT
  SHOAL_NCCL_FUNCTIONS(SHOAL_DECLARE)
#undef SHOAL_DECLARE

  absl::Status ToStatus(ncclResult_t result) const {
    if (result == ncclSuccess) return absl::OkStatus();
    return absl::InternalError(Cat("NCCL: ", GetErrorString(result), ": ", GetLastError(nullptr)));
  }
};

absl::StatusOr<Nccl> LoadNccl() {
  SharedLibrary library("libnccl.so.2");
  Nccl nccl;
#define SHOAL_FIND(name) library.Find("nccl" #name, nccl.name);
  SHOAL_NCCL_FUNCTIONS(SHOAL_FIND)
#undef SHOAL_FIND
  SHOAL_RETURN_IF_ERROR(library.status());
  return nccl;
}

// NCCL refuses two ranks on one GPU unless it takes them for different hosts.
void AllowSharedGpus(const World& world, const Device& device) {
  const std::vector<uint64_t> gpus = world.AllGatherOne(device.gpu_id());
  const std::vector<int> hosts = world.AllGatherOne(world.host());
  if (std::set(gpus.begin(), gpus.end()).size() == gpus.size()) return;
  setenv("NCCL_HOSTID", Cat("shoal-rank-", world.rank()).c_str(), /*replace=*/1);
  if (std::ranges::max(hosts) == 0) setenv("NCCL_SOCKET_IFNAME", "lo", /*replace=*/0);
}

class NcclCollectives : public Collectives {
 public:
  NcclCollectives(const Nccl& nccl, ncclComm_t communicator, std::unique_ptr<Stream> stream)
      : nccl_(nccl),
        communicator_(communicator),
        stream_(std::move(stream)),
        queue_(*stream_->cuda_queue()) {}
  ~NcclCollectives() override { nccl_.CommDestroy(communicator_); }

  void AllToAll(Stream& stream, Messages send, Messages receive) override {
    const auto post = [&](const Messages& messages, auto transfer) {
      auto* part = static_cast<std::byte*>(messages.data);
      for (int peer = 0; peer < std::ssize(messages.bytes); part += messages.bytes[peer++]) {
        if (messages.bytes[peer] == 0) continue;
        Check(transfer(part, messages.bytes[peer], ncclInt8, peer, communicator_, queue_.stream()));
      }
    };
    stream_->WaitFor(stream);
    Check(nccl_.GroupStart());
    post(send, nccl_.Send);
    post(receive, nccl_.Recv);
    Check(nccl_.GroupEnd());
    stream.WaitFor(*stream_);
  }

  void AllReduceSum(Stream& stream, float* values, int64_t count) override {
    stream_->WaitFor(stream);
    Check(
        nccl_.AllReduce(values, values, count, ncclFloat, ncclSum, communicator_, queue_.stream()));
    stream.WaitFor(*stream_);
  }

 private:
  void Check(ncclResult_t result) {
    if (result != ncclSuccess) queue_.Fail(std::string(nccl_.ToStatus(result).message()));
  }

  Nccl nccl_;
  ncclComm_t communicator_;
  std::unique_ptr<Stream> stream_;
  CudaQueue& queue_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Collectives>> OpenNccl(const World& world, Device& device) {
  AllowSharedGpus(world, device);
  SHOAL_ASSIGN_OR_RETURN(const Nccl nccl, world.Agree(LoadNccl()));
  SHOAL_ASSIGN_OR_RETURN(auto stream, world.Agree(device.NewStream(Priority::kHigh)));
  std::vector<ncclUniqueId> id(1);
  SHOAL_RETURN_IF_ERROR(
      world.Agree(nccl.ToStatus(world.rank() == 0 ? nccl.GetUniqueId(id.data()) : ncclSuccess)));
  world.Broadcast(id, 0);
  ncclComm_t communicator = nullptr;
  SHOAL_RETURN_IF_ERROR(
      nccl.ToStatus(nccl.CommInitRank(&communicator, world.size(), id[0], world.rank())));
  return std::make_unique<NcclCollectives>(nccl, communicator, std::move(stream));
}

std::string NcclVersion() {
  const absl::StatusOr<Nccl> nccl = LoadNccl();
  if (!nccl.ok()) return std::string(nccl.status().message());
  int version = 0;
  nccl->GetVersion(&version);
  return Cat(version / 10000, ".", version / 100 % 100, ".", version % 100);
}

}  // namespace shoal
