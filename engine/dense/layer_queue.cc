#include "engine/dense/layer_queue.h"

#include "engine/dense/layer_work.h"
#include "kernels/runtime/stream.h"

namespace shoal {
namespace {

template <typename Op>
concept Fusable = requires(Op op) {
  op.input(0);
}
|| requires(Op cast) { cast.op.input(0); };

template <typename Op>
bool LaunchFused(Stream& stream, const Gemm& gemm, const Op& op) {
  if constexpr (kCudaBuilt && Fusable<Op>) {
    const FusedGemm<Op> fused = {gemm, op};
    if (stream.cuda_queue() == nullptr || !fused.Suits(*stream.cuda_queue())) return false;
    stream.Launch(fused);
    Account(stream, [&] { return WorkOf(fused); });
    return true;
  }
  return false;
}

}  // namespace

void LayerQueue::Launch(const Gemm& gemm) {
  Flush();
  held_ = gemm;
}

void LayerQueue::LaunchAsIs(const Gemm& gemm) {
  Flush();
  stream_.LaunchAsIs(gemm);
  Account(stream_, [&] { return WorkOf(gemm); });
}

bool LayerQueue::Suits([[maybe_unused]] const GemmGroup& group) const {
  if constexpr (kCudaBuilt) {
    if (const CudaQueue* queue = stream_.cuda_queue()) return group.Suits(*queue);
  }
  return false;
}

void LayerQueue::Flush() {
  if (!held_) return;
  const Gemm gemm = *held_;
  held_.reset();
  stream_.Launch(gemm);
  Account(stream_, [&] { return WorkOf(gemm); });
}

template <typename Op>
void LayerQueue::Launch(const Op& op) {
  if (held_ && LaunchFused(stream_, *held_, op)) return held_.reset();
  Flush();
  stream_.Launch(op);
  Account(stream_, [&] { return WorkOf(op); });
}

template void LayerQueue::Launch(const CastToFp8<CrossBackward>&);
template void LayerQueue::Launch(const CastToFp8<CrossForward>&);
template void LayerQueue::Launch(const CastToFp8<ReadMatrix>&);
template void LayerQueue::Launch(const CastToFp8<ReluBackward>&);
template void LayerQueue::Launch(const Convert&);
template void LayerQueue::Launch(const CrossBackward&);
template void LayerQueue::Launch(const CrossForward&);
template void LayerQueue::Launch(const DotBackward&);
template void LayerQueue::Launch(const DotForward&);
template void LayerQueue::Launch(const GemmGroup&);
template void LayerQueue::Launch(const LogitBackward&);
template void LayerQueue::Launch(const LogitLoss&);
template void LayerQueue::Launch(const QuantizedGemm&);
template void LayerQueue::Launch(const ReluBackward&);
template void LayerQueue::Launch(const SumVector&);

}  // namespace shoal
