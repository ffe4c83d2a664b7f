// A thread owns one id or one bag. Only integers are added, so the order does not matter.
#include "kernels/runtime/cuda/launch.cuh"
#include "kernels/tables/map_ids.h"

namespace shoal {
namespace {

template <typename Op>
__global__ void VisitIdsKernel(Op op) {
  if (ThreadIndex() < op.count()) op.Visit(ThreadIndex());
}

}  // namespace

void MapIds::RunOnCuda(CudaQueue& queue) const {
  LaunchKernel(queue, "MapIds", VisitIdsKernel<MapIds>, BlocksFor(count()), kBlock, *this);
}

void CountIds::RunOnCuda(CudaQueue& queue) const {
  LaunchKernel(queue, "CountIds", VisitIdsKernel<CountIds>, BlocksFor(count()), kBlock, *this);
}

}  // namespace shoal
