#include "kernels/runtime/cuda/cuda_stream.h"

#include <algorithm>
#include <vector>

#include "kernels/runtime/buffer.h"
#include "kernels/runtime/cuda/queue.h"

namespace shoal {
namespace {

class CudaEvent : public Event {
 public:
  CudaEvent(CudaContext& context, unsigned flags) : context_(context) {
    context.Check(cudaEventCreateWithFlags(&event_, flags), "creating an event");
  }
  ~CudaEvent() override { cudaEventDestroy(event_); }

  absl::Status Synchronize() override {
    context_.Check(cudaEventSynchronize(event_), "running a kernel");
    return context_.status();
  }
  double MillisecondsSince(const Event& earlier) const override {
    float milliseconds = 0;
    context_.Check(cudaEventElapsedTime(&milliseconds, Of(earlier), event_), "reading a time");
    return milliseconds;
  }

  static cudaEvent_t Of(const Event& event) { return static_cast<const CudaEvent&>(event).event_; }

 private:
  CudaContext& context_;
  cudaEvent_t event_ = nullptr;
};

class CudaStream final : public Stream, public CudaQueue {
 public:
  CudaStream(Device& device, CudaContext& context, cudaStream_t stream, bool owned)
      : device_(device),
        context_(context),
        stream_(stream),
        owned_(owned),
        join_(context, cudaEventDisableTiming) {}
  ~CudaStream() override {
    cudaStreamSynchronize(stream_);
    if (owned_) cudaStreamDestroy(stream_);
  }

  void CopyBytes(void* to, const void* from, int64_t bytes) override {
    Check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, stream_), "copying");
  }
  void ZeroBytes(void* to, int64_t bytes) override {
    Check(cudaMemsetAsync(to, 0, bytes, stream_), "clearing memory");
  }
  void Record(Event& event) override {
    Check(cudaEventRecord(CudaEvent::Of(event), stream_), "recording an event");
  }
  void Wait(const Event& event) override {
    Check(cudaStreamWaitEvent(stream_, CudaEvent::Of(event)), "waiting for an event");
  }
  void WaitFor(Stream& other) override {
    other.Record(join_);
    Wait(join_);
  }

  void Replay(Graph& graph, absl::FunctionRef<void()> enqueue) override {
    cudaStreamCaptureStatus capture = cudaStreamCaptureStatusNone;
    Check(cudaStreamIsCapturing(stream_, &capture), "capturing a graph");
    if (capture != cudaStreamCaptureStatusNone) return enqueue();
    if (graph == nullptr) graph = Capture(enqueue);
    // After a failure the graph may lack a kernel that the others rely on.
    if (!context_.status().ok()) return;
    Check(cudaGraphLaunch(static_cast<cudaGraphExec_t>(graph.get()), stream_), "running a graph");
  }

  absl::Status Synchronize() override {
    Check(cudaStreamSynchronize(stream_), "running a kernel");
    return context_.status();
  }

  CudaQueue* cuda_queue() override { return this; }
  Tuner* tuner() const override { return device_.tuner(); }
  cudaStream_t stream() const override { return stream_; }
  // A small GPU keeps most of its own.
  void SpareMultiprocessors(int count) override {
    spared_ = std::min(count, context_.multiprocessors / 4);
  }
  int multiprocessors() const override { return context_.multiprocessors - spared_; }
  int compute_capability() const override { return context_.compute_capability; }
  bool is_hopper() const override { return context_.is_hopper; }
  // Blocks that wait would take the multiprocessors that are spared.
  bool launches_early() const override { return is_hopper() && spared_ == 0; }
  const BlasLt& blas() const override { return context_.blas; }
  void Fail(const std::string& message) override { context_.Fail(message); }

  void* Scratch(int64_t bytes) override {
    if (scratch_.empty() || scratch_.back().size() < bytes) {
      const int64_t doubled = scratch_.empty() ? 1 : 2 * scratch_.back().size();
      const absl::Status status =
          scratch_.emplace_back().Allocate(device_, std::max(bytes, doubled));
      if (!status.ok()) Fail(std::string(status.message()));
    }
    return scratch_.back().data();
  }

 private:
  Graph Capture(absl::FunctionRef<void()> enqueue) {
    // The capture is relaxed, since reader threads and Scratch may allocate meanwhile.
    Check(cudaStreamBeginCapture(stream_, cudaStreamCaptureModeRelaxed), "capturing a graph");
    enqueue();
    cudaGraph_t captured = nullptr;
    if (!Check(cudaStreamEndCapture(stream_, &captured), "capturing a graph")) return nullptr;
    cudaGraphExec_t runnable = nullptr;
    const bool built =
        Check(cudaGraphInstantiate(&runnable, captured, cudaGraphInstantiateFlagUseNodePriority),
              "building a graph");
    cudaGraphDestroy(captured);
    return built ? Graph(runnable, cudaGraphExecDestroy) : nullptr;
  }

  Device& device_;
  CudaContext& context_;
  cudaStream_t stream_;
  bool owned_;
  int spared_ = 0;
  CudaEvent join_;
  std::vector<Buffer<std::byte>> scratch_;  // Outgrown buffers stay, as graphs point into them.
};

}  // namespace

void CudaContext::Fail(const std::string& message) {
  const std::lock_guard lock(mutex_);
  status_.Update(absl::InternalError(Cat("GPU failure: ", message)));
}

void CudaContext::Check(cudaError_t error, const char* what) {
  if (error != cudaSuccess) Fail(Cat(what, ": ", cudaGetErrorString(error)));
}

absl::Status CudaContext::status() {
  const std::lock_guard lock(mutex_);
  return status_;
}

std::unique_ptr<Stream> NewCudaStream(Device& device, CudaContext& context, Priority priority) {
  int low = 0;
  int high = 0;
  cudaStream_t stream = nullptr;
  context.Check(cudaDeviceGetStreamPriorityRange(&low, &high), "creating a stream");
  context.Check(cudaStreamCreateWithPriority(&stream, cudaStreamNonBlocking,
                                             priority == Priority::kHigh ? high : low),
                "creating a stream");
  return std::make_unique<CudaStream>(device, context, stream, /*owned=*/true);
}

std::unique_ptr<Stream> BorrowCudaStream(Device& device, CudaContext& context,
                                         cudaStream_t stream) {
  return std::make_unique<CudaStream>(device, context, stream, /*owned=*/false);
}

std::unique_ptr<Event> NewCudaEvent(CudaContext& context) {
  return std::make_unique<CudaEvent>(context, cudaEventDefault);
}

}  // namespace shoal
