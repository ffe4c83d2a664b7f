// The family's kernel for sm_80 and later. A block owns a tile of samples by outputs over one part
// of the inputs. Each team of warps streams its chunks through its own stages with cp.async, so
// teams never wait for each other before the end.
#include "kernels/quantized/cuda/w4a16/epilogue.cuh"
#include "kernels/quantized/cuda/w4a16/loader.cuh"

namespace shoal::w4a16 {
namespace {

template <typename T>
__device__ __forceinline__ void Multiply(float* sums, const WeightOperand& weights, uint32_t first,
                                         uint32_t second) {
#define SHOAL_MMA(type)                                                                  \
  asm("mma.sync.aligned.m16n8k16.row.col.f32." type "." type                             \
      ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"             \
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])                       \
      : "r"(weights.registers[0]), "r"(weights.registers[1]), "r"(weights.registers[2]), \
        "r"(weights.registers[3]), "r"(first), "r"(second))
  if constexpr (std::is_same_v<T, Fp16>) {
    SHOAL_MMA("f16");
  } else {
    SHOAL_MMA("bf16");
  }
#undef SHOAL_MMA
}

// A warp's view of a stage.
template <int kIndex>
struct Stage {
  static constexpr int kSamples = kTilings[kIndex].samples;
  static constexpr int kWarps = kTilings[kIndex].warps;
  static constexpr int kStrips = kTilings[kIndex].strips;
  static constexpr int kWeights = kTilings[kIndex].activation_bytes();
  const std::byte* start;

  __device__ const std::byte* Codes(int strip) const {
    return start + kWeights + threadIdx.x / kWarp % kWarps * kStrips * kStripBytes +
           strip * kStripCodeBytes;
  }
  __device__ const std::byte* Pairs(int strip, int pair_bytes) const {
    return Codes(kStrips) + strip * pair_bytes;
  }
  // The operands of eight samples, for this step and the next.
  __device__ uint4 Activations(int half, int step, int sample) const {
    const int lane = threadIdx.x % kWarp;
    const std::byte* from = start + (half * kSamples + sample + lane % 8) * 128 +
                            ((2 * step + lane / 8) ^ lane % 8) * kPiece;
    uint4 a;
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(a.x), "=r"(a.y), "=r"(a.z), "=r"(a.w)
                 : "r"(SharedAddress(from)));
    return a;
  }
};

template <typename T, int kIndex, int kStrips, int kSums>
__device__ __forceinline__ void MultiplyWeights(Stage<kIndex> stage, const Grid& grid,
                                                float (&sums)[kStrips][kSums]) {
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    WeightOperand weights[kStrips][4];
#pragma unroll
    for (int i = 0; i < kStrips; ++i) {
      LoadOperands<T>(stage.Codes(i), stage.Pairs(i, grid.pair_bytes), grid.group_bits, half,
                      weights[i]);
    }
#pragma unroll
    for (int step = 0; step < 4; step += 2) {
#pragma unroll
      for (int sum = 0; sum < kSums; sum += 4) {
        const uint4 a = stage.Activations(half, step, 2 * sum);
#pragma unroll
        for (int i = 0; i < kStrips; ++i) {
          Multiply<T>(&sums[i][sum], weights[i][step], a.x, a.y);
          Multiply<T>(&sums[i][sum], weights[i][step + 1], a.z, a.w);
        }
      }
    }
  }
}

// Multiplies a chunk that is one group. With few samples there are fewer sums than weights, so it
// is quicker to multiply the codes, and then add scale · Σ (code − center)·a + base · Σ a.
template <typename T, int kIndex, int kStrips, int kSums>
__device__ __forceinline__ void MultiplyCodes(Stage<kIndex> stage, float (&sums)[kStrips][kSums]) {
  const int lane = threadIdx.x % kWarp;
  const uint32_t one = AsBits(Narrow<T>::Round(1, 1));
  const WeightOperand ones = {one, one, one, one};
  float products[kStrips][kSums] = {};
  float totals[kSums] = {};
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    uint4 words[kStrips];
#pragma unroll
    for (int i = 0; i < kStrips; ++i) {
      words[i] = reinterpret_cast<const uint4*>(stage.Codes(i))[half * kWarp + lane];
    }
#pragma unroll
    for (int step = 0; step < 4; step += 2) {
      WeightOperand codes[kStrips][2];
#pragma unroll
      for (int i = 0; i < kStrips; ++i) {
        codes[i][0] = BiasedCodes<T>(step == 0 ? words[i].x : words[i].z);
        codes[i][1] = BiasedCodes<T>(step == 0 ? words[i].y : words[i].w);
      }
#pragma unroll
      for (int sum = 0; sum < kSums; sum += 4) {
        const uint4 a = stage.Activations(half, step, 2 * sum);
        Multiply<T>(&totals[sum], ones, a.x, a.y);
        Multiply<T>(&totals[sum], ones, a.z, a.w);
#pragma unroll
        for (int i = 0; i < kStrips; ++i) {
          Multiply<T>(&products[i][sum], codes[i][0], a.x, a.y);
          Multiply<T>(&products[i][sum], codes[i][1], a.z, a.w);
        }
      }
    }
  }
  const float center = __low2float(BiasedCenter<T>());
#pragma unroll
  for (int i = 0; i < kStrips; ++i) {
    const uint2 pairs = reinterpret_cast<const uint2*>(stage.Pairs(i, kGroupPairBytes))[lane / 4];
#pragma unroll
    for (int j = 0; j < kSums; ++j) {
      const auto pair = AsTwo<T>(j % 4 < 2 ? pairs.x : pairs.y);
      const float scale = __low2float(pair);
      sums[i][j] += scale * products[i][j];
      sums[i][j] += (__high2float(pair) - center * scale) * totals[j];
    }
  }
}

template <int kIndex, typename T>
__global__ void __launch_bounds__(kTilings[kIndex].threads(), kTilings[kIndex].resident_blocks())
    MmaKernel(const __grid_constant__ Problem problem, const __grid_constant__ Grid grid) {
  constexpr Tiling kTiling = kTilings[kIndex];
  extern __shared__ __align__(128) std::byte shared[];
  const Place place = PlaceOfBlock<kTiling.samples, kTiling.outputs()>(grid);
  const int slice = threadIdx.x / (kTiling.warps * kWarp);
  std::byte* stages = shared + slice * kTiling.stages * kTiling.stage_bytes();
  const Loader<kIndex> loader(problem.gemm, grid, place);
  const auto load = [&](int chunk, int stage) {
    constexpr int kStageBytes = kTilings[kIndex].stage_bytes();
    if (chunk < place.end_chunk) loader.Start(chunk, SharedAddress(stages) + stage * kStageBytes);
    asm volatile("cp.async.commit_group;" ::: "memory");
  };
  const auto meet_team = [&] {
    constexpr int kWarps = kTilings[kIndex].warps;
    kWarps == 1 ? __syncwarp() : Barrier(1 + slice, kWarps * kWarp);
  };

  PrefetchWeights<kTiling.outputs()>(problem, grid, place, threadIdx.x);
  AwaitEarlierKernels();
  LetNextKernelStart();
  int chunk = place.first_chunk + slice;
#pragma unroll 1
  for (int stage = 0; stage < kTiling.stages; ++stage) load(chunk + stage * kTiling.slices, stage);
  const float4 bias = LoadBias<T>(problem.gemm, place.first_output + ColumnOfThread<kIndex>());

  float sums[kTiling.strips][kTiling.samples / 2] = {};
  for (int stage = 0; chunk < place.end_chunk; chunk += kTiling.slices) {
    asm volatile("cp.async.wait_group %0;" ::"n"(kTiling.stages - 1) : "memory");
    meet_team();
    const Stage<kIndex> view = {stages + stage * kTiling.stage_bytes()};
    if (kTiling.scales_sums() && problem.gemm.weights.group == kChunk) {
      MultiplyCodes<T>(view, sums);
    } else {
      MultiplyWeights<T>(view, grid, sums);
    }
    meet_team();
    load(chunk + kTiling.stages * kTiling.slices, stage);
    stage = stage + 1 == kTiling.stages ? 0 : stage + 1;
  }
  Finish<kIndex, T>(problem, place, sums, bias, reinterpret_cast<float*>(shared));
}

// A thread owns four neighbouring outputs of one sample.
template <typename T>
__global__ void __launch_bounds__(kBlock) JoinKernel(const __grid_constant__ Problem problem) {
  const int64_t stride = problem.partial_stride();
  const int64_t part_size = problem.gemm.c.rows * stride;
  const int64_t index = ThreadIndex() * 4;
  const int64_t sample = index / stride;
  AwaitEarlierKernels();
  LetNextKernelStart();
  if (index >= part_size) return;
  const float4 bias = LoadBias<T>(problem.gemm, index - sample * stride);
  float4 sum = {};
#pragma unroll 8
  for (int part = 0; part < problem.split; ++part) {
    sum += *reinterpret_cast<const float4*>(problem.partial_sums + part * part_size + index);
  }
  StoreResult<T>(problem.gemm, sample, index - sample * stride, sum, bias);
}

}  // namespace

void LaunchMma(CudaQueue& queue, int tiling, const Problem& problem) {
  VisitTiling<Engine::kMma>(tiling, problem.gemm.a.type, [&]<int kIndex, typename T>() {
    LaunchTiles(queue, kTilings[kIndex], problem, MmaKernel<kIndex, T>);
  });
}

void LaunchJoin(CudaQueue& queue, const Problem& problem) {
  const unsigned blocks = BlocksFor(problem.gemm.c.rows * problem.partial_stride() / 4);
  LaunchProblem(queue, {.gridDim = dim3(blocks), .blockDim = dim3(kBlock)}, 1,
                problem.gemm.a.type == DType::kFp16 ? JoinKernel<Fp16> : JoinKernel<Bf16>, problem);
}

}  // namespace shoal::w4a16
