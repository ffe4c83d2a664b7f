// A block owns a square tile of the product. One thread has the copy engine fill the stages, and
// each of two warpgroups multiplies half of the rows. The tile then replaces the stages, in bf16,
// as the first input of the element-wise operation.
//
// That operation moves several times the product's bytes. So two blocks share a multiprocessor, of
// which one multiplies while the other moves, and the other inputs are fetched into the L2 cache
// during the last steps of the product.
#include "kernels/dense/cuda/layer_strip.cuh"
#include "kernels/dense/cuda/tile_product.cuh"
#include "kernels/dense/fused_gemm.h"
#include "kernels/quantized/cuda/w4a16/launch.h"

namespace shoal {
namespace {

constexpr int kStages = 3;
static_assert(kTileSide == kCastCols && kTileSide == kFusedTileRows);

struct FusedProduct {
  CUtensorMap a;
  CUtensorMap b;
  const Bf16* bias;
  const float* a_scale;
  const float* b_scale;
  int steps;  // A step covers kBoxRowBytes along the sum.
  unsigned col_tiles;
  unsigned part_cols;      // Of the product. Its parts lie along the sum in a,
  bool b_parts_along_sum;  // and either so in b, or as they do in the product.
  bool relu;
};

template <typename Op>
struct FusedMemory {
  union {
    StageOperands stages[kStages];
    struct {
      Bf16 tile[kTileSide][kTileSide + kColumnGroup];  // Padded against bank conflicts.
      StripMemory<Op> strip;
    } after;
  };
  float bias[kTileSide];
  PhaseBarrier full[kStages];
};

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

template <Operands kOperands, typename Memory>
__device__ __forceinline__ void FillStage(const FusedProduct& product, int step, int stage, int top,
                                          int left, Memory& memory) {
  const int part = left / product.part_cols;
  const int first_of_a = (part * product.steps + step) * StepDepth(kOperands);
  const int first_of_b = product.b_parts_along_sum ? first_of_a : step * StepDepth(kOperands);
  if (product.b_parts_along_sum) left -= part * product.part_cols;
  PhaseBarrier& full = memory.full[stage];
  StageOperands& to = memory.stages[stage];
  full.ArriveAndExpect(sizeof(to));
  CopyBox(to.a[0], product.a, top, first_of_a, full);
  if constexpr (kOperands == Operands::kBf16Backward) {
    for (int i = 0; i < 2; ++i) CopyBox(to.b[i], product.b, first_of_b, left + i * kHalfSide, full);
  } else {
    CopyBox(to.b[0], product.b, left, first_of_b, full);
  }
}

// A thread fetches half a row of each input's tile.
template <typename Op>
__device__ __forceinline__ void PrefetchInputs(const Op& op, int top, int left) {
  const int row = top + threadIdx.x / 2;
  const int col = left + threadIdx.x % 2 * kHalfSide;
  if (row >= op.shape().rows || col >= op.shape().cols) return;
#pragma unroll
  for (int i = 1; i < Op::kInputs; ++i) {
    if (op.input(i).data == nullptr) continue;
    asm volatile("prefetch.global.L2 [%0];" ::"l"(op.input(i).template At<Bf16>(row, col)));
  }
}

template <typename Op>
__device__ __forceinline__ void StoreTile(const float (&sums)[64], float scale, bool relu,
                                          FusedMemory<Op>& memory) {
#pragma unroll
  for (int i = 0; i < 64; i += 2) {
    const int col = ColumnOfSum(i);
    Floats<2> pair = LoadFloats<2>(memory.bias + col);
    for (int k = 0; k < 2; ++k) {
      pair[k] += scale * sums[i + k];
      if (FollowsRelu<Op> && relu && pair[k] < 0) pair[k] = 0;  // Keeps a NaN.
    }
    StoreFloats(&memory.after.tile[RowOfSum(i)][col], pair);
  }
}

#endif

// Tiles go last to first: the product before this kernel left its last rows in the L2 cache, and
// the one after it starts from the first.
template <Operands kOperands, typename Op>
__global__ void __launch_bounds__(kBlock, 2)
    FusedGemmKernel(const __grid_constant__ FusedProduct product,
                    const __grid_constant__ CastToFp8<Op> next) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  extern __shared__ __align__(1024) std::byte fused_memory[];
  auto& memory = *reinterpret_cast<FusedMemory<Op>*>(fused_memory);
  const Matrix& shape = next.op.shape();
  const unsigned block = gridDim.x - 1 - blockIdx.x;
  const int strip = block / product.col_tiles;
  const int top = strip * kTileSide;
  const int left = block % product.col_tiles * kTileSide;

  const int warp = WarpOfBlock();
  const bool fills = warp == 0;
  if (fills && ElectLane()) {
    for (int stage = 0; stage < min(kStages, product.steps); ++stage) {
      memory.full[stage].Initialize(1);
      FillStage<kOperands>(product, stage, stage, top, left, memory);
    }
  }
  const bool has_bias =
      product.bias != nullptr && threadIdx.x < kTileSide && left + threadIdx.x < shape.cols;
  const float bias = has_bias ? Load(product.bias + left + threadIdx.x) : 0;
  const float scale = InFp8(kOperands) ? *product.a_scale * *product.b_scale : 1;
  if (threadIdx.x < kTileSide) memory.bias[threadIdx.x] = bias;
  __syncthreads();

  float sums[64] = {};
  constexpr int kPrefetchSteps = 4;  // Any earlier, and the L2 cache loses some of it again.
  const int prefetch_step = max(0, product.steps - kPrefetchSteps);
  for (int step = 0; step < product.steps; ++step) {
    const int stage = step % kStages;
    memory.full[stage].Wait(step / kStages % 2);
    MultiplyStage<kOperands>(sums, memory.stages[stage], warp);
    if (step == prefetch_step) PrefetchInputs(next.op, top, left);
    AwaitProducts<0>();
    Pin(sums);
    __syncthreads();
    if (fills && step + kStages < product.steps && ElectLane()) {
      FillStage<kOperands>(product, step + kStages, stage, top, left, memory);
    }
  }
  StoreTile(sums, scale, product.relu, memory);
  __syncthreads();

  float* strip_sums = nullptr;
  if constexpr (SumsStrips<Op>) {
    const Matrix& all = next.op.strip_sums;
    strip_sums = all.At<float>(strip);
    const int strips = gridDim.x / product.col_tiles;
    if (threadIdx.x < kTileSide && left + threadIdx.x < shape.cols) {
      for (int spare = strips + strip; spare < all.rows; spare += strips) {
        *all.At<float>(spare, left + threadIdx.x) = 0;
      }
    }
  }
  constexpr auto kFormat = kOperands == Operands::kFp8Forward ? Fp8Format::kE4m3 : Fp8Format::kE5m2;
  RunStrip<InFp8(kOperands), kFormat>(
      next, top, kTileSide, left, strip_sums, memory.after.strip, [&](int row, int col) {
        const auto group = LoadPacked<kColumnGroup>(&memory.after.tile[row - top][col - left]);
        if constexpr (MayKeepProduct<Op>) {
          if (next.op.keeps_product)
            StorePacked(next.op.input(0).template At<Bf16>(row, col), group);
        }
        return group;
      });
#else
  __trap();
#endif
}

template <typename Next>
auto* ChooseKernel(const Next& next) {
  using Op = decltype(AsCast(next).op);
  if constexpr (std::is_same_v<Next, Op>) {
    return &FusedGemmKernel < SumsStrips<Op> ? Operands::kBf16Backward : Operands::kBf16Forward,
           Op > ;
  } else if constexpr (std::is_same_v<Op, ReadMatrix>) {
    return next.to.format == Fp8Format::kE4m3 ? &FusedGemmKernel<Operands::kFp8Forward, Op>
                                              : &FusedGemmKernel<Operands::kFp8Backward, Op>;
  } else {
    return &FusedGemmKernel < SumsStrips<Op> ? Operands::kFp8Backward : Operands::kFp8Forward,
           Op > ;
  }
}

}  // namespace

int HopperMultiprocessors(const CudaQueue& queue) {
  return queue.compute_capability() == 90 && w4a16::WgmmaIsBuilt() ? queue.multiprocessors() : 0;
}

template <typename Next>
void FusedGemm<Next>::RunOnCuda(CudaQueue& queue) const {
  SHOAL_CHECK(HopperMultiprocessors(queue) > 0 && SuitsHopper());
  const auto cast = AsCast(next);
  FusedProduct product = {
      .bias = static_cast<const Bf16*>(gemm.bias),
      .a_scale = gemm.fp8 ? gemm.fp8->a_scale : nullptr,
      .b_scale = gemm.fp8 ? gemm.fp8->b_scale : nullptr,
      .steps = static_cast<int>(Steps()),
      .col_tiles = static_cast<unsigned>(CeilDiv(gemm.c.cols, kTileSide)),
      .part_cols = static_cast<unsigned>(gemm.Part(0).c.cols),
      .b_parts_along_sum = gemm.transpose_b == (gemm.parts.b == GemmParts::kColumns),
      .relu = gemm.relu};
  if (!DescribeBoxes(queue, gemm.a, kTileSide, product.a) ||
      !DescribeBoxes(queue, gemm.b, gemm.transpose_b ? kTileSide : kHalfSide, product.b)) {
    return;
  }
  const auto kernel = ChooseKernel(next);
  constexpr int kBytes = sizeof(FusedMemory<decltype(cast.op)>);
  queue.Check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, kBytes),
              "FusedGemm");
  const unsigned blocks = CeilDiv(gemm.c.rows, kTileSide) * product.col_tiles;
  kernel<<<blocks, kBlock, kBytes, queue.stream()>>>(product, cast);
  queue.Check(cudaGetLastError(), "FusedGemm");
}

#define SHOAL_FUSE(Next) template void FusedGemm<Next>::RunOnCuda(CudaQueue& queue) const

SHOAL_FUSE(ActivateForward);
SHOAL_FUSE(ActivateBackward);
SHOAL_FUSE(CombineForward);
SHOAL_FUSE(CrossForward);
SHOAL_FUSE(CrossBackward);
SHOAL_FUSE(ReluBackward);
SHOAL_FUSE(CastToFp8<ReadMatrix>);
SHOAL_FUSE(CastToFp8<ActivateForward>);
SHOAL_FUSE(CastToFp8<ActivateBackward>);
SHOAL_FUSE(CastToFp8<CrossForward>);
SHOAL_FUSE(CastToFp8<CrossBackward>);
SHOAL_FUSE(CastToFp8<ReluBackward>);

}  // namespace shoal
