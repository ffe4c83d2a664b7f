#include <omp.h>

#include "absl/strings/str_format.h"
#include "kernels/quantized/quantized_members.h"

namespace shoal {

GemmMachine MachineOf(const CudaQueue* queue) {
  if constexpr (kCudaBuilt) {
    if (queue != nullptr) return DescribeGpu(*queue);
  }
  return {.multiprocessors = omp_get_max_threads()};
}

int QuantizedMemberCount() { return kMemberCount; }

std::string QuantizedMemberName(int member) {
  const auto [engine, index, split] = MemberAt(member);
  if (engine == Engine::kUnpacked) return "unpacked";
  if (engine == Engine::kSimd) return "simd";
  const Tiling& tiling = kTilings[index];
  return absl::StrFormat("%s_%dx%d_warp%d_slices%d_stages%d_split%d",
                         engine == Engine::kMma ? "mma" : "wgmma", tiling.samples, tiling.outputs(),
                         tiling.strips * kStrip, tiling.slices, tiling.stages, split);
}

std::string QuantizedMemberLayout(int member) {
  const auto [engine, index, split] = MemberAt(member);
  if (engine == Engine::kUnpacked) {
    return "weights: unpacked whole, unless a GPU keeps such a copy\n"
           "product: cuBLASLt on a GPU, oneDNN on the CPU\n";
  }
  if (engine == Engine::kSimd) {
    return absl::StrFormat(
        "task:    %d samples x %d outputs, over all inputs\n"
        "lane:    one output, and a word of 8 codes at a time\n",
        kSimdBand, kPanel);
  }
  const Tiling& tiling = kTilings[index];
  const bool mma = engine == Engine::kMma;
  return absl::StrFormat(
      "block:   %d samples x %d outputs, over 1/%d of the inputs; %d threads\n"
      "teams:   %d of %d warps, which take chunks of %d inputs in turn\n"
      "warp:    %d samples x %d outputs, by %s m%dn%dk16; %d sums in each thread\n"
      "stages:  %d for each team, filled by %s; %d bytes of activations and %d of weights in each\n"
      "lane:    4r + c holds outputs r and r + 8 at inputs 2c, 2c + 1, 2c + 8 and 2c + 9\n",
      tiling.samples, tiling.outputs(), split, tiling.threads(), tiling.slices, tiling.warps,
      kChunk, tiling.samples, tiling.strips * kStrip, mma ? "mma.sync" : "wgmma", mma ? 16 : 64,
      mma ? 8 : tiling.samples, tiling.strips * tiling.samples / 2, tiling.stages,
      mma ? "cp.async" : "the copy engine", tiling.activation_bytes(),
      tiling.stage_bytes() - tiling.activation_bytes());
}

int CheapestQuantizedMember(const GemmMachine& machine, const QuantizedGemm& gemm) {
  // The CPU keeps to one member, so that a prediction does not depend on the size of its batch.
  if (machine.compute_capability == 0) return kSimdMember;
  int cheapest = 0;  // Member 0 runs everywhere.
  double least = QuantizedMemberMetrics(machine, gemm, 0).microseconds;
  for (int member = 1; member < kMemberCount; ++member) {
    const MemberMetrics metrics = QuantizedMemberMetrics(machine, gemm, member);
    if (metrics.refusal != nullptr || metrics.microseconds >= least) continue;
    cheapest = member;
    least = metrics.microseconds;
  }
  return cheapest;
}

Member ChosenMember(const GemmMachine& machine, const QuantizedGemm& gemm) {
  if (gemm.member == QuantizedGemm::kCheapest) {
    return MemberAt(CheapestQuantizedMember(machine, gemm));
  }
  SHOAL_CHECK(QuantizedMemberMetrics(machine, gemm, gemm.member).refusal == nullptr);
  return MemberAt(gemm.member);
}

}  // namespace shoal
