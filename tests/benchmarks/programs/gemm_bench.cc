// Times the 4-bit product beside the device's BLAS in bf16, after checking each kernel's result.
#include <CLI/CLI.hpp>
#include <algorithm>
#include <random>
#include <vector>

#include "absl/strings/str_format.h"
#include "kernels/dense/gemm.h"
#include "kernels/dense/tensor_ops.h"
#include "kernels/quantized/quantized_family.h"
#include "kernels/runtime/arena.h"
#include "tests/benchmarks/programs/replay_timer.h"
#include "tests/kernels/quantized/quantized_reference.h"
#include "tests/support/status_matchers.h"

namespace shoal {
namespace {

struct Options {
  bool cpu = false;
  std::vector<std::pair<int64_t, int64_t>> shapes = {{1024, 1024}, {3456, 1024}, {8192, 8192}};
  std::vector<int64_t> batches = {1, 16, 64, 256, 2048};
  int group = 128;
  bool json = false;
};

// One layer's weights in both forms. Those too large for the L2 cache in bf16 come in copies that
// take turns, so that the 4-bit ones never stay there either.
class Layer {
 public:
  Layer(Device& device, int64_t inputs, int64_t outputs, int group)
      : device_(device), stream_(Must(device.NewStream(Priority::kHigh))), arena_(device) {
    QuantizedWeights weights = {outputs, inputs, group};
    const bool rotated = 2 * inputs * outputs > device.l2_cache_bytes();
    const int64_t copies =
        rotated ? CeilDiv(4 * device.l2_cache_bytes(), weights.tiled_bytes()) : 1;
    const Matrix exact = Random(DType::kFp32, outputs, inputs);
    for (int64_t i = 0; i < copies; ++i) {
      weights.packed = arena_.New<std::byte>(weights.packed_bytes());
      weights.tiles = arena_.New<std::byte>(weights.tiled_bytes());
      wide_.push_back(arena_.NewMatrix(DType::kBf16, outputs, inputs).Columns(0, inputs));
      Must(arena_.status());
      stream_->Launch(QuantizeWeights{exact, weights});
      stream_->Launch(UnpackWeights{weights, wide_.back()});
      weights_.push_back(weights);
    }
    packed_ = Download<uint8_t>(weights.packed, weights.packed_bytes());
  }

  GemmMachine machine() const { return MachineOf(stream_->cuda_queue()); }

  QuantizedGemm NewProduct(int64_t samples) {
    const QuantizedWeights& weights = weights_[0];
    const QuantizedGemm gemm = {.a = Random(DType::kBf16, samples, weights.inputs),
                                .weights = weights,
                                .c = Random(DType::kBf16, samples, weights.outputs)};
    const auto a = Download<uint16_t>(gemm.a.data, samples * gemm.a.stride);
    std::mt19937_64 random(1);
    probes_.assign(64, {});
    for (auto& [place, sum] : probes_) {
      const auto row = static_cast<int64_t>(random() % samples);
      const auto output = static_cast<int64_t>(random() % weights.outputs);
      place = row * gemm.c.stride + output;
      for (int64_t k = 0; k < weights.inputs; ++k) {
        sum += Real16(DType::kBf16, a[row * gemm.a.stride + k]) *
               PackedWeight(&packed_[output * weights.row_bytes()], weights.group, k);
      }
    }
    return gemm;
  }

  double TimeMember(QuantizedGemm gemm, int member) {
    gemm.member = member;
    return Time(QuantizedMemberName(member), gemm.c, [&](size_t copy) {
      gemm.weights = weights_[copy];
      stream_->Launch(gemm);
    });
  }
  double TimeBlas(const QuantizedGemm& gemm) {
    return Time("bf16", gemm.c, [&](size_t copy) {
      stream_->Launch(Gemm{.a = gemm.a, .b = wide_[copy], .transpose_b = true, .c = gemm.c});
    });
  }

 private:
  Matrix Random(DType type, int64_t rows, int64_t cols) {
    const Matrix exact = arena_.NewMatrix(DType::kFp32, rows, cols).Columns(0, cols);
    const Matrix values = arena_.NewMatrix(type, rows, cols).Columns(0, cols);
    Must(arena_.status());
    stream_->Launch(FillRandom{.values = exact, .key = ++key_, .range = 1});
    stream_->Launch(Convert{exact, values});
    return values;
  }
  template <typename T>
  std::vector<T> Download(const void* data, int64_t count) {
    std::vector<T> values(count);
    stream_->Copy(values.data(), static_cast<const T*>(data), count);
    Must(stream_->Synchronize());
    return values;
  }

  void Check(const std::string& name, const Matrix& c) {
    double error = 0;
    double size = 0;
    for (const auto& [place, sum] : probes_) {
      const double got = Real16(c.type, Download<uint16_t>(c.At<Bf16>(0, place), 1)[0]);
      error += (got - sum) * (got - sum);
      size += sum * sum;
    }
    if (!(error <= 1e-4 * size)) throw std::runtime_error(Cat(name, " is wrong"));
  }

  // The median over rounds of launches that follow each other in one graph, in microseconds.
  double Time(const std::string& name, const Matrix& c, absl::FunctionRef<void(size_t)> launch) {
    stream_->ZeroBytes(c.data, c.rows * c.stride * SizeOf(c.type));
    const double alone = MedianMicroseconds(device_, *stream_, 1, [&] { launch(0); });
    Check(name, c);
    const auto copies = std::ssize(weights_);
    const int64_t launches = RoundUp(std::clamp<int64_t>(std::lround(2000 / alone), 1, 64), copies);
    const double round = MedianMicroseconds(device_, *stream_, alone > 1000 ? 1 : 7, [&] {
      for (int64_t i = 0; i < launches; ++i) launch(i % copies);
    });
    return round / static_cast<double>(launches);
  }

  Device& device_;
  std::unique_ptr<Stream> stream_;
  Arena arena_;
  uint64_t key_ = 0;
  std::vector<QuantizedWeights> weights_;
  std::vector<Matrix> wide_;
  std::vector<uint8_t> packed_;
  std::vector<std::pair<int64_t, double>> probes_;  // Places in the result, and their true sums.
};

// Returns the time of the cost model's pick over that of the best member.
double Measure(Layer& layer, int64_t samples, bool json) {
  const QuantizedGemm gemm = layer.NewProduct(samples);
  const double blas = layer.TimeBlas(gemm);
  const int pick = CheapestQuantizedMember(layer.machine(), gemm);
  std::vector<double> times(QuantizedMemberCount(), INFINITY);
  times[pick] = layer.TimeMember(gemm, pick);  // Beside its peer, before the card has heated up.
  std::string members;
  for (int member = 0; member < QuantizedMemberCount(); ++member) {
    const MemberMetrics metrics = QuantizedMemberMetrics(layer.machine(), gemm, member);
    if (metrics.refusal != nullptr) continue;
    if (member != pick) times[member] = layer.TimeMember(gemm, member);
    absl::StrAppendFormat(&members, R"(%s"%s":{"us":%.2f,"modelled_us":%.2f})",
                          members.empty() ? "" : ",", QuantizedMemberName(member), times[member],
                          metrics.microseconds);
  }
  const auto best = static_cast<int>(std::ranges::min_element(times) - times.begin());
  if (json) {
    absl::PrintF(R"({"k":%d,"n":%d,"m":%d,"bf16_us":%.2f,"pick":"%s","best":"%s","members":{%s}})"
                 "\n",
                 gemm.a.cols, gemm.c.cols, samples, blas, QuantizedMemberName(pick),
                 QuantizedMemberName(best), members);
  } else {
    absl::PrintF("%6d%6d%6d%9.1f%9.1f%9.1f  %s\n", gemm.a.cols, gemm.c.cols, samples, blas,
                 times[pick], times[best], QuantizedMemberName(best));
  }
  std::fflush(stdout);
  return times[pick] / times[best];
}

void Run(const Options& options) {
  const auto device = options.cpu ? OpenCpuDevice(0) : Must(OpenCudaDevice(0));
  if (!options.json) {
    absl::PrintF("%s, microseconds\n%6s%6s%6s%9s%9s%9s\n", device->description(), "K", "N", "M",
                 "bf16", "untuned", "best");
  }
  double ratios = 0;
  for (const auto& [inputs, outputs] : options.shapes) {
    Layer layer(*device, inputs, outputs, options.group);
    for (const int64_t samples : options.batches) ratios += Measure(layer, samples, options.json);
  }
  if (options.json) return;
  const auto cases = static_cast<double>(options.shapes.size() * options.batches.size());
  absl::PrintF("untuned is on average %.1f%% slower than the best\n", 100 * (ratios / cases - 1));
}

}  // namespace
}  // namespace shoal

int main(int argc, char** argv) try {
  shoal::Options options;
  CLI::App app("Times the 4-bit product beside bf16");
  app.add_flag("--cpu", options.cpu, "Run on the CPU instead of the first GPU");
  app.add_option("--shapes", options.shapes, "Pairs of K and N")->check(CLI::PositiveNumber);
  app.add_option("--batches", options.batches, "Values of M")->check(CLI::PositiveNumber);
  app.add_option("--group", options.group)->check(CLI::IsMember({128, 64, 32}));
  app.add_flag("--json", options.json, "One line for each case, with every member's time");
  CLI11_PARSE(app, argc, argv);
  shoal::Run(options);
  return 0;
} catch (const std::exception& failure) {
  std::fprintf(stderr, "gemm_bench: %s\n", failure.what());
  return 1;
}
