#include "kernels/dense/cuda/blas_relu.h"
#include "kernels/dense/tensor_ops.h"
#include "kernels/runtime/cuda/launch.cuh"

namespace shoal {
namespace {

template <typename Body>
__device__ void ForEachElement(const Matrix& shape, const Body& body) {
  for (int64_t i = ThreadIndex(); i < shape.rows * shape.cols; i += ThreadCount()) {
    body(i / shape.cols, i % shape.cols);
  }
}

template <typename From, typename To>
__global__ void ConvertKernel(Convert op) {
  TakeTurn();
  ForEachElement(op.from, [&](int64_t row, int64_t col) {
    Store(op.to.At<To>(row, col), Load(op.from.At<From>(row, col)));
  });
}

template <typename T>
__global__ void ReluKernel(Matrix values) {
  ForEachElement(values, [&](int64_t row, int64_t col) {
    if (Load(values.At<T>(row, col)) < 0) *values.At<T>(row, col) = T{};
  });
}

__global__ void FillRandomKernel(FillRandom op) {
  ForEachElement(op.values, [&](int64_t row, int64_t col) { op.Fill(row, col); });
}

__global__ void AddToDigestKernel(AddToDigest op) {
  unsigned long long sum = 0;
  ForEachElement(op.values, [&](int64_t row, int64_t col) { sum += op.Hash(row, col); });
  sum = GroupSum<kBlock>(sum);
  if (threadIdx.x == 0) atomicAdd(reinterpret_cast<unsigned long long*>(op.digest), sum);
}

unsigned BlocksOver(const CudaQueue& queue, const Matrix& matrix) {
  return StridingBlocksFor(queue, matrix.rows * matrix.cols);
}

}  // namespace

void Convert::RunOnCuda(CudaQueue& queue) const {
  VisitType(from.type, [&]<typename From>() {
    VisitType(to.type, [&]<typename To>() {
      LaunchEarly(queue, "Convert", ConvertKernel<From, To>, {BlocksOver(queue, from), kBlock},
                  *this);
    });
  });
}

void ApplyRelu(CudaQueue& queue, const Matrix& values) {
  VisitStorage(values.type, [&]<typename T>() {
    LaunchKernel(queue, "Relu", ReluKernel<T>, BlocksOver(queue, values), kBlock, values);
  });
}

void FillRandom::RunOnCuda(CudaQueue& queue) const {
  LaunchKernel(queue, "FillRandom", FillRandomKernel, BlocksOver(queue, values), kBlock, *this);
}

void AddToDigest::RunOnCuda(CudaQueue& queue) const {
  LaunchKernel(queue, "AddToDigest", AddToDigestKernel, BlocksOver(queue, values), kBlock, *this);
}

}  // namespace shoal
