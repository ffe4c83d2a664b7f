// The latency of Predictor::Predict on one thread of the CPU, or on the first GPU:
//   predictor_bench EXPORT FILE [--gpu | --gpu-graphs]
// The requests are the first rows of FILE: comma-separated, with a header, and a row on each line.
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

absl::Status Run(const char* folder, const char* path, const Predictor::Options& options) {
  const Rows rows = ReadRows(path);
  if (rows.size() <= 256) return BadInput(path, " needs a header and 256 rows or more");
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
  for (const size_t count : {1, 4, 16, 64, 256}) {
    std::vector<double> times;
    for (size_t first = 0; first + count <= requests.size(); first += count) {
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

}  // namespace
}  // namespace shoal

int main(int argc, char** argv) {
  const std::string_view flag = argc == 4 ? argv[3] : "";
  shoal::Predictor::Options options = {.cuda_graphs = flag == "--gpu-graphs"};
  if (flag == "--gpu" || options.cuda_graphs) options.gpu = 0;
  const absl::Status status =
      argc == 3 || options.gpu
          ? shoal::Run(argv[1], argv[2], options)
          : shoal::BadInput("usage: predictor_bench EXPORT FILE [--gpu | --gpu-graphs]");
  if (!status.ok()) std::fprintf(stderr, "%s\n", std::string(status.message()).c_str());
  return status.ok() ? 0 : 1;
}
