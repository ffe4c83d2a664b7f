// Times HSTU attention, forward and with its backward, on sequences whose lengths are spread evenly
// up to the longest. Prints one JSON line for each workload.
#include <CLI/CLI.hpp>
#include <map>
#include <stdexcept>
#include <string>
#include <vector>

#include "absl/strings/str_format.h"
#include "kernels/attention/work.h"
#include "kernels/runtime/vector_copy.h"
#include "tests/benchmarks/programs/bench_inputs.h"
#include "tests/benchmarks/programs/replay_timer.h"

namespace shoal {
namespace {

struct Options {
  bool cpu = false;
  bool fp32 = false;
  bool check = false;
  std::vector<std::pair<int, int>> workloads = {{32, 4096}, {512, 256}};
  int heads = 4;
  int dim = 128;
  std::string kernels = "wgmma";
  int rounds = 21;
};

const std::map<std::string, AttentionKernels> kKernels = {{"plain", AttentionKernels::kPlain},
                                                          {"mma", AttentionKernels::kMma},
                                                          {"wgmma", AttentionKernels::kWgmma}};

std::vector<Bf16> Fetch(Stream& stream, const Matrix& matrix) {
  return Must(DownloadVector(stream, matrix.At<Bf16>(0), matrix.rows * matrix.stride));
}

// Runs the operation again with the plain kernels, and compares the two results. Rounding the
// weights and each result to bf16 stays well below 1% of the norm.
template <typename Op>
void CheckAgainstPlain(Stream& stream, Op op, const Matrix& result) {
  const std::vector<Bf16> fast = Fetch(stream, result);
  op.inputs.fastest = AttentionKernels::kPlain;
  stream.Launch(op);
  const std::vector<Bf16> plain = Fetch(stream, result);
  double error = 0;
  double size = 0;
  for (size_t i = 0; i < plain.size(); ++i) {
    const double expected = Load(&plain[i]);
    const double difference = Load(&fast[i]) - expected;
    error += difference * difference;
    size += expected * expected;
  }
  if (!(error < 1e-4 * size)) throw std::runtime_error("the result differs from the plain one");
}

void Measure(Device& device, const Options& options, int sequences, int longest) {
  const auto stream = Must(device.NewStream(Priority::kHigh));
  Arena arena(device);
  const std::vector<int32_t> offsets = RampOffsets(sequences, longest);
  const int64_t cols = int64_t{options.heads} * options.dim;
  BenchMatrices make = {arena, *stream, options.fp32 ? DType::kFp32 : DType::kBf16};
  const int64_t tokens = offsets.back();
  const Matrix uvqk = make.Random(tokens, 4 * cols);
  const Matrix grads = make.Zeros(tokens, 4 * cols);
  const AttentionInputs inputs = {.queries = uvqk.Columns(2 * cols, cols),
                                  .keys = uvqk.Columns(3 * cols, cols),
                                  .values = uvqk.Columns(cols, cols),
                                  .heads = options.heads,
                                  .scale = 1.0F / static_cast<float>(longest),
                                  .sequences = sequences,
                                  .offsets = Must(UploadVector(arena, *stream, offsets)),
                                  .host_offsets = offsets.data(),
                                  .fastest = kKernels.at(options.kernels)};
  const HstuAttentionForward forward = {.inputs = inputs, .output = make.Zeros(tokens, cols)};
  const HstuAttentionBackward backward = {.inputs = inputs,
                                          .grad_output = make.Random(tokens, cols),
                                          .grad_queries = grads.Columns(2 * cols, cols),
                                          .grad_keys = grads.Columns(3 * cols, cols),
                                          .grad_values = grads.Columns(cols, cols)};

  const double forward_us =
      MedianMicroseconds(device, *stream, options.rounds, [&] { stream->Launch(forward); });
  const double both_us = MedianMicroseconds(device, *stream, options.rounds, [&] {
    stream->Launch(forward);
    stream->Launch(backward);
  });
  if (options.check) {
    CheckAgainstPlain(*stream, forward, forward.output);
    CheckAgainstPlain(*stream, backward, grads);
  }
  absl::PrintF(R"({"device":"%s","sequences":%d,"longest":%d,"tokens":%d,"forward_gflop":%.1f,)"
               R"("forward_ms":%.4f,"both_ms":%.4f})"
               "\n",
               device.description(), sequences, longest, offsets.back(),
               WorkOf(forward).flops / 1e9, forward_us / 1e3, both_us / 1e3);
}

}  // namespace
}  // namespace shoal

int main(int argc, char** argv) try {
  shoal::Options options;
  CLI::App app("Times HSTU attention");
  app.add_flag("--cpu", options.cpu, "Run on the CPU instead of the first GPU");
  CLI::Option* fp32 = app.add_flag("--fp32", options.fp32, "Use fp32 instead of bf16");
  app.add_flag("--check", options.check, "Compare the results with the plain kernels'")
      ->excludes(fp32);
  app.add_option("--workloads", options.workloads, "Pairs of sequences and the longest length")
      ->check(CLI::PositiveNumber);
  app.add_option("--heads", options.heads)->check(CLI::PositiveNumber);
  app.add_option("--dim", options.dim, "The size of a head")->check(CLI::PositiveNumber);
  app.add_option("--kernels", options.kernels, "The fastest that a GPU may run")
      ->check(CLI::IsMember(shoal::kKernels));
  app.add_option("--rounds", options.rounds)->check(CLI::PositiveNumber);
  CLI11_PARSE(app, argc, argv);
  const auto device = options.cpu ? shoal::OpenCpuDevice(0) : shoal::Must(shoal::OpenCudaDevice(0));
  for (const auto& [sequences, longest] : options.workloads) {
    shoal::Measure(*device, options, sequences, longest);
  }
  return 0;
} catch (const std::exception& failure) {
  std::fprintf(stderr, "attention_bench: %s\n", failure.what());
  return 1;
}
