// One communicator for all ranks, and where there are nodes one for each node: NCCL gives two ranks
// only as many channels as their communicator's slowest link deserves. Both use one stream, so
// every rank runs its collectives in the order of the calls, and none can block another.
#include "sharding/collectives/cuda/nccl_collectives.h"

#include <nccl.h>

#include <algorithm>
#include <cstdlib>
#include <set>

#include "kernels/runtime/cuda/queue.h"
#include "kernels/runtime/cuda/shared_library.h"
#include "sharding/collectives/nccl_setup.h"
#include "sharding/collectives/watch/watchdog.h"

#define SHOAL_NCCL_FUNCTIONS(X) \
  X(AllReduce)                  \
  X(CommDestroy)                \
  X(CommGetAsyncError)          \
  X(CommInitRankConfig)         \
  X(CommSplit)                  \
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

  // A failure on the network leaves kernels spinning, and no call returns it.
  absl::Status AsyncError(ncclComm_t communicator) const {
    ncclResult_t error = ncclSuccess;
    SHOAL_RETURN_IF_ERROR(ToStatus(CommGetAsyncError(communicator, &error)));
    return error == ncclInProgress ? absl::OkStatus() : ToStatus(error);
  }

  std::string Version() const {
    int version = 0;
    GetVersion(&version);
    return Cat(version / 10000, ".", version / 100 % 100, ".", version % 100);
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

absl::Status CheckSameVersion(const World& world, const Nccl& nccl) {
  std::string first = nccl.Version();
  world.Broadcast(first, 0);
  if (first == nccl.Version()) return absl::OkStatus();
  return BadInput("NCCL is ", nccl.Version(), " here but ", first,
                  " on rank 0; install the same version on all hosts");
}

// NCCL refuses two ranks on one GPU unless it takes them for different hosts.
void AllowSharedGpus(const World& world, const Device& device) {
  const std::vector<uint64_t> gpus = world.AllGatherOne(device.gpu_id());
  const std::vector<int> hosts = world.AllGatherOne(world.host());
  if (std::set(gpus.begin(), gpus.end()).size() == gpus.size()) return;
  setenv("NCCL_HOSTID", Cat("shoal-rank-", world.rank()).c_str(), /*replace=*/1);
  if (std::ranges::max(hosts) == 0) setenv("NCCL_SOCKET_IFNAME", "lo", /*replace=*/0);
}

// All ranks call it at the same point, since those that share a GPU see each other's memory.
int64_t ShareOfFreeBytes(const World& world, const Device& device) {
  const auto sharers = std::ranges::count(world.AllGatherOne(device.gpu_id()), device.gpu_id());
  size_t free = 0;
  size_t total = 0;
  cudaMemGetInfo(&free, &total);
  world.Barrier();
  return static_cast<int64_t>(free) / sharers;
}

struct Communicators {
  ncclComm_t all = nullptr;
  ncclComm_t node = nullptr;  // Null unless the topology has two levels.
};

absl::StatusOr<Communicators> Connect(const World& world, const Nccl& nccl, ncclUniqueId id) {
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  config.maxCTAs = kTransferMultiprocessors;
  Communicators made;
  SHOAL_RETURN_IF_ERROR(
      nccl.ToStatus(nccl.CommInitRankConfig(&made.all, world.size(), id, world.rank(), &config)));
  if (!world.topology().has_two_levels()) return made;
  SHOAL_RETURN_IF_ERROR(nccl.ToStatus(nccl.CommSplit(
      made.all, world.topology().node_of(world.rank()), world.rank(), &made.node, &config)));
  return made;
}

class NcclCollectives : public Collectives {
 public:
  NcclCollectives(const World& world, Device& device, const Nccl& nccl, Communicators communicators,
                  std::unique_ptr<Stream> stream)
      : world_(world),
        device_(device),
        nccl_(nccl),
        communicators_(communicators),
        stream_(std::move(stream)) {
    world_.watchdog().SetProbe([this] {
      SHOAL_RETURN_IF_ERROR(nccl_.AsyncError(communicators_.all));
      return communicators_.node != nullptr ? nccl_.AsyncError(communicators_.node)
                                            : absl::OkStatus();
    });
  }
  ~NcclCollectives() override {
    const Wait wait(world_, "NCCL to close");
    stream_.reset();  // Waits for the last transfers, while their errors are still polled.
    world_.watchdog().SetProbe(nullptr);
    world_.Barrier();  // A peer that still polls would take the closed connections for a failure.
    if (communicators_.node != nullptr) nccl_.CommDestroy(communicators_.node);
    nccl_.CommDestroy(communicators_.all);
  }

  std::unique_ptr<Transfer> NewTransfer(const char* what) override {
    return std::make_unique<NcclTransfer>(*this, what);
  }

  int64_t device_bytes() const override { return device_bytes_; }
  void set_device_bytes(int64_t bytes) { device_bytes_ = bytes; }

 private:
  class NcclTransfer : public Transfer {
   public:
    NcclTransfer(NcclCollectives& owner, const char* what)
        : owner_(owner), what_(what), done_(owner.device_.NewEvent()) {}

    void Start(Stream& stream, std::span<const AllToAll> exchanges) override {
      owner_.PostGroup(stream, exchanges, what_, *done_);
    }
    void Start(Stream& stream, std::span<const AllReduce> sums) override {
      owner_.PostGroup(stream, sums, what_, *done_);
    }
    void Finish(Stream& stream) override { stream.Wait(*done_); }

   private:
    NcclCollectives& owner_;
    const char* what_;
    std::unique_ptr<Event> done_;
  };

  template <typename Operation>
  void PostGroup(Stream& after, std::span<const Operation> group, const char* what, Event& done) {
    const Wait wait(world_, what);  // The first message to a peer blocks until it connects.
    stream_->WaitFor(after);
    Check(nccl_.GroupStart());
    for (const Operation& operation : group) Post(operation);
    Check(nccl_.GroupEnd());
    stream_->Record(done);
  }

  void Post(const AllToAll& exchange) {
    const bool in_node = exchange.inside_node && communicators_.node != nullptr;
    const Topology& topology = world_.topology();
    const std::vector<int>& members = topology.members(topology.node_of(world_.rank()));
    const auto post = [&](const Messages& messages, auto transfer) {
      auto* part = static_cast<std::byte*>(messages.data);
      for (int peer = 0; peer < std::ssize(messages.bytes); part += messages.bytes[peer++]) {
        if (messages.bytes[peer] == 0) continue;
        const auto member = static_cast<int>(std::ranges::find(members, peer) - members.begin());
        Check(transfer(part, messages.bytes[peer], ncclInt8, in_node ? member : peer,
                       in_node ? communicators_.node : communicators_.all, cuda_stream()));
      }
    };
    post(exchange.send, nccl_.Send);
    post(exchange.receive, nccl_.Recv);
  }

  void Post(const AllReduce& sum) {
    if (sum.count == 0) return;
    Check(nccl_.AllReduce(sum.values, sum.values, sum.count, ncclFloat,
                          sum.maximum ? ncclMax : ncclSum, communicators_.all, cuda_stream()));
  }

  // The other ranks would wait for this call's data, so its failure ends the job at once.
  void Check(ncclResult_t result) const {
    if (result == ncclSuccess) return;
    world_.Abort(std::string(nccl_.ToStatus(result).message()), EXIT_FAILURE);
  }

  cudaStream_t cuda_stream() const { return stream_->cuda_queue()->stream(); }

  const World& world_;
  Device& device_;
  Nccl nccl_;
  Communicators communicators_;
  std::unique_ptr<Stream> stream_;
  int64_t device_bytes_ = 0;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Collectives>> OpenNccl(const World& world, Device& device) {
  const Wait wait(world, "NCCL to connect the GPUs");
  AllowSharedGpus(world, device);
  SetNcclDefaults();
  SHOAL_ASSIGN_OR_RETURN(const Nccl nccl, world.Agree(LoadNccl()));
  SHOAL_RETURN_IF_ERROR(world.Agree(CheckSameVersion(world, nccl)));
  SHOAL_ASSIGN_OR_RETURN(auto stream, world.Agree(device.NewStream(Priority::kHigh)));
  std::vector<ncclUniqueId> id(1);
  SHOAL_RETURN_IF_ERROR(
      world.Agree(nccl.ToStatus(world.rank() == 0 ? nccl.GetUniqueId(id.data()) : ncclSuccess)));
  world.Broadcast(id, 0);
  const int64_t free_before = ShareOfFreeBytes(world, device);
  SHOAL_ASSIGN_OR_RETURN(const Communicators communicators, Connect(world, nccl, id[0]));
  auto collectives =
      std::make_unique<NcclCollectives>(world, device, nccl, communicators, std::move(stream));
  // The other ranks may be waiting for this one's messages.
  if (const absl::Status warm = WarmUp(*collectives, device, world); !warm.ok()) {
    world.Abort(std::string(warm.message()), EXIT_FAILURE);
  }
  collectives->set_device_bytes(free_before - ShareOfFreeBytes(world, device));
  return collectives;
}

std::string NcclVersion() {
  const absl::StatusOr<Nccl> nccl = LoadNccl();
  return nccl.ok() ? nccl->Version() : std::string(nccl.status().message());
}

}  // namespace shoal
