#include "kernels/runtime/cuda/launch.cuh"
#include "optim/dense_rules.h"
#include "optim/update_dense.h"

namespace shoal {
namespace {

template <typename R>
__global__ void UpdateDenseKernel(UpdateDense op) {
  if (*op.skip != 0) return;
  const R rule = RuleAtStep<R>(op.optimizer.hyper, *op.step);
  const float factor = op.GradientFactor();
  for (int64_t i = ThreadIndex(); i < op.count / op.kVector; i += ThreadCount()) {
    op.Apply(rule, factor, i * op.kVector);
  }
}

__global__ void SumSquaresKernel(SumSquares op) {
  float sum = 0;
  for (int64_t i = 4 * ThreadIndex(); i < op.count; i += 4 * ThreadCount()) {
    const Floats<4> some = LoadFloats<4>(op.values + i);
    for (const float value : some.values) sum += value * value;
  }
  sum = GroupSum<kBlock>(sum);
  if (threadIdx.x == 0) op.sums[blockIdx.x] = sum;
}

}  // namespace

void SumSquares::RunOnCuda(CudaQueue& queue) const {
  LaunchKernel(queue, "SumSquares", SumSquaresKernel, kParts, kBlock, *this);
}

void UpdateDense::RunOnCuda(CudaQueue& queue) const {
  DenseRuleList::Visit(optimizer.rule, [&]<typename R>() {
    LaunchKernel(queue, "UpdateDense", UpdateDenseKernel<R>,
                 StridingBlocksFor(queue, count / kVector), kBlock, *this);
  });
}

}  // namespace shoal
