// Ordered work on a device. The CPU runs it at once; a GPU runs it later, so a failure there is
// kept and reported by the next Synchronize.
#pragma once

#include <cstdint>
#include <memory>

#include "absl/functional/function_ref.h"
#include "kernels/runtime/host_device.h"
#include "kernels/runtime/status.h"

namespace shoal {

// A point in a stream's work.
class Event {
 public:
  virtual ~Event() = default;
  // Blocks until the point is reached. Returns at once if it was never recorded.
  virtual absl::Status Synchronize() = 0;
  // Both events must have been reached.
  virtual double MillisecondsSince(const Event& earlier) const = 0;
};

// Recorded launches, owned by the caller of Stream::Replay. Reset it when a pointer in it changes.
using Graph = std::shared_ptr<void>;

class Stream {
 public:
  virtual ~Stream() = default;

  // An operation is a struct of named arguments with RunOnCpu() and RunOnCuda(CudaQueue&). One
  // with a choice of kernels also has Tuned(Stream&), which returns it with the tuner's choice.
  template <typename Op>
  void Launch(const Op& op) {
    if constexpr (requires { op.Tuned(*this); }) {
      if (tuner() != nullptr) return LaunchAsIs(op.Tuned(*this));
    }
    LaunchAsIs(op);
  }
  template <typename Op>
  void LaunchAsIs(const Op& op) {
    if constexpr (kCudaBuilt) {
      if (CudaQueue* queue = cuda_queue()) return op.RunOnCuda(*queue);
    }
    op.RunOnCpu();
  }

  // Either side may be device or host memory.
  virtual void CopyBytes(void* to, const void* from, int64_t bytes) = 0;
  template <typename T>
  void Copy(T* to, const T* from, int64_t count) {
    if (count > 0) CopyBytes(to, from, count * static_cast<int64_t>(sizeof(T)));
  }

  virtual void ZeroBytes(void* to, int64_t bytes) = 0;

  virtual void Record(Event& event) = 0;
  virtual void Wait(const Event& event) = 0;
  // Later work here starts after all that `other` has been given so far.
  virtual void WaitFor(Stream& other) = 0;

  // Has the effect of `enqueue`, which a GPU calls only once, to fill an empty `graph`. Streams
  // that `enqueue` forks from this one must join it again. Inside another Replay it just calls it.
  virtual void Replay(Graph& graph, absl::FunctionRef<void()> enqueue) = 0;

  virtual absl::Status Synchronize() = 0;

  // Later kernels that deal out their work in advance leave this many of a GPU's multiprocessors
  // to other kernels, and so do not wait for those to end.
  virtual void SpareMultiprocessors(int /*count*/) {}

  // Null on the CPU.
  virtual CudaQueue* cuda_queue() = 0;
  // The tuner of the stream's device, or null.
  virtual Tuner* tuner() const = 0;
};

}  // namespace shoal
