// Times the data readers on a Criteo-like file that it writes, and on synthetic data.
//
//   reader_bench [ROWS]
//   reader_bench FILE THREADS     any format with Criteo's columns; prints JSON
//
// "A core" divides by the CPU time of all the reader's threads, so it also counts reading the file.
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <ctime>
#include <filesystem>
#include <fstream>
#include <numeric>
#include <string>
#include <vector>

#include "absl/strings/numbers.h"
#include "io/batches/batch_reader.h"
#include "io/formats/id_hash.h"
#include "kernels/runtime/random.h"

namespace shoal {
namespace {

constexpr int kNumeric = 13;
constexpr int kFeatures = 26;
constexpr int64_t kTableRows = 10'000'019;
constexpr int64_t kBatch = 8192;
constexpr int kRepeats = 5;

// Sums that do not depend on the order of the samples.
struct Totals {
  int64_t samples = 0;
  int64_t ids = 0;
  int64_t id_sum = 0;
  double labels = 0;
  double numeric = 0;
};

struct Timing {
  double wall_s = 0;
  double cpu_s = 0;
};

DataSpec CriteoSpec() {
  DataSpec spec{.labels = {{"label"}}};
  for (int i = 1; i <= kNumeric; ++i) spec.numeric.push_back({Cat("I", i)});
  for (int i = 1; i <= kFeatures; ++i) {
    spec.features.push_back({.column = Cat("C", i), .table = Cat("C", i), .rows = kTableRows});
  }
  return spec;
}

// Counts of one to five digits, and empty cells at random places, which is hard on branches.
Totals WriteCriteoLike(const std::string& path, int64_t rows) {
  std::ofstream file(path, std::ios::binary);
  Totals totals{.samples = rows};
  for (int64_t row = 0; row < rows; ++row) {
    const bool click = RandomBits(0, row) % 30 == 0;
    totals.labels += click;
    std::string line = click ? "1" : "0";
    for (int column = 0; column < kNumeric + kFeatures; ++column) {
      line += '\t';
      const uint64_t bits = RandomBits(1, row, column);
      if (bits % (column < kNumeric ? 6 : 25) == 0) continue;
      if (column < kNumeric) {
        const int count = static_cast<int>(std::pow(30'000, std::pow(UnitDouble(bits), 2))) - 1;
        line += Cat(count);
        totals.numeric += static_cast<float>(std::log1p(count));
      } else {
        const std::string token = Cat(absl::Hex(bits >> 32, absl::kZeroPad8));
        line += token;
        totals.id_sum += HashedRow(token, kTableRows);
        ++totals.ids;
      }
    }
    file << line << '\n';
  }
  return totals;
}

void Add(const Batch& batch, const DataSpec& spec, Totals& totals) {
  const int64_t ids = std::reduce(batch.ids_per_feature.begin(), batch.ids_per_feature.end());
  const float* numeric = batch.numeric.data();
  totals.samples += batch.real_samples;
  totals.ids += ids;
  totals.id_sum += std::reduce(batch.ids.data(), batch.ids.data() + ids);
  totals.labels += std::accumulate(batch.labels.data(), batch.labels.data() + batch.samples, 0.0);
  totals.numeric += std::accumulate(numeric, numeric + batch.samples * spec.numeric.size(), 0.0);
}

absl::Status ReadPass(Device& device, const DataSpec& spec, const ReadOptions& options,
                      Totals* totals) {
  SHOAL_ASSIGN_OR_RETURN(const auto reader, OpenBatchReader(device, spec, options));
  while (true) {
    SHOAL_ASSIGN_OR_RETURN(const std::shared_ptr<const Batch> batch, reader->Next());
    if (batch == nullptr) return absl::OkStatus();
    if (totals != nullptr) Add(*batch, spec, *totals);
  }
}

// The medians over several passes.
absl::StatusOr<Timing> TimePass(Device& device, const DataSpec& spec, const ReadOptions& options) {
  std::vector<double> wall;
  std::vector<double> cpu;
  for (int i = 0; i < kRepeats; ++i) {
    const auto start = std::chrono::steady_clock::now();
    const std::clock_t cpu_start = std::clock();
    SHOAL_RETURN_IF_ERROR(ReadPass(device, spec, options, nullptr));
    cpu.push_back(static_cast<double>(std::clock() - cpu_start) / CLOCKS_PER_SEC);
    wall.push_back(std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
  }
  std::sort(wall.begin(), wall.end());
  std::sort(cpu.begin(), cpu.end());
  return Timing{wall[kRepeats / 2], cpu[kRepeats / 2]};
}

absl::Status BenchCriteo(Device& device, const std::string& path, int64_t rows) {
  const Totals written = WriteCriteoLike(path, rows);
  const DataSpec spec = CriteoSpec();
  for (const int64_t shuffle : {0, 100'000}) {
    const ReadOptions options{.files = {path}, .batch = kBatch, .shuffle = shuffle};
    Totals read;
    SHOAL_RETURN_IF_ERROR(ReadPass(device, spec, options, &read));
    if (read.samples != written.samples || read.ids != written.ids ||
        read.id_sum != written.id_sum || read.labels != written.labels ||
        std::abs(read.numeric - written.numeric) > 1e-7 * written.numeric) {
      return absl::InternalError("the batches differ from the file");
    }
    SHOAL_ASSIGN_OR_RETURN(const Timing time, TimePass(device, spec, options));
    const double megabytes = static_cast<double>(std::filesystem::file_size(path)) / 1e6;
    std::printf("criteo, %.0f MB, shuffle %6d: %4.0f MB/s a core, %4.0f MB/s by the clock\n",
                megabytes, static_cast<int>(shuffle), megabytes / time.cpu_s,
                megabytes / time.wall_s);
  }
  return absl::OkStatus();
}

absl::Status BenchSynthetic(Device& device) {
  constexpr int kBagLength = 8;
  DataSpec spec = CriteoSpec();
  spec.format = DataFormat::kSynthetic;
  spec.synthetic.records = 16 * kBatch;
  for (const IdColumn& feature : spec.features) spec.synthetic.bags[feature.column] = kBagLength;
  const ReadOptions options{.batch = kBatch};
  Totals read;
  SHOAL_RETURN_IF_ERROR(ReadPass(device, spec, options, &read));
  if (read.ids != spec.synthetic.records * kFeatures * kBagLength) {
    return absl::InternalError("the synthetic batches have the wrong number of ids");
  }
  SHOAL_ASSIGN_OR_RETURN(const Timing time, TimePass(device, spec, options));
  const double millions = static_cast<double>(read.ids) / 1e6;
  std::printf("synthetic zipf, %.1fM ids: %.0fM ids/s a core\n", millions, millions / time.cpu_s);
  return absl::OkStatus();
}

absl::Status BenchFile(Device& device, const std::string& path, int threads) {
  const DataSpec spec = CriteoSpec();
  ReadOptions options{.files = {path}, .batch = kBatch, .threads = threads};
  Totals read;
  SHOAL_RETURN_IF_ERROR(ReadPass(device, spec, options, &read));
  SHOAL_ASSIGN_OR_RETURN(const Timing in_order, TimePass(device, spec, options));
  options.shuffle = 100'000;
  SHOAL_ASSIGN_OR_RETURN(const Timing shuffled, TimePass(device, spec, options));
  std::puts(Cat(R"({"samples": )", read.samples, R"(, "ids": )", read.ids, R"(, "id_sum": )",
                read.id_sum, R"(, "seconds": )", in_order.wall_s, R"(, "shuffled_seconds": )",
                shuffled.wall_s, "}")
                .c_str());
  return absl::OkStatus();
}

absl::Status BenchOwnData(Device& device, int64_t rows) {
  const std::string path =
      std::filesystem::temp_directory_path() / Cat("shoal-reader-bench-", getpid());
  const absl::Status status = BenchCriteo(device, path, rows);
  std::filesystem::remove(path);
  return status.ok() ? BenchSynthetic(device) : status;
}

}  // namespace
}  // namespace shoal

int main(int argc, char** argv) {
  int count = 1'000'000;
  if (argc > 3 || (argc > 1 && (!absl::SimpleAtoi(argv[argc - 1], &count) || count < 1))) {
    std::fprintf(stderr, "usage: reader_bench [ROWS], or reader_bench FILE THREADS\n");
    return 2;
  }
  const std::unique_ptr<shoal::Device> device = shoal::OpenCpuDevice(1);
  const absl::Status status =
      argc == 3 ? shoal::BenchFile(*device, argv[1], count) : shoal::BenchOwnData(*device, count);
  if (!status.ok()) std::fprintf(stderr, "%s\n", status.ToString().c_str());
  return status.ok() ? 0 : 1;
}
