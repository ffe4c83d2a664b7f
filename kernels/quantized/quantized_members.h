// The list behind kernels/quantized/quantized_family.h, for the code that prices and runs its
// members.
#pragma once

#include <algorithm>
#include <iterator>

#include "kernels/quantized/quantized_family.h"

namespace shoal {

enum class Engine {
  kUnpacked,  // Unpacks the weights, and calls the device's BLAS.
  kSimd,      // The CPU's vector units.
  kMma,       // Each warp loads with cp.async and multiplies with mma.sync: sm_80 and later.
  kWgmma,     // One thread drives the copy engine, and warpgroups multiply: sm_90a.
};

inline constexpr int64_t kSimdBand = 48;  // The samples of one task of kSimd.
inline constexpr int kStrip = 16;  // The outputs of one tensor-core instruction, for each warp.

// How a GPU's block works. Its warps form `slices` teams, which take the chunks of inputs in turn,
// each through a ring of `stages` in shared memory. A team's warps share out the outputs.
struct Tiling {
  Engine engine;
  int samples;  // Samples of the block; each warp works on all of them.
  int strips;   // Strips of outputs for each warp.
  int warps;    // Warps in each team.
  int slices;
  int stages;

  constexpr int outputs() const { return kStrip * strips * warps; }
  constexpr int multiplying_threads() const { return 32 * warps * slices; }
  // Where a chunk is one group, it applies the scales to its sums instead of to the weights.
  constexpr bool scales_sums() const { return engine == Engine::kMma && samples <= 16; }
  // With this many sums, the warpgroups need the registers of a whole one that only loads.
  constexpr bool borrows_registers() const {
    return engine == Engine::kWgmma && samples * strips > 128;
  }
  constexpr int threads() const {
    return multiplying_threads() + (engine == Engine::kMma ? 0 : borrows_registers() ? 128 : 32);
  }

  constexpr int activation_bytes() const { return samples * kChunk * 2; }
  // A stage has room for the scales of the smallest group.
  constexpr int stage_bytes() const { return activation_bytes() + outputs() * (kChunk / 2 + 16); }
  // The sums take the stages' place at the end. Their rows are padded across the banks.
  constexpr int sum_stride() const { return outputs() + 4; }
  constexpr int shared_bytes() const {
    const int alignment = engine == Engine::kWgmma ? 1024 : 0;
    return slices * std::max(stages * stage_bytes(), samples * sum_stride() * 4) + alignment;
  }
  // Blocks on one Hopper multiprocessor. The compiler is held to the registers that this leaves a
  // thread.
  constexpr int resident_blocks() const { return shared_bytes() <= 112 * 1024 ? 2 : 1; }
};

inline constexpr Tiling kTilings[] = {
    // samples, strips, warps, slices, stages
    {Engine::kMma, 8, 1, 1, 8, 3},     {Engine::kMma, 8, 2, 2, 8, 3},
    {Engine::kMma, 16, 2, 1, 8, 2},    {Engine::kMma, 16, 4, 1, 8, 3},
    {Engine::kMma, 16, 4, 1, 12, 2},   {Engine::kMma, 32, 2, 2, 4, 2},
    {Engine::kMma, 64, 2, 4, 1, 3},    {Engine::kWgmma, 32, 1, 4, 2, 4},
    {Engine::kWgmma, 64, 1, 4, 2, 4},  {Engine::kWgmma, 64, 1, 8, 2, 4},
    {Engine::kWgmma, 128, 1, 8, 1, 5}, {Engine::kWgmma, 128, 2, 8, 1, 4},
};
inline constexpr int kTilingCount = std::size(kTilings);

// Blocks that share a tile of the result and cut its inputs between them.
inline constexpr int kSplits[] = {1, 2, 4, 8};
inline constexpr int kSplitCount = std::size(kSplits);

struct Member {
  Engine engine;
  int tiling = 0;  // An index into kTilings, for the engines that have one.
  int split = 1;

  // A second kernel joins the blocks' sums, unless they can meet in a cluster's shared memory.
  constexpr bool JoinsLater(const GemmMachine& machine) const {
    return split > (machine.hopper ? 4 : 1);
  }
};

inline constexpr int kMemberCount = 2 + kTilingCount * kSplitCount;
inline constexpr int kSimdMember = 1;

constexpr Member MemberAt(int index) {
  if (index < 2) return {index == kSimdMember ? Engine::kSimd : Engine::kUnpacked};
  const int tiling = (index - 2) / kSplitCount;
  return {kTilings[tiling].engine, tiling, kSplits[(index - 2) % kSplitCount]};
}

GemmMachine DescribeGpu(const CudaQueue& queue);

// The member that `gemm` names, or else the cheapest.
Member ChosenMember(const GemmMachine& machine, const QuantizedGemm& gemm);

}  // namespace shoal
