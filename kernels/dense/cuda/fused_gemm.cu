// A multiprocessor keeps one block, which takes square tiles of the product in turn. Three parts of
// it work at once, each on a later tile than the next:
//   one warp has the copy engine fill the stages;
//   two warpgroups each multiply half of the rows, and leave them in shared memory, in bf16;
//   kBlock threads run the element-wise operation, with that tile as its first input.
//
// The operation moves several times the product's bytes, so its other inputs are fetched without a
// pause, across the ends of tiles.
#include "kernels/dense/cuda/input_ring.cuh"
#include "kernels/dense/cuda/tile_product.cuh"
#include "kernels/dense/fused_gemm.h"

namespace shoal {
namespace {

constexpr int kStripWarps = kBlock / kWarp;
constexpr int kProductWarps = 8;
constexpr int kFusedThreads = (kStripWarps + kProductWarps + 1) * kWarp;
static_assert(kTileSide == kCastCols && kTileSide == kFusedTileRows && kHalfSide == kCastRows);

struct FusedProduct {
  CUtensorMap a;
  CUtensorMap b;
  const Bf16* bias;
  const float* a_scale;
  const float* b_scale;
  int steps;  // A step covers kBoxRowBytes along the sum.
  int strips;
  unsigned col_tiles;
  int top_step;  // These two lead from a block's tile to its next.
  int left_step;
  unsigned part_cols;      // Of the product. Its parts lie along the sum in a,
  bool b_parts_along_sum;  // and either so in b, or as they do in the product.
  bool relu;
};

template <typename Op>
struct FusedMemory {
  // The operation's other inputs take the room of a stage. With fewer than 4, the products stall.
  static constexpr int kStages = Op::kInputs > 2 ? 4 : 5;
  using Ring = InputRing<Op, (Op::kInputs > 4 ? 3 : kQuad)>;

  StageOperands stages[kStages];
  TileOfBf16 tile;
  typename Ring::Memory inputs;
  StripMemory<Op> strip;
  PhaseBarrier full[kStages];
  PhaseBarrier empty[kStages];
  PhaseBarrier half_made[2];
  PhaseBarrier half_taken[2];
};

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

// A block's tiles. They go last to first: the product before this kernel left its last rows in the
// L2 cache, and the one after it starts from the first.
class TileWalk {
 public:
  __device__ explicit TileWalk(const FusedProduct& product) : product_(product) {
    const unsigned tile = product.strips * product.col_tiles - 1 - blockIdx.x;
    top_ = tile / product.col_tiles * kTileSide;
    left_ = tile % product.col_tiles * kTileSide;
  }

  __device__ bool done() const { return top_ < 0; }
  __device__ void Next() {
    top_ -= product_.top_step;
    left_ -= product_.left_step;
    if (left_ >= 0) return;
    left_ += product_.col_tiles * kTileSide;
    top_ -= kTileSide;
  }
  __device__ int top() const { return top_; }
  __device__ int left() const { return left_; }

 private:
  const FusedProduct& product_;
  int top_;
  int left_;
};

template <int kStages>
struct StageWalk {
  __device__ void Next() {
    if (++index < kStages) return;
    index = 0;
    parity ^= 1;
  }
  int index = 0;
  int parity = 0;
};

// For one warp.
template <Operands kOperands, typename Memory>
__device__ __forceinline__ void FillStages(const FusedProduct& product, Memory& memory) {
  StageWalk<Memory::kStages> stage;
  for (TileWalk tile(product); !tile.done(); tile.Next()) {
    const int top = tile.top();
    const int part = tile.left() / product.part_cols;
    const int left = tile.left() - (product.b_parts_along_sum ? part * product.part_cols : 0);
#pragma unroll 1
    for (int step = 0; step < product.steps; ++step, stage.Next()) {
      const int first_of_a = (part * product.steps + step) * StepDepth(kOperands);
      const int first_of_b = product.b_parts_along_sum ? first_of_a : step * StepDepth(kOperands);
      StageOperands& to = memory.stages[stage.index];
      PhaseBarrier& full = memory.full[stage.index];
      memory.empty[stage.index].Wait(stage.parity ^ 1);
      if (!ElectLane()) continue;
      full.ArriveAndExpect(sizeof(to));
      CopyBox(to.a[0], product.a, top, first_of_a, full);
      if constexpr (kOperands == Operands::kBf16Backward) {
        for (int i = 0; i < 2; ++i) {
          CopyBox(to.b[i], product.b, first_of_b, left + i * kHalfSide, full);
        }
      } else {
        CopyBox(to.b[0], product.b, left, first_of_b, full);
      }
    }
  }
}

// A tile's biases in the registers of a warp. A lane holds two pairs of columns.
class TileBias {
 public:
  __device__ TileBias(const Bf16* bias, int left, int cols) {
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const int col = left + i * kHalfSide + threadIdx.x % kWarp * 2;
      if (bias != nullptr && col < cols) pairs_[i] = *reinterpret_cast<const uint32_t*>(bias + col);
    }
  }
  // For the whole warp. The biases of sums i and i + 1.
  __device__ __forceinline__ Floats<2> PairOf(int i) const {
    const uint32_t pair = __shfl_sync(kWholeWarp, pairs_[i / 32], ColumnOfSum(i % 32) / 2);
    return {__uint_as_float(pair << 16), __uint_as_float(pair & 0xffff0000)};
  }

 private:
  uint32_t pairs_[2] = {};
};

// For two warpgroups, whose warps count from 0.
template <Operands kOperands, typename Op, typename Memory>
__device__ __forceinline__ void MultiplyTiles(const FusedProduct& product, const Op& op,
                                              Memory& memory, int warp) {
  const float scale = InFp8(kOperands) ? *product.a_scale * *product.b_scale : 1;
  StageWalk<Memory::kStages> stage;
  const auto release = [&](int index) {
    if (ElectLane()) memory.empty[index].Arrive();
  };
  int parity = 0;
  float sums[64] = {};
  for (TileWalk tile(product); !tile.done(); tile.Next(), parity ^= 1) {
    const TileBias bias(product.bias, tile.left(), op.shape().cols);
    memory.full[stage.index].Wait(stage.parity);
    MultiplyStage<kOperands, /*kAdds=*/false>(sums, memory.stages[stage.index], warp);
#pragma unroll 1
    for (int step = 1; step < product.steps; ++step) {
      const int earlier = stage.index;
      stage.Next();
      memory.full[stage.index].Wait(stage.parity);
      MultiplyStage<kOperands>(sums, memory.stages[stage.index], warp);
      AwaitProducts<1>();
      release(earlier);
    }
    AwaitProducts<0>();
    Pin(sums);
    release(stage.index);
    stage.Next();

    if (InFp8(kOperands) || product.bias != nullptr) {
#pragma unroll
      for (int i = 0; i < 64; i += 4) {
        const Floats<2> pair = bias.PairOf(i);
        for (int k = 0; k < 4; ++k) sums[i + k] = pair[k % 2] + scale * sums[i + k];
      }
    }
    if (FollowsRelu<Op> && product.relu) {
#pragma unroll
      for (float& sum : sums) sum = sum < 0 ? 0 : sum;  // Keeps a NaN.
    }
    memory.half_taken[warp / 4].Wait(parity ^ 1);
    StoreRounded(sums, warp, memory.tile);
    memory.half_made[warp / 4].Arrive();
  }
}

// Returns the strip's row of sums, and clears the rows that no strip has.
template <typename Op>
__device__ __forceinline__ float* StartStripSums(const Op& op, int strip, int strips, int left) {
  if constexpr (SumsStrips<Op>) {
    const Matrix& all = op.strip_sums;
    if (threadIdx.x < kTileSide && left + threadIdx.x < op.shape().cols) {
      for (int spare = strips + strip; spare < all.rows; spare += strips) {
        *all.At<float>(spare, left + threadIdx.x) = 0;
      }
    }
    return all.At<float>(strip);
  } else {
    return nullptr;
  }
}

// For the first kBlock threads.
template <Operands kOperands, typename Op, typename Memory>
__device__ __forceinline__ void RunOperation(const FusedProduct& product, const CastToFp8<Op>& next,
                                             Memory& memory) {
  const Op& op = next.op;
  const int own_row = threadIdx.x / kCastGroups * kQuad;
  const int own_col = threadIdx.x % kCastGroups * kColumnGroup;
  const int rows = op.shape().rows;
  const int cols = op.shape().cols;
  TileWalk tile(product);
  typename Memory::Ring ring(op, memory.inputs);
#pragma unroll
  for (int r = 0; r < ring.kDepth; ++r) {
    const int row = tile.top() + own_row + r;
    ring.Fetch(row, tile.left() + own_col, row < rows && tile.left() + own_col < cols);
  }

  for (int parity = 0; !tile.done(); parity ^= 1) {
    const int top = tile.top();
    const int left = tile.left();
    tile.Next();
    const auto run_quad = [&](int row, int /*row_end*/, int col, const auto& use) {
      const int half = (row - top) / kHalfSide;
      const int next_row = half == 0 ? row + kHalfSide : tile.top() + own_row;
      const int next_col = half == 0 ? col : tile.left() + own_col;
      // How many rows exist from the first of this quad on, and of the next.
      const int here = col < cols ? rows - row : 0;
      const int there = next_row >= 0 && next_col < cols ? rows - next_row : 0;
      memory.half_made[half].Wait(parity);
      const Bf16* products = &memory.tile[row - top][own_col];
#pragma unroll
      for (int r = 0; r < kQuad; ++r) {
        const auto group = LoadPacked<kColumnGroup>(products + r * (kTileSide + kColumnGroup));
        if (r + 1 == kQuad) memory.half_taken[half].Arrive();
        ColumnGroup in[Op::kInputs] = {group.Widen()};
        ring.Take(in + 1);
        const int ahead = r + ring.kDepth;
        if (ahead < kQuad) {
          ring.Fetch(row + ahead, col, ahead < here);
        } else {
          ring.Fetch(next_row + ahead - kQuad, next_col, ahead - kQuad < there);
        }
        if (r >= here) continue;
        if constexpr (MayKeepProduct<Op>) {
          if (op.keeps_product) StorePacked(op.input(0).template At<Bf16>(row + r, col), group);
        }
        use(r, op.template Result<Bf16>(in, uint32_t(row + r), uint32_t(col)));
      }
    };
    constexpr auto kFormat =
        kOperands == Operands::kFp8Forward ? Fp8Format::kE4m3 : Fp8Format::kE5m2;
    RunStrip<InFp8(kOperands), kFormat>(next, top, kTileSide, left,
                                        StartStripSums(op, top / kTileSide, product.strips, left),
                                        memory.strip, run_quad);
    if constexpr (InFp8(kOperands) || SumsStrips<Op>) SyncStripThreads();  // Frees memory.strip.
  }
}

#endif

template <Operands kOperands, typename Op>
__global__ void __launch_bounds__(kFusedThreads, 1)
    FusedGemmKernel(const __grid_constant__ FusedProduct product,
                    const __grid_constant__ CastToFp8<Op> next) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  extern __shared__ __align__(1024) std::byte fused_memory[];
  auto& memory = *reinterpret_cast<FusedMemory<Op>*>(fused_memory);
  if (threadIdx.x < memory.kStages) {
    memory.full[threadIdx.x].Initialize(1);
    memory.empty[threadIdx.x].Initialize(kProductWarps);
  }
  if (threadIdx.x < 2) {
    memory.half_made[threadIdx.x].Initialize(kProductWarps / 2 * kWarp);
    memory.half_taken[threadIdx.x].Initialize(kBlock);
  }
  __syncthreads();
  TakeTurn();
  if (const int warp = WarpOfBlock(); warp < kStripWarps) {
    RunOperation<kOperands>(product, next, memory);
  } else if (warp < kStripWarps + kProductWarps) {
    MultiplyTiles<kOperands>(product, next.op, memory, warp - kStripWarps);
  } else {
    FillStages<kOperands>(product, memory);
  }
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
  return queue.is_hopper() ? queue.multiprocessors() : 0;
}

template <typename Next>
void FusedGemm<Next>::RunOnCuda(CudaQueue& queue) const {
  SHOAL_CHECK(HopperMultiprocessors(queue) > 0 && SuitsHopper());
  const auto cast = AsCast(next);
  const auto strips = static_cast<int>(CeilDiv(gemm.c.rows, kTileSide));
  const auto col_tiles = static_cast<int>(CeilDiv(gemm.c.cols, kTileSide));
  // No more blocks than the number of rounds needs.
  const int tiles = strips * col_tiles;
  const auto blocks = static_cast<int>(CeilDiv(tiles, CeilDiv(tiles, queue.multiprocessors())));
  FusedProduct product = {
      .bias = static_cast<const Bf16*>(gemm.bias),
      .a_scale = gemm.fp8 ? gemm.fp8->a_scale : nullptr,
      .b_scale = gemm.fp8 ? gemm.fp8->b_scale : nullptr,
      .steps = static_cast<int>(Steps()),
      .strips = strips,
      .col_tiles = static_cast<unsigned>(col_tiles),
      .top_step = blocks / col_tiles * kTileSide,
      .left_step = blocks % col_tiles * kTileSide,
      .part_cols = static_cast<unsigned>(gemm.Part(0).c.cols),
      .b_parts_along_sum = gemm.transpose_b == (gemm.parts.b == GemmParts::kColumns),
      .relu = gemm.relu};
  if (!DescribeBoxes(queue, gemm.a, kTileSide, product.a) ||
      !DescribeBoxes(queue, gemm.b, gemm.transpose_b ? kTileSide : kHalfSide, product.b)) {
    return;
  }
  constexpr int kBytes = sizeof(FusedMemory<decltype(cast.op)>);
  static_assert(kBytes <= 227 * 1024);
  LaunchEarly(queue, "FusedGemm", ChooseKernel(next), {dim3(blocks), kFusedThreads, kBytes},
              product, cast);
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
