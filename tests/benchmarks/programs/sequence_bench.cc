// Times target attention, the softmax over candidates and the exact ranks. Prints one JSON line for
// each operation.
#include <CLI/CLI.hpp>
#include <numeric>
#include <string>
#include <vector>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "kernels/attention/work.h"
#include "kernels/retrieval/work.h"
#include "kernels/runtime/vector_copy.h"
#include "tests/benchmarks/programs/bench_inputs.h"
#include "tests/benchmarks/programs/replay_timer.h"

namespace shoal {
namespace {

struct Options {
  bool cpu = false;
  bool fp32 = false;
  bool unfused = false;
  std::vector<std::string> ops = {"target", "retrieval", "next_item", "ranks"};
  int batch = 8192;
  int dim = 64;
  int longest = 128;
  std::vector<int> widths = {64, 32};
  int negatives = 1024;
  int items = 100000;
  int rounds = 21;
};

class SequenceBench {
 public:
  SequenceBench(Device& device, const Options& options)
      : device_(device),
        options_(options),
        stream_(Must(device.NewStream(Priority::kHigh))),
        arena_(device),
        make_{arena_, *stream_, options.fp32 ? DType::kFp32 : DType::kBf16} {}

  void Target() {
    const std::vector<int32_t> offsets = RampOffsets(options_.batch, options_.longest);
    TargetAttentionBackward backward = {
        .inputs = {.histories = {Random(options_.batch), Random(offsets.back()), Upload(offsets)},
                   .may_fuse = !options_.unfused},
        .grads = {Random(options_.batch), Zeros(options_.batch), Zeros(offsets.back())}};
    std::vector<int> widths = options_.widths;
    widths.push_back(1);
    int64_t cols = PaddedWidth(int64_t{4} * options_.dim);
    for (const int width : widths) {
      const int64_t rows = PaddedWidth(width);
      backward.inputs.layers.push_back(
          {make_.Random(rows, cols, 0.1F), make_.Random(1, rows, 0.1F)});
      backward.grad_layers.push_back(
          {make_.Zeros(rows, cols, DType::kFp32), make_.Zeros(1, rows, DType::kFp32)});
      cols = rows;
    }
    const TargetAttentionForward forward = {backward.inputs, Zeros(options_.batch)};
    const std::string shape = Cat(offsets.back(), " tokens, ", absl::StrJoin(options_.widths, "-"));
    Measure("target, forward", shape, forward);
    Measure("target, forward and backward", shape, forward, backward);
  }

  // With `own_positives`, the queries are the tokens of 256 histories.
  void Softmax(const char* name, bool own_positives) {
    const int64_t queries =
        own_positives ? RampOffsets(256, options_.longest).back() : options_.batch;
    const int64_t candidates = own_positives ? options_.negatives : options_.batch;
    CandidateSoftmax op = {.queries = {Random(queries)},
                           .candidates = {Random(candidates)},
                           .temperature = 0.1F,
                           .candidate_keys = Numbers<uint64_t>(candidates),
                           .loss = arena_.New<float>(1),
                           .grad_queries = {Zeros(queries)},
                           .grad_candidates = {Zeros(candidates)}};
    if (own_positives) {
      op.positives = Random(queries);
      op.positive_keys = Numbers<uint64_t>(queries);
      op.grad_positives = {Zeros(queries)};
    } else {
      op.positive_candidates = Numbers<int32_t>(queries);
    }
    Measure(name, Cat(queries, " x ", candidates), op);
  }

  void Ranks() {
    Measure("ranks", Cat(options_.batch, " x ", options_.items),
            CountItemsAhead{.queries = {Random(options_.batch)},
                            .true_vectors = Random(options_.batch),
                            .true_items = Numbers<int64_t>(options_.batch),
                            .items = {Random(options_.items)},
                            .ahead = Numbers<int64_t>(options_.batch)});
  }

 private:
  Matrix Random(int64_t rows) { return make_.Random(rows, options_.dim); }
  Matrix Zeros(int64_t rows) const { return make_.Zeros(rows, options_.dim); }
  template <typename T>
  T* Upload(const std::vector<T>& values) {
    return Must(UploadVector(arena_, *stream_, values));
  }
  template <typename T>
  T* Numbers(int64_t count) {
    std::vector<T> numbers(count);
    std::iota(numbers.begin(), numbers.end(), T{0});
    return Upload(numbers);
  }

  template <typename... Ops>
  void Measure(const char* name, const std::string& shape, const Ops&... ops) {
    Must(arena_.status());
    const double us = MedianMicroseconds(device_, *stream_, options_.rounds,
                                         [&] { (stream_->Launch(ops), ...); });
    absl::PrintF(R"({"device":"%s","op":"%s","shape":"%s, dim %d","ms":%.4f,"tflops":%.3f})"
                 "\n",
                 device_.description(), name, shape, options_.dim, us / 1e3,
                 (WorkOf(ops).flops + ...) / us / 1e6);
  }

  Device& device_;
  const Options& options_;
  std::unique_ptr<Stream> stream_;
  Arena arena_;
  BenchMatrices make_;
};

}  // namespace
}  // namespace shoal

int main(int argc, char** argv) try {
  shoal::Options options;
  CLI::App app("Times target attention, the softmax over candidates and the exact ranks");
  app.add_flag("--cpu", options.cpu, "Run on the CPU instead of the first GPU");
  app.add_flag("--fp32", options.fp32, "Use fp32 instead of bf16");
  app.add_flag("--unfused", options.unfused, "Run target attention as products over chunks");
  app.add_option("--ops", options.ops)->check(CLI::IsMember(shoal::Options().ops));
  app.add_option("--batch", options.batch)->check(CLI::PositiveNumber);
  app.add_option("--dim", options.dim)->check(CLI::PositiveNumber);
  app.add_option("--longest", options.longest, "The longest history")->check(CLI::PositiveNumber);
  app.add_option("--widths", options.widths, "Target attention's")->check(CLI::PositiveNumber);
  app.add_option("--negatives", options.negatives)->check(CLI::PositiveNumber);
  app.add_option("--items", options.items, "How many are ranked")->check(CLI::PositiveNumber);
  app.add_option("--rounds", options.rounds)->check(CLI::PositiveNumber);
  CLI11_PARSE(app, argc, argv);
  const auto device = options.cpu ? shoal::OpenCpuDevice(0) : shoal::Must(shoal::OpenCudaDevice(0));
  for (const std::string& op : options.ops) {
    shoal::SequenceBench bench(*device, options);
    if (op == "target") bench.Target();
    if (op == "retrieval" || op == "next_item") bench.Softmax(op.c_str(), op == "next_item");
    if (op == "ranks") bench.Ranks();
  }
  return 0;
} catch (const std::exception& failure) {
  std::fprintf(stderr, "sequence_bench: %s\n", failure.what());
  return 1;
}
