// The cost model of kernels/quantized/quantized_family.h. Times are in microseconds, and rates for
// each microsecond. A GPU's were fitted to gemm_bench on an H200; only their ratios matter.
#include <cmath>

#include "kernels/quantized/quantized_members.h"

namespace shoal {
namespace {

constexpr int64_t kMostGridRows = 65535;
constexpr int64_t kLongestRow = 1 << 24;  // So that the kernels can count its bytes in 32 bits.
constexpr int64_t kMostPartialSumBytes = 32 << 20;
constexpr int kReservedSharedBytes = 1024;  // The driver adds this to every block.

struct EngineCost {
  double start;  // The time until a wave's first chunk has arrived.
  // The next four are times for one chunk, on a multiprocessor with enough warps.
  double unpacking;          // For each strip.
  double multiplying;        // For each strip and sample.
  double reading;            // For each warp and sample.
  double one_warp;           // For each strip and sample, if a warp runs alone.
  double per_thousand_sums;  // The time of the epilogue.
};
constexpr EngineCost kMmaCost = {1.42, 0.026, 0.0008, 0.0009, 0.0059, 0.039};
constexpr EngineCost kWgmmaCost = {1.13, 0.047, 0.00017, 0.00011, 0.0042, 0.082};

constexpr double kBytesFromL2 = 81e3;       // The rate of one multiprocessor.
constexpr double kBytesFromMemory = 4.2e6;  // The rate of the whole GPU.
constexpr double kBytesThatStayInL2 = 25e6;
constexpr double kClusterJoin = 1.15;  // The time that a cluster's join adds to each wave.
constexpr double kJoinKernel = 1.49;
constexpr double kSumsJoined = 1.04e6;

double Real(int64_t count) { return static_cast<double>(count); }

double FromMemory(double bytes) {
  return bytes > kBytesThatStayInL2 ? bytes / kBytesFromMemory : 0;
}

// Work that overlaps takes a little longer than its longest part.
double Overlapped(double a, double b, double c) {
  return std::sqrt(std::sqrt(a * a * a * a + b * b * b * b + c * c * c * c));
}

const char* Refusal(const GemmMachine& machine, const QuantizedGemm& gemm, const Member& member) {
  const Tiling& tiling = kTilings[member.tiling];
  if (machine.compute_capability == 0) return "it needs a GPU";
  if (member.engine == Engine::kWgmma && !machine.hopper) return "it needs sm_90a";
  if (tiling.shared_bytes() + kReservedSharedBytes > machine.shared_bytes) {
    return "it needs more shared memory";
  }
  if (member.split > gemm.weights.chunks()) return "there are too few inputs to split";
  if (CeilDiv(gemm.a.rows, tiling.samples) > kMostGridRows) return "there are too many samples";
  if (std::max(gemm.a.stride, gemm.c.cols) > kLongestRow) return "a row is too long";
  if (member.JoinsLater(machine) &&
      member.split * gemm.c.rows * gemm.c.cols * 4 > kMostPartialSumBytes) {
    return "its partial sums would take too much memory";
  }
  return nullptr;
}

MemberMetrics OnTensorCores(const GemmMachine& machine, const QuantizedGemm& gemm,
                            const Member& member) {
  if (const char* refusal = Refusal(machine, gemm, member)) return {.refusal = refusal};
  const Tiling& tiling = kTilings[member.tiling];
  const QuantizedWeights& weights = gemm.weights;
  const int64_t samples = std::max<int64_t>(gemm.a.rows, 1);
  const int64_t chunks = CeilDiv(weights.chunks(), member.split);
  const bool cluster = member.split > 1 && !member.JoinsLater(machine);
  // A cluster lies within one group of multiprocessors, and clusters of 4 leave some over.
  const int usable =
      cluster && member.split == 4 ? machine.multiprocessors * 10 / 11 : machine.multiprocessors;

  MemberMetrics metrics = {.shared_bytes = tiling.shared_bytes()};
  metrics.resident_blocks =
      std::min(tiling.resident_blocks(),
               machine.shared_bytes / (metrics.shared_bytes + kReservedSharedBytes));
  metrics.blocks = CeilDiv(samples, tiling.samples) *
                   CeilDiv(std::max<int64_t>(weights.outputs, 1), tiling.outputs()) * member.split;
  metrics.waves = CeilDiv(metrics.blocks, int64_t{usable} * metrics.resident_blocks);
  metrics.tile_efficiency =
      Real(samples * weights.outputs) * Real(weights.inputs) /
      (Real(metrics.blocks * tiling.samples * tiling.outputs()) * Real(chunks * kChunk));
  metrics.wave_efficiency = Real(metrics.blocks) /
                            Real(metrics.waves * machine.multiprocessors * metrics.resident_blocks);

  const EngineCost& cost = member.engine == Engine::kMma ? kMmaCost : kWgmmaCost;
  const double waves = Real(metrics.waves);
  const double turns = Real(CeilDiv(metrics.blocks, usable));  // On the busiest multiprocessor.
  const double strip = cost.unpacking + cost.multiplying * tiling.samples;
  const double arithmetic =
      turns * Real(chunks * tiling.warps) * (tiling.strips * strip + cost.reading * tiling.samples);
  const double one_warp =
      waves * Real(CeilDiv(chunks, tiling.slices) * tiling.strips * tiling.samples) * cost.one_warp;
  const int64_t chunk_bytes = weights.tile_bytes() * tiling.outputs() / kPanel +
                              std::min<int64_t>(samples, tiling.samples) * kChunk * 2;
  const double loads = std::max(turns * Real(chunks * chunk_bytes) / kBytesFromL2,
                                FromMemory(Real(weights.tiled_bytes())));
  const double sums = turns * tiling.samples * tiling.outputs() * tiling.slices / 1000;
  metrics.microseconds =
      waves * cost.start + Overlapped(arithmetic, one_warp, loads) + sums * cost.per_thousand_sums;
  if (cluster) metrics.microseconds += waves * kClusterJoin;
  if (member.JoinsLater(machine)) {
    metrics.microseconds +=
        kJoinKernel + Real(member.split * samples * weights.outputs) / kSumsJoined;
  }
  return metrics;
}

double BlasOnGpu(const GemmMachine& machine, const QuantizedGemm& gemm) {
  const double weights = Real(gemm.weights.outputs * gemm.weights.inputs);
  const double products = (machine.hopper ? 2.95e6 : 1.4e6) * machine.multiprocessors;
  const double unpacking = gemm.weights.unpacked.data != nullptr ? 0 : 2 + weights / 1.1e6;
  const double loads = std::max(FromMemory(2 * weights), Real(gemm.a.cols) / 1000);
  const double stores = Real(gemm.c.rows * gemm.c.cols) / 2e6;
  return unpacking + 2.4 + Overlapped(weights * Real(gemm.a.rows) / products, loads, stores);
}

// These rates are those of one core with AVX2. Only `shoal tune` shows them.
MemberMetrics OnCpu(const GemmMachine& machine, const QuantizedGemm& gemm, Engine engine) {
  const QuantizedWeights& weights = gemm.weights;
  const double samples = Real(gemm.a.rows);
  const double real = Real(weights.outputs * weights.inputs);
  const double padded = Real(weights.panels() * kPanel * RoundUp(weights.inputs, 8));
  if (engine == Engine::kUnpacked) {
    const double alone = 2 + real / 1.5e3 + real * samples / 40e3;
    return {.tile_efficiency = 1,
            .wave_efficiency = 1,
            .microseconds = alone / machine.multiprocessors};
  }
  const int64_t bands = CeilDiv(std::max<int64_t>(gemm.a.rows, 1), kSimdBand);
  const int64_t tasks = std::max<int64_t>(weights.panels(), 1) * bands;
  const int64_t waves = CeilDiv(tasks, machine.multiprocessors);
  const double alone = padded * (Real(bands) / 35e3 + samples / 42e3);
  return {.resident_blocks = 1,
          .blocks = tasks,
          .waves = waves,
          .tile_efficiency = real / padded,
          .wave_efficiency = Real(tasks) / Real(waves * machine.multiprocessors),
          .microseconds = alone / machine.multiprocessors};
}

}  // namespace

MemberMetrics QuantizedMemberMetrics(const GemmMachine& machine, const QuantizedGemm& gemm,
                                     int member) {
  const Member found = MemberAt(member);
  if (found.engine == Engine::kMma || found.engine == Engine::kWgmma) {
    return OnTensorCores(machine, gemm, found);
  }
  if (machine.compute_capability == 0) return OnCpu(machine, gemm, found.engine);
  if (found.engine == Engine::kSimd) return {.refusal = "it needs the CPU"};
  return {.tile_efficiency = 1, .wave_efficiency = 1, .microseconds = BlasOnGpu(machine, gemm)};
}

}  // namespace shoal
