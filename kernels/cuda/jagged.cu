#include "kernels/cuda/launch.cuh"
#include "kernels/jagged.h"

namespace shoal {
namespace {

constexpr int kElementsPerThread = 8;
constexpr int kPooledRowsPerBlock = 64;

// Work is dealt by element, so long and empty segments cost the same. A thread searches for the
// segment of its first element and walks on from there.
template <typename T>
__global__ void JaggedPermuteKernel(JaggedPermute op) {
  const int64_t first = int64_t{blockIdx.x} * kBlock * kElementsPerThread + threadIdx.x;
  const int64_t end = min(op.elements, first + kBlock * kElementsPerThread);
  int64_t segment = 0;
  for (int64_t past = op.segments; past - segment > 1;) {
    const int64_t middle = (segment + past) / 2;
    (op.output_offsets[middle] <= first ? segment : past) = middle;
  }
  for (int64_t i = first; i < end; i += kBlock) {
    while (op.output_offsets[segment + 1] <= i) ++segment;
    const int64_t from = op.input_offsets[op.permute[segment]] + i - op.output_offsets[segment];
    static_cast<T*>(op.output)[i] = static_cast<const T*>(op.input)[from];
  }
}

template <typename Unit, typename T>
__device__ void MoveRows(const PermutePooled& op, const PooledBlock& block, int64_t first_row) {
  constexpr int kPerUnit = sizeof(Unit) / sizeof(T);
  const int units = block.width / kPerUnit;
  const int rows = min(int64_t{kPooledRowsPerBlock}, op.matrix.rows - first_row);
  for (int i = threadIdx.x; i < rows * units; i += kBlock) {
    const int64_t row = first_row + i / units;
    const int col = i % units * kPerUnit;
    auto* sent = reinterpret_cast<Unit*>(static_cast<T*>(op.message) + block.message_offset +
                                         row * block.message_stride + col);
    auto* placed = reinterpret_cast<Unit*>(op.matrix.At<T>(row, block.column + col));
    *(op.to_message ? sent : placed) = *(op.to_message ? placed : sent);
  }
}

// A block of threads moves some rows of one block of columns, by 16 bytes where they line up.
template <typename T>
__global__ void PermutePooledKernel(PermutePooled op) {
  const PooledBlock block = op.blocks[blockIdx.x % op.block_count];
  const int64_t first_row = int64_t{blockIdx.x / op.block_count} * kPooledRowsPerBlock;
  const int64_t places =
      block.message_offset | block.message_stride | block.column | block.width | op.matrix.stride;
  if (places * sizeof(T) % sizeof(uint4) == 0) {
    MoveRows<uint4, T>(op, block, first_row);
  } else {
    MoveRows<T, T>(op, block, first_row);
  }
}

}  // namespace

void JaggedPermute::RunOnCuda(CudaQueue& queue) const {
  LaunchKernel(queue, "JaggedPermute",
               element_bytes == 4 ? JaggedPermuteKernel<uint32_t> : JaggedPermuteKernel<uint64_t>,
               CeilDiv(elements, kBlock * kElementsPerThread), kBlock, *this);
}

void PermutePooled::RunOnCuda(CudaQueue& queue) const {
  VisitType(matrix.type, [&]<typename T>() {
    LaunchKernel(queue, "PermutePooled", PermutePooledKernel<T>,
                 CeilDiv(matrix.rows, kPooledRowsPerBlock) * block_count, kBlock, *this);
  });
}

}  // namespace shoal
