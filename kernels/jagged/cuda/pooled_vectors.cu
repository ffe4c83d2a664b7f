// A block of threads takes some rows of one block of columns. A thread moves kColumnGroup values at
// a time where they line up, and otherwise one.
#include "kernels/jagged/pooled_vectors.h"
#include "kernels/jagged/wire_type.h"
#include "kernels/runtime/cuda/launch.cuh"

namespace shoal {
namespace {

constexpr int kRowsPerBlock = 32;

template <int N, typename T>
__device__ void StoreScaled(T* to, const Floats<N>& values, float scale) {
  Packed<N, T> packed = {};
#pragma unroll
  for (int i = 0; i < N; ++i) {
    T value;
    Store(&value, scale * values[i]);
    packed.Put(i, value);
  }
  StorePacked(to, packed);
}

// Calls move.operator()<N>(row, col) for each N values that this block of threads has. `places` is
// the bitwise or of all that an address is made from.
__device__ void ForEachCell(int block_count, int64_t rows, int width, int64_t places,
                            const auto& move) {
  const int64_t first_row = int64_t{blockIdx.x / block_count} * kRowsPerBlock;
  const int count = min(int64_t{kRowsPerBlock}, rows - first_row);
  const auto walk = [&]<int N>() {
    const int cells = width / N;
    for (int i = threadIdx.x; i < count * cells; i += kBlock) {
      move.template operator()<N>(first_row + i / cells, i % cells * N);
    }
  };
  if ((places | width) % kColumnGroup == 0) return walk.template operator()<kColumnGroup>();
  walk.template operator()<1>();
}

template <typename W, typename T>
__global__ void __launch_bounds__(kBlock, 4) PermutePooledKernel(const PermutePooled op) {
  const PooledBlock* first = op.FirstOf(blockIdx.x % op.block_count);
  const int count = op.FirstOf(blockIdx.x % op.block_count + 1) - first;
  const PooledBlock block = *first;
  int64_t places = block.column | op.matrix.stride;
  for (int i = 0; i < count; ++i) places |= first[i].message_offset | first[i].message_stride;
  ForEachCell(op.block_count, op.matrix.rows, block.width, places,
              [&]<int N>(int64_t row, int col) {
                T* placed = op.matrix.At<T>(row, block.column + col);
                if (op.to_message) {
                  const Floats<N> gradient = LoadFloats<N>(placed);
                  for (int i = 0; i < count; ++i) {
                    StoreScaled(op.InMessage<W>(first[i], row) + col, gradient, op.scale);
                  }
                  return;
                }
                Floats<N> sum = LoadFloats<N>(op.InMessage<W>(block, row) + col);
#pragma unroll 4
                for (int i = 1; i < count; ++i) {
                  const Floats<N> part = LoadFloats<N>(op.InMessage<W>(first[i], row) + col);
                  for (int k = 0; k < N; ++k) sum[k] += part[k];
                }
                StoreScaled(placed, sum, op.scale);
              });
}

template <typename W, typename T>
__global__ void __launch_bounds__(kBlock, 4) MovePartialSumsKernel(const MovePartialSums op) {
  const PartialLayout& layout = op.layout;
  const PartialBlock block = layout.blocks[blockIdx.x % layout.block_count];
  const int64_t places = layout.unit | block.column | op.matrix.stride;
  ForEachCell(layout.block_count, block.rows, block.width, places, [&]<int N>(int row, int col) {
    T* placed = op.matrix.At<T>(block.first_row + row, block.column + col);
    if (op.to_message) {
      op.ForEachVector<W>(
          block, row, [&](W* sent) { StoreScaled(sent + col, LoadFloats<N>(placed), op.scale); });
      return;
    }
    Floats<N> sum = {};
    const bool any = op.ForEachVector<W>(block, row, [&](const W* sent) {
      const Floats<N> part = LoadFloats<N>(sent + col);
      for (int i = 0; i < N; ++i) sum[i] += part[i];
    });
    if (any || op.writes_zeros) StoreScaled(placed, sum, op.scale);
  });
}

__global__ void MeasurePartialSumsKernel(MeasurePartialSums op) {
  const PartialBlock block = op.layout.blocks[blockIdx.x % op.layout.block_count];
  const int32_t row = blockIdx.x / op.layout.block_count * kBlock + threadIdx.x;
  if (row < block.rows) op.Measure(block, row);
}

}  // namespace

void PermutePooled::RunOnCuda(CudaQueue& queue) const {
  VisitWireTypes(message_type, matrix.type, [&]<typename W, typename T>() {
    LaunchKernel(queue, "PermutePooled", PermutePooledKernel<W, T>,
                 CeilDiv(matrix.rows, kRowsPerBlock) * block_count, kBlock, *this);
  });
}

void MeasurePartialSums::RunOnCuda(CudaQueue& queue) const {
  LaunchKernel(queue, "MeasurePartialSums", MeasurePartialSumsKernel,
               BlocksFor(layout.most_rows) * layout.block_count, kBlock, *this);
}

void MovePartialSums::RunOnCuda(CudaQueue& queue) const {
  VisitWireTypes(message_type, matrix.type, [&]<typename W, typename T>() {
    LaunchKernel(queue, "MovePartialSums", MovePartialSumsKernel<W, T>,
                 CeilDiv(layout.most_rows, kRowsPerBlock) * layout.block_count, kBlock, *this);
  });
}

}  // namespace shoal
