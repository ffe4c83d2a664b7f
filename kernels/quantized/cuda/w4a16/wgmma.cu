// The family's kernel for sm_90a. A block owns a tile of samples by outputs over one part of the
// inputs. One thread has the copy engine fill the stages, chunk after chunk. Each team of
// warpgroups takes every slices-th chunk, and unpacks half of one while the tensor cores work on
// the half before. A stage is
//
//   activations [half of the chunk][sample][128 bytes, swizzled by the copy engine]
//   tiles [panel]
#include "kernels/dense/cuda/tensor_map.h"
#include "kernels/quantized/cuda/w4a16/epilogue.cuh"

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
#include "kernels/quantized/cuda/w4a16/hopper.cuh"
#endif

namespace shoal::w4a16 {
namespace {

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

constexpr int kTileRoom = kPanel * (kChunk / 2 + 16);

template <int kIndex>
struct Ring {
  static constexpr int kStages = kTilings[kIndex].slices * kTilings[kIndex].stages;
  PhaseBarrier full[kStages];
  PhaseBarrier empty[kStages];
};

template <int kIndex>
__device__ __forceinline__ void FillStages(const Problem& problem, const Grid& grid,
                                           const CUtensorMap& activations, const Place& place,
                                           Ring<kIndex>& ring, std::byte* stages) {
  constexpr Tiling kTiling = kTilings[kIndex];
  constexpr int kPanels = kTiling.outputs() / kPanel;
  int index = 0;
  int parity = 1;  // The wait for the phase before a barrier's first ends at once.
  for (int chunk = place.first_chunk; chunk < place.end_chunk; ++chunk) {
    std::byte* stage = stages + index * kTiling.stage_bytes();
    PhaseBarrier& full = ring.full[index];
    ring.empty[index].Wait(parity);
    full.ArriveAndExpect(kTiling.activation_bytes() + kPanels * grid.tile_bytes);
#pragma unroll
    for (int panel = 0; panel < kPanels; ++panel) {
      const std::byte* tiles =
          FirstTile(problem.gemm.weights, grid, place.first_output + panel * kPanel);
      CopyBulk(stage + kTiling.activation_bytes() + panel * kTileRoom,
               tiles + chunk * grid.tile_bytes, grid.tile_bytes, full);
    }
    for (int half = 0; half < 2; ++half) {
      CopyBox(stage + half * kTiling.activation_bytes() / 2, activations, place.first_sample,
              chunk * kChunk + half * kHalf, full);
    }
    if (++index == ring.kStages) {
      index = 0;
      parity ^= 1;
    }
  }
}

template <int kIndex, typename T, int kStrips, int kSums>
__device__ __forceinline__ void MultiplyStages(const Grid& grid, const Place& place,
                                               Ring<kIndex>& ring, const std::byte* stages,
                                               float (&sums)[kStrips][kSums]) {
  constexpr Tiling kTiling = kTilings[kIndex];
  // The shuffle tells the compiler that the whole warp takes one path.
  const int warp = __shfl_sync(kWholeWarp, threadIdx.x / kWarp, 0);
  const int strip = warp % kTiling.warps * kStrips;
  const int tile = kTiling.activation_bytes() + strip / 4 * kTileRoom;
  const int codes = tile + strip % 4 * kStripCodeBytes;
  const int pairs = tile + kTileCodeBytes + strip % 4 * grid.pair_bytes;
  int index = warp / kTiling.warps;
  int parity = 0;
  int previous = -1;
  for (int chunk = place.first_chunk + index; chunk < place.end_chunk; chunk += kTiling.slices) {
    const std::byte* stage = stages + index * kTiling.stage_bytes();
    ring.full[index].Wait(parity);
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      WeightOperand weights[kStrips][4];
#pragma unroll
      for (int i = 0; i < kStrips; ++i) {
        LoadOperands<T>(stage + codes + i * kStripCodeBytes, stage + pairs + i * grid.pair_bytes,
                        grid.group_bits, half, weights[i]);
      }
      const uint64_t activations = DescribeOperand(stage + half * kTiling.activation_bytes() / 2);
      BeginProducts();
#pragma unroll
      for (int step = 0; step < 4; ++step) {
#pragma unroll
        for (int i = 0; i < kStrips; ++i) {
          StartProduct<T>(sums[i], weights[i][step], activations + step * kStep * 2 / 16);
        }
      }
      EndProducts();
      AwaitProducts<1>();
      if (half == 0 && previous >= 0) ring.empty[previous].Arrive();
    }
    previous = index;
    index += kTiling.slices;
    if (index >= ring.kStages) {
      index -= ring.kStages;
      parity ^= 1;
    }
  }
  AwaitProducts<0>();
#pragma unroll
  for (int i = 0; i < kStrips; ++i) Pin(sums[i]);
}

#endif

template <int kIndex, typename T>
__global__ void __launch_bounds__(kTilings[kIndex].threads(), kTilings[kIndex].resident_blocks())
    WgmmaKernel(const __grid_constant__ Problem problem, const __grid_constant__ Grid grid,
                const __grid_constant__ CUtensorMap activations) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  constexpr Tiling kTiling = kTilings[kIndex];
  __shared__ Ring<kIndex> ring;
  extern __shared__ std::byte shared[];
  std::byte* stages = shared + (-SharedAddress(shared) & 1023);
  const Place place = PlaceOfBlock<kTiling.samples, kTiling.outputs()>(grid);
  if (threadIdx.x < ring.kStages) {
    ring.full[threadIdx.x].Initialize(1);
    ring.empty[threadIdx.x].Initialize(kTiling.warps * kWarp);
  }
  if (threadIdx.x == kTiling.multiplying_threads()) {
    asm volatile("prefetch.tensormap [%0];" ::"l"(&activations));
  }
  PrefetchWeights<kTiling.outputs()>(problem, grid, place, threadIdx.x);
  __syncthreads();
  AwaitEarlierKernels();
  LetNextKernelStart();

  if (threadIdx.x >= kTiling.multiplying_threads()) {
    if constexpr (kTiling.borrows_registers()) asm volatile("setmaxnreg.dec.sync.aligned.u32 40;");
    if (threadIdx.x == kTiling.multiplying_threads()) {
      FillStages(problem, grid, activations, place, ring, stages);
    }
  } else {
    if constexpr (kTiling.borrows_registers()) asm volatile("setmaxnreg.inc.sync.aligned.u32 232;");
    const float4 bias = LoadBias<T>(problem.gemm, place.first_output + ColumnOfThread<kIndex>());
    float sums[kTiling.strips][kTiling.samples / 2] = {};
    MultiplyStages<kIndex, T>(grid, place, ring, stages, sums);
    Finish<kIndex, T>(problem, place, sums, bias, reinterpret_cast<float*>(stages));
  }
#else
  __trap();
#endif
}

}  // namespace

void LaunchWgmma(CudaQueue& queue, int tiling, const Problem& problem) {
  CUtensorMap activations;
  static_assert(kHalf * sizeof(Bf16) == kBoxRowBytes);
  if (!DescribeBoxes(queue, problem.gemm.a, kTilings[tiling].samples, activations)) return;
  VisitTiling<Engine::kWgmma>(tiling, problem.gemm.a.type, [&]<int kIndex, typename T>() {
    LaunchTiles(queue, kTilings[kIndex], problem, WgmmaKernel<kIndex, T>, activations);
  });
}

}  // namespace shoal::w4a16
