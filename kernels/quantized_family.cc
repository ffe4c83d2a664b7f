#include <omp.h>

#include "kernels/quantized_members.h"

#if SHOAL_HAS_CUDA
#include "kernels/cuda/queue.h"
#endif

namespace shoal {

GemmMachine MachineOf([[maybe_unused]] const CudaQueue* queue) {
#if SHOAL_HAS_CUDA
  if (queue != nullptr) return {queue->compute_capability(), queue->multiprocessors()};
#endif
  return {.multiprocessors = omp_get_max_threads()};
}

int QuantizedMemberCount() { return std::size(kMembers); }

std::string QuantizedMemberName(int member) {
  return kMembers[member].engine == Engine::kSimd ? "simd" : "unpacked";
}

std::string QuantizedMemberLayout(int member) {
  return kMembers[member].engine == Engine::kSimd
             ? "a thread takes 4 samples x 64 outputs, which are the lanes of its vectors\n"
             : "unpacks all weights, then calls the BLAS\n";
}

MemberMetrics QuantizedMemberMetrics(const GemmMachine& machine, const QuantizedGemm& gemm,
                                     int member) {
  const bool simd = kMembers[member].engine == Engine::kSimd;
  if (simd && machine.compute_capability != 0) return {.refusal = "it needs a CPU"};
  const auto weights = static_cast<double>(gemm.weights.outputs * gemm.weights.inputs);
  const auto samples = static_cast<double>(gemm.a.rows);
  return {.tile_efficiency = 1,
          .wave_efficiency = 1,
          .microseconds = weights * (simd ? samples / 20e3 : 1 / 1e3 + samples / 40e3)};
}

int CheapestQuantizedMember(const GemmMachine& machine, const QuantizedGemm& gemm) {
  int cheapest = 0;
  double least = QuantizedMemberMetrics(machine, gemm, 0).microseconds;
  for (int member = 1; member < QuantizedMemberCount(); ++member) {
    const MemberMetrics metrics = QuantizedMemberMetrics(machine, gemm, member);
    if (metrics.refusal != nullptr || metrics.microseconds >= least) continue;
    cheapest = member;
    least = metrics.microseconds;
  }
  return cheapest;
}

Member ChosenMember(const GemmMachine& machine, const QuantizedGemm& gemm) {
  if (gemm.member == QuantizedGemm::kCheapest) {
    return kMembers[CheapestQuantizedMember(machine, gemm)];
  }
  SHOAL_CHECK(QuantizedMemberMetrics(machine, gemm, gemm.member).refusal == nullptr);
  return kMembers[gemm.member];
}

}  // namespace shoal
