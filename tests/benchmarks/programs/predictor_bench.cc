// The latency of Predictor::Predict on one thread of the CPU, or on the first GPU:
//   predictor_bench EXPORT FILE [--gpu | --gpu-graphs] [--visit]
// The requests are the first rows of FILE: comma-separated, with a header, and a row on each line.
// With --visit, each call has 500 of them.
// With --history for FILE, they are 1 and 500 candidates in the column `item`, which share 1,000
// ids in the column `history`.
#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstdio>
#include <deque>
#include <fstream>

#include "engine/saved/saved_model.h"
#include "engine/serving/predictor.h"
#include "io/formats/cells/cell_splitter.h"

namespace shoal {
namespace {

using Clock = std::chrono::steady_clock;
using Rows = std::deque<std::vector<std::string>>;
constexpr size_t kMostRows = 20000;
constexpr size_t kMostCpuCalls = 256;

Rows ReadRows(const char* path) {
  Rows rows;
  CellSplitter splitter;
  std::ifstream file(path);
  for (std::string line; rows.size() <= kMostRows && std::getline(file, line);) {
    if (line.ends_with('\r')) line.pop_back();
    SHOAL_CHECK(splitter.Split(line, {}).ok());
    rows.emplace_back(splitter.cells().begin(), splitter.cells().end());
  }
  return rows;
}

double MicrosecondsSince(Clock::time_point start) {
  return std::chrono::duration<double, std::micro>(Clock::now() - start).count();
}

absl::Status Run(const char* folder, const char* path, const Predictor::Options& options,
                 const std::vector<size_t>& counts) {
  const Rows rows = ReadRows(path);
  if (rows.size() <= counts.back()) {
    return BadInput(path, " needs a header and ", counts.back(), " rows or more");
  }
  std::vector<Predictor::Request> requests(rows.size() - 1);
  for (size_t row = 1; row < rows.size(); ++row) {
    for (size_t i = 0; i < rows[0].size(); ++i)
      requests[row - 1].push_back({rows[0][i], rows[row].at(i)});
  }
  const Clock::time_point opening = Clock::now();
  SHOAL_ASSIGN_OR_RETURN(const auto predictor, Predictor::Open(folder, options));
  std::printf("open and verify: %.1f ms\n", MicrosecondsSince(opening) / 1000);

  // Alone and among others, a request must get the same answer. This also brings the rows in.
  // Another batch size can round a bf16 activation the other way.
  SHOAL_ASSIGN_OR_RETURN(const SavedModel saved, OpenSavedModel(folder));
  const double tolerance = saved.store->manifest().dense_type == "fp32" ? 1e-5 : 2e-3;
  SHOAL_ASSIGN_OR_RETURN(const std::vector<double> expected, predictor->Predict({}, requests));
  std::printf("candidates  calls  median us     p99 us\n");
  for (const size_t count : counts) {
    std::vector<double> times;
    for (size_t first = 0; first + count <= requests.size(); first += count) {
      if (!options.gpu && times.size() == kMostCpuCalls) break;
      const Clock::time_point start = Clock::now();
      SHOAL_ASSIGN_OR_RETURN(const auto got, predictor->Predict({}, {&requests[first], count}));
      times.push_back(MicrosecondsSince(start));
      for (size_t i = 0; i < count; ++i)
        SHOAL_CHECK(std::abs(got[i] - expected[first + i]) < tolerance);
    }
    std::ranges::sort(times);
    std::printf("%10zu %6zu %10.1f %10.1f\n", count, times.size(), times[times.size() / 2],
                times[times.size() * 99 / 100]);
  }
  return absl::OkStatus();
}

absl::Status RunOnHistory(const char* folder, const Predictor::Options& options) {
  constexpr int kHistory = 1000;
  constexpr size_t kCandidates = 500;
  const size_t calls = options.gpu ? 101 : 5;
  std::string history = "0";
  for (int id = 1; id < kHistory; ++id) history += Cat("|", id);
  const Predictor::Request shared = {{"history", history}};
  std::vector<Predictor::Request> candidates(kCandidates);
  for (size_t i = 0; i < kCandidates; ++i) candidates[i] = {{"item", static_cast<int64_t>(7 * i)}};

  SHOAL_ASSIGN_OR_RETURN(const auto predictor, Predictor::Open(folder, options));
  std::printf("candidates  calls  median us\n");
  for (const size_t count : {size_t{1}, kCandidates}) {
    std::vector<double> times;
    while (times.size() < calls) {
      const Clock::time_point start = Clock::now();
      SHOAL_RETURN_IF_ERROR(predictor->Predict(shared, {candidates.data(), count}).status());
      times.push_back(MicrosecondsSince(start));
    }
    std::ranges::sort(times);
    std::printf("%10zu %6zu %10.1f\n", count, calls, times[calls / 2]);
  }
  return absl::OkStatus();
}

absl::Status RunAsAsked(std::vector<std::string> words) {
  const auto take = [&](const char* flag) { return std::erase(words, flag) > 0; };
  Predictor::Options options = {.cuda_graphs = take("--gpu-graphs")};
  if (take("--gpu") || options.cuda_graphs) options.gpu = 0;
  std::vector<size_t> counts = {1, 4, 16, 64, 256, 1024};
  if (take("--visit")) counts = {500};
  if (words.size() != 2) {
    return BadInput(
        "usage: predictor_bench EXPORT FILE|--history [--gpu | --gpu-graphs] [--visit]");
  }
  return words[1] == "--history" ? RunOnHistory(words[0].c_str(), options)
                                 : Run(words[0].c_str(), words[1].c_str(), options, counts);
}

}  // namespace
}  // namespace shoal

int main(int argc, char** argv) {
  const absl::Status status = shoal::RunAsAsked({argv + 1, argv + argc});
  if (!status.ok()) std::fprintf(stderr, "%s\n", std::string(status.message()).c_str());
  return status.ok() ? 0 : 1;
}
