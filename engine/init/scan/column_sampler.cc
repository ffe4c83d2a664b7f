#include "engine/init/scan/column_sampler.h"

#include <algorithm>
#include <iterator>
#include <new>
#include <utility>

#include "io/characters.h"
#include "io/dataset/in_parallel.h"
#include "io/formats/fixed/torchrec_day.h"
#include "kernels/runtime/host/cpu_threads.h"
#include "kernels/runtime/random.h"

namespace shoal {
namespace {

constexpr int64_t kStretchRowsInAll = 1 << 16;
constexpr int64_t kStretches = 8;
constexpr int64_t kUsualPartRows = 100'000;
// One of several files that cannot be cut is judged by so many of its rows.
constexpr int64_t kMostPartRows = 16'000'000;

struct PartRequest {
  double chance = 1;  // The chance that a row is taken.
  int64_t most_records = INT64_MAX;
};

// The cells of `spec.kept`, but for its first `skipped` columns.
SampledPart ReadPart(const DataSpec& spec, size_t skipped, const std::string& path, FilePart place,
                     const PartRequest& request) {
  constexpr int64_t kRecordsAtOnce = 1024;
  constexpr size_t kLongestCell = 80;
  const size_t width = spec.kept.size();
  SampledPart part;
  part.cells.resize(width - skipped);
  const auto cursor = OpenFileCursor(spec, path, {.part = std::move(place)});
  Samples samples;
  int64_t records = 0;
  for (bool ok = cursor.ok(); ok && !(*cursor)->ended() && records < request.most_records;) {
    RecordChunk chunk;
    ok = (*cursor)->Read(std::min(kRecordsAtOnce, request.most_records - records), chunk).ok();
    std::vector<Record> taken;
    for (const Record& record : chunk.records) {
      if (UnitDouble(RandomBits(0, records++)) < request.chance) taken.push_back(record);
    }
    samples.Reset(spec);
    if (taken.empty()) continue;
    if (!chunk.decoder->Decode(taken, /*is_last=*/true, samples).ok()) break;
    auto bad = samples.bad_rows.begin();
    for (int64_t row = 0; row < samples.size(); ++row) {
      if (bad != samples.bad_rows.end() && bad->sample == row) {
        ++bad;
        continue;
      }
      for (size_t i = skipped; i < width; ++i) {
        part.cells[i - skipped].emplace_back(
            TrimSpaces(samples.kept[row * width + i]).substr(0, kLongestCell));
      }
    }
  }
  part.records = static_cast<double>(records);
  return part;
}

}  // namespace

std::vector<size_t> SpreadEvenly(size_t first, size_t last, size_t most) {
  const size_t count = std::min(most, last + 1 - first);
  std::vector<size_t> numbers(count, first);
  for (size_t i = 1; i < count; ++i) numbers[i] += (last - first) * i / (count - 1);
  return numbers;
}

const LanePlan& ColumnSampler::plan() const {
  if (plan_) return *plan_;
  const DataSpec spec = SpecOfCells(source_);
  const int64_t parts =
      rows_ <= kStretchRowsInAll ? 1 : std::clamp(rows_ / kUsualPartRows, kStretches, kMaxLanes);
  plan_ = PlanLanes(spec, source_.files, {.lanes = parts, .contiguous = true}).value_or(LanePlan());
  std::erase_if(plan_->splits, [](const Split& split) { return split.records == 0; });
  return *plan_;
}

std::vector<SampledPart> ColumnSampler::Read(std::span<const size_t> parts,
                                             const std::vector<std::string>& columns, int64_t rows,
                                             bool from_start) const {
  const LanePlan& cut = plan();
  const std::vector<std::string> names = NameEachDayOnce(source_.files);
  // The labels stay, since they show where a header is.
  DataSpec spec = SpecOfCells(source_);
  const size_t labels = spec.labels.size();
  spec.kept.resize(labels);
  spec.kept.insert(spec.kept.end(), columns.begin(), columns.end());
  std::vector<SampledPart> found(parts.size());
  const auto read = [&](size_t i, absl::FunctionRef<void()> /*on_progress*/) {
    const Split& split = cut.splits[parts[i]];
    PartRequest request = {.most_records = from_start ? rows : INT64_MAX};
    if (!from_start) {
      if (cut.splits.size() > 1) request.most_records = kMostPartRows;
      request.chance = static_cast<double>(rows) /
                       static_cast<double>(std::min(split.records, request.most_records));
    }
    found[i] = ReadPart(spec, labels, names[split.file], cut.PartOf(parts[i]), request);
    if (found[i].records >= static_cast<double>(request.most_records)) {
      found[i].records = std::max(found[i].records, static_cast<double>(split.records));
    }
    return absl::OkStatus();
  };
  if (!RunInParallel(parts.size(), cut.MostOpenFiles(DefaultThreads()), read, [] {}).ok()) {
    throw std::bad_alloc();  // No task fails in another way.
  }
  return found;
}

std::vector<SampledColumn> ColumnSampler::ReadStretches(std::span<const size_t> columns) const {
  std::vector<SampledColumn> sample;
  std::vector<std::string> names;
  for (const size_t column : columns) {
    sample.push_back({column});
    names.push_back(source_.columns[column].info.name);
  }
  if (columns.empty() || parts().empty()) return sample;
  constexpr size_t kMostSmallFiles = 256;
  const bool is_small = rows_ <= kStretchRowsInAll;
  const std::vector<size_t> chosen =
      SpreadEvenly(0, parts().size() - 1, is_small ? kMostSmallFiles : kStretches);
  const int64_t rows = kStretchRowsInAll / (is_small ? 1 : std::ssize(chosen));
  for (SampledPart& part : Read(chosen, names, rows, /*from_start=*/true)) {
    for (size_t i = 0; i < sample.size(); ++i) {
      std::ranges::move(part.cells[i], std::back_inserter(sample[i].cells));
    }
  }
  return sample;
}

}  // namespace shoal
