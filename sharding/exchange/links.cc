#include "sharding/exchange/links.h"

#include <chrono>
#include <utility>

#include "kernels/runtime/dtype.h"
#include "sharding/collectives/gpu_wait.h"
#include "sharding/exchange/transfer_work.h"

namespace shoal {
namespace {

void AddBytes(SentBytes& sum, const SentBytes& part) {
  sum.inside_node += part.inside_node;
  sum.between_nodes += part.between_nodes;
}

}  // namespace

class Links::CountedTransfer : public Transfer {
 public:
  CountedTransfer(Links& links, const char* what, bool carries_vectors)
      : links_(links),
        what_(what),
        transfer_(links.collectives_.NewTransfer(what)),
        carries_vectors_(carries_vectors) {}

  void Start(Stream& stream, std::span<const AllToAll> parts) override { Begin(stream, parts); }
  void Start(Stream& stream, std::span<const AllReduce> parts) override { Begin(stream, parts); }
  void Finish(Stream& stream) override {
    if (std::exchange(running_, false)) transfer_->Finish(stream);
  }

 private:
  void Begin(Stream& stream, const auto& parts) {
    if (parts.empty()) return;
    for (const auto& part : parts) {
      const SentBytes bytes = links_.BytesOf(part);
      AddBytes(links_.traffic_.sent, bytes);
      if (carries_vectors_) AddBytes(links_.traffic_.vectors, bytes);
    }
    running_ = !links_.timed_;
    const auto start = [&] {
      transfer_->Start(stream, parts);
      if (!running_) transfer_->Finish(stream);
    };
    running_ ? start() : links_.Time(start);
    if (links_.world_.size() > 1) Account(stream, [&] { return TransferWork(what_, parts); });
  }

  Links& links_;
  const char* what_;
  std::unique_ptr<Transfer> transfer_;
  bool carries_vectors_;
  bool running_ = false;
};

std::unique_ptr<Transfer> Links::NewTransfer(const char* what, bool carries_vectors) {
  return std::make_unique<CountedTransfer>(*this, what, carries_vectors);
}

SentBytes Links::BytesOf(const AllToAll& exchange) const {
  const Topology& topology = world_.topology();
  SentBytes bytes;
  for (int peer = 0; peer < world_.size(); ++peer) {
    if (peer == world_.rank()) continue;
    const bool near = topology.node_of(peer) == topology.node_of(world_.rank());
    (near ? bytes.inside_node : bytes.between_nodes) += exchange.send.bytes[peer];
  }
  return bytes;
}

SentBytes Links::BytesOf(const AllReduce& sum) const {
  const Topology& topology = world_.topology();
  const int64_t all = 2 * sum.count * SizeOf(DType::kFp32) * (world_.size() - 1) / world_.size();
  const int64_t ports = std::ssize(topology.members(topology.node_of(world_.rank())));
  const int64_t leaving = topology.nodes() > 1 ? all / ports : 0;
  return {all - leaving, leaving};
}

void Links::Time(absl::FunctionRef<void()> exchange) {
  const auto when_idle = [&] {
    const GpuWait wait(world_, device_, "the GPU to finish its work");
    device_.Synchronize().IgnoreError();  // The device keeps a failure for the step to report.
    return std::chrono::steady_clock::now();
  };
  const auto arrived = when_idle();
  world_.Barrier();
  const auto started = when_idle();
  exchange();
  traffic_.exchange_seconds += std::chrono::duration<double>(when_idle() - started).count();
  traffic_.waiting_seconds += std::chrono::duration<double>(started - arrived).count();
}

}  // namespace shoal
