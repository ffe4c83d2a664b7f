// A multiprocessor keeps one block to the end, since a kernel of lower priority gets no room
// while any block still waits. A cluster of two blocks takes pairs of neighbouring tiles in turn,
// and each fetches half of the operand that they share, for both. The steps of all its tiles pass
// through the stages as one sequence. One block sums all of a tile, in order.
#include <algorithm>

#include "kernels/dense/cuda/tile_product.cuh"
#include "kernels/dense/gemm_group.h"

namespace shoal {
namespace {

constexpr int kGroupStages = 6;
constexpr int kMultiplyingWarps = 8;

struct GroupMember {
  CUtensorMap a;
  CUtensorMap b;
  Matrix c;
  const float* a_scale;
  const float* b_scale;
  PairGrid grid;
  int end_pair;  // Counts those of the members before it.
};

struct GroupList {
  static constexpr int kMost = 48;
  GroupMember members[kMost];
  int pairs;
  int steps;
};

struct GroupMemory {
  StageOperands stages[kGroupStages];
  PhaseBarrier full[kGroupStages];
  PhaseBarrier empty[kGroupStages];  // Every multiplying warp of both blocks arrives.
};

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

struct GroupTile {
  int member;
  int top;
  int left;
};

// Pairs run along the short side first, so the tiles that read the same columns of the wide operand
// do so at the same time.
__device__ __forceinline__ GroupTile FindTile(const GroupList& list, int pair) {
  int member = 0;
  while (pair >= list.members[member].end_pair) ++member;
  const PairGrid& grid = list.members[member].grid;
  const int index = list.members[member].end_pair - 1 - pair;
  const int row = grid.rows < grid.cols ? index % grid.rows : index / grid.cols;
  const int col = grid.rows < grid.cols ? index / grid.rows : index % grid.cols;
  const int own = blockIdx.x % kTilePair;
  if (grid.side_by_side) return {member, row * kTileSide, (col * kTilePair + own) * kTileSide};
  return {member, (row * kTilePair + own) * kTileSide, col * kTileSide};
}

// This block fetches one half of the operand that the pair shares.
template <Operands kOperands>
__device__ __forceinline__ void FetchOperand(std::byte (&halves)[2][kOperandBytes / 2],
                                             const CUtensorMap& matrix, int first, int step,
                                             bool shared, PhaseBarrier& full) {
  const int depth = step * StepDepth(kOperands);
  const auto row = [&](int half) { return InFp8(kOperands) ? first + half * kHalfSide : depth; };
  const auto col = [&](int half) { return InFp8(kOperands) ? depth : first + half * kHalfSide; };
  const int own = blockIdx.x % kTilePair;
  if (shared) return CopyBoxToBlocks(halves[own], matrix, row(own), col(own), full, 0b11);
  for (int half = 0; half < 2; ++half) CopyBox(halves[half], matrix, row(half), col(half), full);
}

// For one warp.
template <Operands kOperands>
__device__ __forceinline__ void FillStages(const GroupList& list, GroupMemory& memory) {
  const auto await_room = [&](unsigned fill) {
    memory.empty[fill % kGroupStages].Wait(fill / kGroupStages % 2 ^ 1);
  };
  unsigned filled = 0;
  for (int pair = blockIdx.x / kTilePair; pair < list.pairs; pair += gridDim.x / kTilePair) {
    const GroupTile tile = FindTile(list, pair);
    const GroupMember& member = list.members[tile.member];
    const bool shares_a = member.grid.side_by_side;
#pragma unroll 1
    for (int step = 0; step < list.steps; ++step, ++filled) {
      StageOperands& stage = memory.stages[filled % kGroupStages];
      PhaseBarrier& full = memory.full[filled % kGroupStages];
      await_room(filled);
      if (ElectLane()) {
        full.ArriveAndExpect(sizeof(stage));
        FetchOperand<kOperands>(stage.a, member.a, tile.top, step, shares_a, full);
        FetchOperand<kOperands>(stage.b, member.b, tile.left, step, !shares_a, full);
      }
    }
  }
  // An arrival at a block that has ended is a fault, and SyncCluster could overtake the last ones.
  for (int stage = 0; stage < kGroupStages; ++stage) await_room(filled + stage);
}

template <Operands kOperands>
__device__ __forceinline__ void StoreSums(const float (&sums)[64], const GroupList& list,
                                          int pair) {
  const GroupTile tile = FindTile(list, pair);
  const GroupMember& member = list.members[tile.member];
  const float scale = InFp8(kOperands) ? *member.a_scale * *member.b_scale : 1;
  const int cols = static_cast<int>(member.c.cols) - tile.left - ColumnOfSum(0);
#pragma unroll
  for (int first = 0; first < 4; first += 2) {
    const int row = tile.top + RowOfSum(first);
    if (row >= member.c.rows) break;
    float* to = member.c.At<float>(row, tile.left + ColumnOfSum(0));
#pragma unroll
    for (int i = first; i < 64; i += 4) {
      const int col = i / 4 * 8;
      if (col < cols) *reinterpret_cast<float2*>(to + col) = {scale * sums[i], scale * sums[i + 1]};
    }
  }
}

// For two warpgroups.
template <Operands kOperands>
__device__ __forceinline__ void MultiplyTiles(const GroupList& list, GroupMemory& memory,
                                              int warp) {
  const auto release = [&](unsigned taken) {
    const int lane = threadIdx.x % kWarp;
    if (lane < kTilePair) memory.empty[taken % kGroupStages].ArriveIn(lane);
    __syncwarp();
  };
  unsigned taken = 0;
  [[maybe_unused]] float part[64] = {};
  for (int pair = blockIdx.x / kTilePair; pair < list.pairs; pair += gridDim.x / kTilePair) {
    float sums[64] = {};
#pragma unroll 1
    for (int step = 0; step < list.steps; ++step, ++taken) {
      const StageOperands& stage = memory.stages[taken % kGroupStages];
      memory.full[taken % kGroupStages].Wait(taken / kGroupStages % 2);
      if constexpr (InFp8(kOperands)) {  // The tensor cores' own sums are narrower than fp32.
        MultiplyStage<kOperands, /*kAdds=*/false>(part, stage, warp);
        AwaitProducts<0>();
        Pin(part);
        release(taken);
#pragma unroll
        for (int i = 0; i < 64; ++i) sums[i] += part[i];
      } else {
        MultiplyStage<kOperands>(sums, stage, warp);
        AwaitProducts<1>();
        if (step > 0) release(taken - 1);
      }
    }
    if constexpr (!InFp8(kOperands)) {
      AwaitProducts<0>();
      Pin(sums);
      release(taken - 1);
    }
    StoreSums<kOperands>(sums, list, pair);
  }
}

#endif

template <Operands kOperands>
__global__ void __maxnreg__(InFp8(kOperands) ? 160 : 96)
    GemmGroupKernel(const __grid_constant__ GroupList list) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  extern __shared__ __align__(1024) std::byte group_memory[];
  auto& memory = *reinterpret_cast<GroupMemory*>(group_memory);
  if (threadIdx.x < kGroupStages) {
    memory.full[threadIdx.x].Initialize(1);
    memory.empty[threadIdx.x].Initialize(kTilePair * kMultiplyingWarps);
  }
  SyncCluster();
  if (const int warp = WarpOfBlock(); warp < kMultiplyingWarps) {
    MultiplyTiles<kOperands>(list, memory, warp);
  } else {
    FillStages<kOperands>(list, memory);
  }
#else
  __trap();
#endif
}

void LaunchGroup(CudaQueue& queue, std::span<const Gemm> gemms) {
  const Operands operands = gemms[0].fp8 ? Operands::kFp8Backward : Operands::kBf16Weights;
  GroupList list = {.steps =
                        static_cast<int>(CeilDiv(gemms[0].CheckedDepth(), StepDepth(operands)))};
  GroupMember* member = list.members;
  for (const Gemm& gemm : gemms) {
    const PairGrid grid = PairGrid::Of(gemm.c);
    *member = {.c = gemm.c,
               .a_scale = gemm.fp8 ? gemm.fp8->a_scale : nullptr,
               .b_scale = gemm.fp8 ? gemm.fp8->b_scale : nullptr,
               .grid = grid,
               .end_pair = list.pairs += grid.count()};
    if (!DescribeBoxes(queue, gemm.a, kHalfSide, member->a) ||
        !DescribeBoxes(queue, gemm.b, kHalfSide, member->b)) {
      return;
    }
    ++member;
  }
  auto* kernel = InFp8(operands) ? GemmGroupKernel<Operands::kFp8Backward>
                                 : GemmGroupKernel<Operands::kBf16Weights>;
  const auto set = [&](cudaFuncAttribute key, int value) {
    queue.Check(cudaFuncSetAttribute(kernel, key, value), "GemmGroup");
  };
  set(cudaFuncAttributeMaxDynamicSharedMemorySize, sizeof(GroupMemory));
  // Every block of another kernel needs a little too.
  set(cudaFuncAttributePreferredSharedMemoryCarveout, cudaSharedmemCarveoutMaxShared);
  cudaLaunchAttribute cluster = {.id = cudaLaunchAttributeClusterDimension,
                                 .val = {.clusterDim = {kTilePair, 1, 1}}};
  // No more clusters than the number of rounds needs.
  const int64_t rounds = CeilDiv(list.pairs, queue.multiprocessors() / kTilePair);
  const cudaLaunchConfig_t config = {.gridDim = dim3(kTilePair * CeilDiv(list.pairs, rounds)),
                                     .blockDim = (kMultiplyingWarps + 1) * kWarp,
                                     .dynamicSmemBytes = sizeof(GroupMemory),
                                     .stream = queue.stream(),
                                     .attrs = &cluster,
                                     .numAttrs = 1};
  queue.Check(cudaLaunchKernelEx(&config, kernel, list), "GemmGroup");
}

}  // namespace

void GemmGroup::RunOnCuda(CudaQueue& queue) const {
  SHOAL_CHECK(HopperMultiprocessors(queue) > 0 && FitsHopper());
  const int64_t count = std::ssize(gemms);
  const int64_t share = CeilDiv(count, CeilDiv(count, GroupList::kMost));
  for (int64_t first = 0; first < count; first += share) {
    LaunchGroup(queue, gemms.subspan(first, std::min(share, count - first)));
  }
}

}  // namespace shoal
