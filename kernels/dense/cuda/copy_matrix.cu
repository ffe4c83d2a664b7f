#include "kernels/dense/copy_matrix.h"
#include "kernels/runtime/cuda/launch.cuh"

namespace shoal {
namespace {

template <typename T>
__global__ void CopyMatrixKernel(CopyMatrix op) {
  for (int64_t i = ThreadIndex(); i < op.from.rows * op.from.cols; i += ThreadCount()) {
    const int64_t row = i / op.from.cols;
    const int64_t col = i % op.from.cols;
    if (op.ToRow(row) < 0) continue;
    *op.to.At<T>(op.ToRow(row), col) = *op.from.At<T>(op.FromRow(row), col);
  }
}

}  // namespace

void CopyMatrix::RunOnCuda(CudaQueue& queue) const {
  VisitStorage(from.type, [&]<typename T>() {
    LaunchKernel(queue, "CopyMatrix", CopyMatrixKernel<T>,
                 StridingBlocksFor(queue, from.rows * from.cols), kBlock, *this);
  });
}

}  // namespace shoal
