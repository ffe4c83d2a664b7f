// Where the dense layers launch all their operations.
#pragma once

#include <optional>
#include <utility>

#include "kernels/dense/gemm_group.h"
#include "kernels/dense/tensor_ops.h"
#include "kernels/profile/work.h"
#include "kernels/runtime/stream.h"

namespace shoal {

class DryRunStream;

// Holds each product back until the next operation is known. If that one reads the product and the
// device has a kernel for both (kernels/dense/fused_gemm.h), they run as one, and the product is
// written only if the operation says so. A layer that hands a product to several others must
// therefore Flush first.
//
// It also accounts for each kernel in a profile, and on a DryRunStream does only that.
class LayerQueue {
 public:
  explicit LayerQueue(Stream& stream);
  LayerQueue(const LayerQueue&) = delete;
  LayerQueue& operator=(const LayerQueue&) = delete;
  ~LayerQueue() { Flush(); }

  void Launch(const Gemm& gemm);
  // Launches a product with the default kernel, and by itself.
  void LaunchAsIs(const Gemm& gemm);
  // Defined for the operations that layer_queue.cc lists.
  template <typename Op>
  void Launch(const Op& op);

  // Launches an operation that is never fused, and whose header declares its WorkOf.
  template <typename Op>
  void LaunchApart(const Op& op) {
    Flush();
    RunCounted([&] { stream_.Launch(op); }, [&] { return WorkOf(op); });
  }

  bool on_gpu() const;
  // Whether the device can launch it, and gains by that.
  bool Suits(const GemmGroup& group) const;

  // Whether the product that is held would write there.
  bool Holds(const Matrix& result) const { return held_ && held_->c.data == result.data; }
  // Launches the product that is held.
  void Flush();
  // Leaves that product to the caller instead.
  std::optional<Gemm> TakeHeld() { return std::exchange(held_, std::nullopt); }

 private:
  template <typename Op>
  void Run(const Op& op);
  void RunCounted(absl::FunctionRef<void()> launch, absl::FunctionRef<KernelWork()> work);

  Stream& stream_;
  DryRunStream* dry_run_;
  int hopper_multiprocessors_ = 0;  // 0 unless the device has Hopper's own kernels.
  std::optional<Gemm> held_;
};

}  // namespace shoal
