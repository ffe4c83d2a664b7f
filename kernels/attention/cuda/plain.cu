// Attention in fp32 arithmetic, for any type, head size and alignment. A thread block owns a tile
// and up to 128 columns of its results. Its threads stand in a square, and each owns every 16th row
// and column of a product, whose operands pass through shared memory in slices of depth 16.
#include "kernels/attention/cuda/launch.h"
#include "kernels/dense/activations.h"
#include "kernels/runtime/cuda/launch.cuh"

namespace shoal::attention {
namespace {

constexpr int kSide = 16;
constexpr int kRows = kBlockRows / kSide;  // Of a thread.
constexpr int kResultCols = 128;
constexpr int kCols = kResultCols / kSide;
static_assert(kSide * kSide == kBlock);

// Padded against bank conflicts.
struct Slices {
  float left[kSide][kBlockRows + 1];
  float right[kSide][kResultCols + 1];
};

// One head of one sequence, which reads as zero past its last row and column.
template <typename T>
struct HeadView {
  T* start;
  int64_t stride;
  int rows;
  int cols;

  __device__ float operator()(int row, int col) const {
    return row < rows && col < cols ? Load(start + row * stride + col) : 0;
  }
};

__device__ int ThreadRow() { return threadIdx.x / kSide; }
__device__ int ThreadCol() { return threadIdx.x % kSide; }

// Follows the stores that fill the slices, and frees them for the next.
template <int kWidth>
__device__ __forceinline__ void AddSlices(const Slices& slices, float (&sums)[kRows][kWidth]) {
  __syncthreads();
#pragma unroll 4
  for (int k = 0; k < kSide; ++k) {
    for (int i = 0; i < kRows; ++i) {
      for (int j = 0; j < kWidth; ++j) {
        sums[i][j] +=
            slices.left[k][ThreadRow() + i * kSide] * slices.right[k][ThreadCol() + j * kSide];
      }
    }
  }
  __syncthreads();
}

template <typename T>
__device__ __forceinline__ void AddDots(const HeadView<T>& own, int own_top,
                                        const HeadView<T>& other, int other_top, Slices& slices,
                                        float (&dots)[kRows][kRows]) {
#pragma unroll 1
  for (int first = 0; first < own.cols; first += kSide) {
    for (int i = 0; i < kRows; ++i) {
      const int row = ThreadRow() + i * kSide;
      slices.left[ThreadCol()][row] = own(own_top + row, first + ThreadCol());
      slices.right[ThreadCol()][row] = other(other_top + row, first + ThreadCol());
    }
    AddSlices(slices, dots);
  }
}

template <typename T>
__device__ __forceinline__ void AddWeighted(const float (&weights)[kRows][kRows],
                                            const HeadView<T>& other, int other_top, Slices& slices,
                                            float (&sums)[kRows][kCols]) {
#pragma unroll
  for (int part = 0; part < kRows; ++part) {
    for (int i = 0; i < kRows; ++i) {
      slices.left[ThreadCol()][ThreadRow() + i * kSide] = weights[i][part];
    }
    for (int j = 0; j < kCols; ++j) {
      const int col = ThreadCol() + j * kSide;
      slices.right[ThreadRow()][col] =
          other(other_top + part * kSide + ThreadRow(), blockIdx.y * kResultCols + col);
    }
    AddSlices(slices, sums);
  }
}

template <typename T>
__device__ __forceinline__ void StoreResult(const float (&sums)[kRows][kCols], float scale,
                                            const HeadView<T>& to, int top) {
#pragma unroll
  for (int i = 0; i < kRows; ++i) {
#pragma unroll
    for (int j = 0; j < kCols; ++j) {
      const int row = top + ThreadRow() + i * kSide;
      const int col = blockIdx.y * kResultCols + ThreadCol() + j * kSide;
      if (row < to.rows && col < to.cols)
        Store(to.start + row * to.stride + col, scale * sums[i][j]);
    }
  }
}

template <PassKind kKind, typename T>
__global__ void __launch_bounds__(kBlock, 1)
    PlainAttentionKernel(const __grid_constant__ Pass pass, TileList list) {
  __shared__ Slices slices;
  if (blockIdx.x / pass.heads >= list.counts->tiles) return;
  const Tile tile = list.tiles[blockIdx.x / pass.heads];
  const Walk<kKind, kBlockRows, kBlockRows> walk(tile);
  const auto view = [&](const Matrix& matrix) {
    return HeadView<T>{matrix.At<T>(tile.first, blockIdx.x % pass.heads * pass.dim), matrix.stride,
                       tile.length, pass.dim};
  };

  [[maybe_unused]] float weighted[kRows][kCols] = {};
  [[maybe_unused]] float gradient[kRows][kCols] = {};
  for (int step = 0; step < walk.steps; ++step) {
    const int top = walk.BlockTop(step);
    float scores[kRows][kRows] = {};
    float grads[kRows][kRows] = {};
    AddDots(view(pass.own[0]), walk.top, view(pass.other[0]), top, slices, scores);
    if constexpr (SumsGradient(kKind)) {
      AddDots(view(pass.own[1]), walk.top, view(pass.other[1]), top, slices, grads);
    }
#pragma unroll
    for (int i = 0; i < kRows; ++i) {
#pragma unroll
      for (int j = 0; j < kRows; ++j) {
        const bool counts =
            walk.Counts(walk.top + ThreadRow() + i * kSide, top + ThreadCol() + j * kSide);
        const float sigmoid = Sigmoid(scores[i][j]);
        const float silu = scores[i][j] * sigmoid;
        scores[i][j] = counts ? silu : 0;
        grads[i][j] = counts ? grads[i][j] * (sigmoid + silu * (1 - sigmoid)) : 0;
      }
    }
    if constexpr (SumsWeighted(kKind))
      AddWeighted(scores, view(pass.other[1]), top, slices, weighted);
    if constexpr (SumsGradient(kKind))
      AddWeighted(grads, view(pass.other[0]), top, slices, gradient);
  }
  if constexpr (SumsWeighted(kKind))
    StoreResult(weighted, pass.scale, view(pass.weighted), walk.top);
  if constexpr (SumsGradient(kKind))
    StoreResult(gradient, pass.scale, view(pass.gradient), walk.top);
}

}  // namespace

void LaunchPlain(CudaQueue& queue, const Pass& pass, const TileList& list) {
  const dim3 grid(list.capacity * pass.heads, CeilDiv(pass.dim, kResultCols));
  VisitKind(pass.kind, [&]<PassKind kKind>() {
    VisitType(pass.own[0].type, [&]<typename T>() {
      LaunchKernel(queue, "HstuAttention", PlainAttentionKernel<kKind, T>, grid, kBlock, pass,
                   list);
    });
  });
}

}  // namespace shoal::attention
