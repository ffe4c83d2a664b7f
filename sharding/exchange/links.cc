#include "sharding/exchange/links.h"

#include <chrono>
#include <utility>

#include "kernels/runtime/dtype.h"
#include "sharding/collectives/gpu_wait.h"

namespace shoal {

class Links::CountedTransfer : public Transfer {
 public:
  CountedTransfer(Links& links, const char* what)
      : links_(links), transfer_(links.collectives_.NewTransfer(what)) {}

  void Start(Stream& stream, std::span<const AllToAll> parts) override { Begin(stream, parts); }
  void Start(Stream& stream, std::span<const AllReduce> parts) override { Begin(stream, parts); }
  void Finish(Stream& stream) override {
    if (std::exchange(running_, false)) transfer_->Finish(stream);
  }

 private:
  void Begin(Stream& stream, const auto& parts) {
    if (parts.empty()) return;
    for (const auto& part : parts) links_.Count(part);
    running_ = !links_.timed_;
    if (running_) return transfer_->Start(stream, parts);
    links_.Time([&] {
      transfer_->Start(stream, parts);
      transfer_->Finish(stream);
    });
  }

  Links& links_;
  std::unique_ptr<Transfer> transfer_;
  bool running_ = false;
};

std::unique_ptr<Transfer> Links::NewTransfer(const char* what) {
  return std::make_unique<CountedTransfer>(*this, what);
}

void Links::Swap(const AllToAll& exchange) {
  Count(exchange);
  const auto swap = [&] { world_.AllToAll(exchange.send, exchange.receive); };
  timed_ ? Time(swap) : swap();
}

void Links::Count(const AllToAll& exchange) {
  for (const int64_t bytes : exchange.send.bytes) traffic_.sent_bytes += bytes;
  traffic_.sent_bytes -= exchange.send.bytes[world_.rank()];
}

void Links::Count(const AllReduce& sum) {
  traffic_.sent_bytes += 2 * sum.count * SizeOf(DType::kFp32) * (world_.size() - 1) / world_.size();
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
