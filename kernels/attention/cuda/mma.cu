// Attention on the tensor cores of sm_80 and later. A thread block owns a tile, and each of its
// four warps 16 rows. cp.async fetches the next block of the walk while the warps multiply this
// one.
#include "kernels/attention/cuda/fragments.cuh"

namespace shoal::attention {
namespace {

constexpr int kThreads = kWarpsPerBlockOfRows * kWarp;
constexpr int kPartRows = 32;  // Of a block, whose scores are in registers at once.

template <PassKind kKind, int kDim>
struct MmaMemory {
  SharedBlock<kDim> own[OwnMatrices(kKind)];
  SharedBlock<kDim> other[2][2];  // By the parity of the step.
};

// Rows past the end of the sequence become zeros, and are not read.
template <int kDim>
__device__ __forceinline__ void StartCopy(const Matrix& matrix, const Tile& tile, int top, int head,
                                          SharedBlock<kDim>& block) {
  constexpr int kLanesPerRow = kDim / kColumnGroup;
  constexpr int kRowsAtOnce = kThreads / kLanesPerRow;
  const int row = threadIdx.x / kLanesPerRow;
  const int col = threadIdx.x % kLanesPerRow * kColumnGroup;
  const uint32_t to = SharedOffset(block.bytes) + block.Place(row, col);
  const Bf16* first = matrix.At<Bf16>(tile.first, head * kDim + col);
#pragma unroll
  for (int down = 0; down < kBlockRows; down += kRowsAtOnce) {
    const bool inside = top + row + down < tile.length;
    const Bf16* from = first + (inside ? top + row + down : 0) * matrix.stride;
    asm volatile(
        "cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(to + block.Unswizzled(down, 0)),
        "l"(from), "r"(inside ? 16 : 0)
        : "memory");
  }
}

// dots += own · otherᵀ, for the part of `other` at row `part`.
template <int kDim>
__device__ __forceinline__ void AddDots(const SharedBlock<kDim>& own,
                                        const SharedBlock<kDim>& other, int part,
                                        float (&dots)[kPartRows / 2]) {
#pragma unroll
  for (int k = 0; k < kDim; k += kDepth) {
    uint32_t left[4];
    own.LoadSquare(own.PlaceDown(), WarpTop(), k, left);
#pragma unroll
    for (int row = 0; row < kPartRows; row += kDepth) {
      uint32_t right[4];
      other.LoadSquare(other.PlaceAcross(), part + row, k, right);
      AddSquare(left, right, dots + row / 2);
    }
  }
}

// sums += weights · other, for the same part.
template <int kDim>
__device__ __forceinline__ void AddWeighted(const uint32_t (&weights)[kPartRows / 4],
                                            const SharedBlock<kDim>& other, int part,
                                            float (&sums)[kDim / 2]) {
#pragma unroll
  for (int k = 0; k < kPartRows; k += kDepth) {
#pragma unroll
    for (int col = 0; col < kDim; col += kDepth) {
      uint32_t right[4];
      other.template LoadSquare</*kTransposed=*/true>(other.PlaceDown(), part + k, col, right);
      AddSquare(weights + k / 4, right, sums + col / 2);
    }
  }
}

template <PassKind kKind, int kDim>
__global__ void __launch_bounds__(kThreads, 2)
    MmaAttentionKernel(const __grid_constant__ Pass pass, TileList list) {
  extern __shared__ __align__(1024) std::byte mma_memory[];
  auto& memory = *reinterpret_cast<MmaMemory<kKind, kDim>*>(mma_memory);
  if (blockIdx.x / pass.heads >= list.counts->tiles) return;
  const Tile tile = list.tiles[blockIdx.x / pass.heads];
  const int head = blockIdx.x % pass.heads;
  const Walk<kKind, kBlockRows, kBlockRows> walk(tile);
  const auto fetch = [&](int step) {
    for (int i = 0; i < 2; ++i) {
      StartCopy(pass.other[i], tile, walk.BlockTop(step), head, memory.other[step % 2][i]);
    }
  };
  for (int i = 0; i < OwnMatrices(kKind); ++i) {
    StartCopy(pass.own[i], tile, walk.top, head, memory.own[i]);
  }
  fetch(0);

  [[maybe_unused]] float weighted[kDim / 2] = {};
  [[maybe_unused]] float gradient[kDim / 2] = {};
  for (int step = 0; step < walk.steps; ++step) {
    asm volatile("cp.async.wait_all;" ::: "memory");
    __syncthreads();
    if (step + 1 < walk.steps) fetch(step + 1);
    const SharedBlock<kDim>* other = memory.other[step % 2];
    const int top = walk.BlockTop(step);
#pragma unroll 1
    for (int part = 0; part < kBlockRows; part += kPartRows) {
      float scores[kPartRows / 2] = {};
      float grads[kPartRows / 2] = {};
      AddDots(memory.own[0], other[0], part, scores);
      if constexpr (SumsGradient(kKind)) AddDots(memory.own[1], other[1], part, grads);
      uint32_t weights[kPartRows / 4];
      uint32_t chained[kPartRows / 4];
#pragma unroll
      for (int i = 0; i < kPartRows / 2; i += 2) {
        const Silu first(scores[i]);
        const Silu second(scores[i + 1]);
        weights[i / 2] = RoundPair(first.value(), second.value());
        chained[i / 2] = RoundPair(Silu::Chain(grads[i], first.slope()),
                                   Silu::Chain(grads[i + 1], second.slope()));
      }
      if (walk.NeedsMask(walk.top, top)) {
        MaskOf(walk, walk.top, top + part).Apply(weights);
        MaskOf(walk, walk.top, top + part).Apply(chained);
      }
      if constexpr (SumsWeighted(kKind)) AddWeighted(weights, other[1], part, weighted);
      if constexpr (SumsGradient(kKind)) AddWeighted(chained, other[0], part, gradient);
    }
  }
  if constexpr (SumsWeighted(kKind)) {
    StoreSums(weighted, pass.scale, tile, walk.top, head, pass.weighted);
  }
  if constexpr (SumsGradient(kKind)) {
    StoreSums(gradient, pass.scale * Silu::kChainScale, tile, walk.top, head, pass.gradient);
  }
}

}  // namespace

void LaunchMma(CudaQueue& queue, const Pass& pass, const TileList& list) {
  VisitKindAndDim(pass, [&]<PassKind kKind, int kDim>() {
    const auto kernel = MmaAttentionKernel<kKind, kDim>;
    constexpr int kBytes = sizeof(MmaMemory<kKind, kDim>);
    static_assert(kBytes <= 99 * 1024, "sm_86, sm_89 and sm_120 give a block no more");
    queue.Check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, kBytes),
                "HstuAttention");
    kernel<<<list.capacity * pass.heads, kThreads, kBytes, queue.stream()>>>(pass, list);
    queue.Check(cudaGetLastError(), "HstuAttention");
  });
}

}  // namespace shoal::attention
