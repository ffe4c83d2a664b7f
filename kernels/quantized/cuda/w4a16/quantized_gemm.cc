#include "kernels/dense/cuda/blas_lt.h"
#include "kernels/dense/gemm.h"
#include "kernels/quantized/cuda/w4a16/launch.h"

namespace shoal {
namespace {

int64_t PaddedBytes(const Matrix& matrix) {
  return RoundUp(matrix.rows * PaddedWidth(matrix.cols) * SizeOf(matrix.type), 256);
}

Matrix PaddedAt(void* place, const Matrix& shape) {
  return {place, shape.type, shape.rows, shape.cols, PaddedWidth(shape.cols)};
}

void MultiplyByBlas(CudaQueue& queue, const QuantizedGemm& gemm) {
  const QuantizedWeights& weights = gemm.weights;
  Matrix unpacked = weights.unpacked;
  if (unpacked.data == nullptr) {
    const Matrix shape = {nullptr, weights.type, weights.outputs, weights.inputs};
    auto* scratch =
        static_cast<std::byte*>(queue.Scratch(kBlasWorkspaceBytes + PaddedBytes(shape)));
    if (scratch == nullptr) return;
    unpacked = PaddedAt(scratch + kBlasWorkspaceBytes, shape);
    UnpackWeights{weights, unpacked}.RunOnCuda(queue);
  }
  Gemm{.a = gemm.a,
       .b = unpacked,
       .transpose_b = true,
       .c = gemm.c,
       .bias = gemm.bias,
       .relu = gemm.relu}
      .RunOnCuda(queue);
}

void MultiplyOnTensorCores(CudaQueue& queue, const GemmMachine& machine, const QuantizedGemm& gemm,
                           const Member& member) {
  w4a16::Problem problem = {.gemm = gemm, .split = member.split, .starts_early = machine.hopper};
  const Matrix& a = gemm.a;
  const int64_t size = SizeOf(a.type);
  const bool aligned = (reinterpret_cast<uintptr_t>(a.data) | a.stride * size) % 16 == 0;
  const bool joined_later = member.JoinsLater(machine);
  const int64_t copy_bytes = aligned ? 0 : PaddedBytes(a);
  const int64_t sum_bytes = joined_later ? member.split * a.rows * problem.partial_stride() * 4 : 0;
  if (copy_bytes + sum_bytes > 0) {
    auto* scratch = static_cast<std::byte*>(queue.Scratch(copy_bytes + sum_bytes));
    if (scratch == nullptr) return;
    if (joined_later) problem.partial_sums = reinterpret_cast<float*>(scratch + copy_bytes);
    if (!aligned) {
      problem.gemm.a = PaddedAt(scratch, a);
      queue.Check(cudaMemcpy2DAsync(scratch, problem.gemm.a.stride * size, a.data, a.stride * size,
                                    a.cols * size, a.rows, cudaMemcpyDefault, queue.stream()),
                  "QuantizedGemm");
    }
  }
  if (member.engine == Engine::kMma) {
    w4a16::LaunchMma(queue, member.tiling, problem);
  } else {
    w4a16::LaunchWgmma(queue, member.tiling, problem);
  }
  if (joined_later) w4a16::LaunchJoin(queue, problem);
}

}  // namespace

GemmMachine DescribeGpu(const CudaQueue& queue) {
  GemmMachine machine = {queue.compute_capability(), queue.multiprocessors()};
  int ordinal = 0;
  cudaGetDevice(&ordinal);
  cudaDeviceGetAttribute(&machine.shared_bytes, cudaDevAttrMaxSharedMemoryPerMultiprocessor,
                         ordinal);
  machine.hopper = queue.is_hopper();
  return machine;
}

void QuantizedGemm::RunOnCuda(CudaQueue& queue) const {
  CheckShapes();
  if (c.rows == 0 || c.cols == 0) return;
  const GemmMachine machine = DescribeGpu(queue);
  const Member chosen = ChosenMember(machine, *this);
  if (chosen.engine == Engine::kUnpacked) return MultiplyByBlas(queue, *this);
  MultiplyOnTensorCores(queue, machine, *this, chosen);
}

}  // namespace shoal
