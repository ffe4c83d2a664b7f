#include "engine/train/file_guard.h"

#include <algorithm>
#include <map>
#include <nlohmann/json.hpp>
#include <utility>

#include "absl/strings/cord.h"
#include "engine/cluster/in_step.h"
#include "engine/saved/data_state.h"
#include "io/dataset/row_places.h"
#include "sharding/collectives/gather.h"

namespace shoal {
namespace {

constexpr char kChangedData[] = "shoal/changed-data";

bool HasAllChecksums(const DataFile& file) {
  return file.hashed_bytes == file.bytes ||
         (file.ranges.size() == 1 && file.ranges[0].end - file.ranges[0].begin == file.bytes);
}

int64_t CountReadSplits(const std::vector<DataFile>& files) {
  int64_t count = 0;
  for (const DataFile& file : files) {
    for (const auto& [cut, rows] : file.rows) count += rows.total == rows.read ? 1 : 0;
  }
  return count;
}

}  // namespace

bool IsChangedData(const absl::Status& status) {
  return status.GetPayload(kChangedData).has_value();
}

absl::Status FileGuard::Start(ReadOptions& options) {
  SHOAL_RETURN_IF_ERROR(Check());
  if (options.plan != nullptr) splits_ = std::ssize(options.plan->splits);
  const auto [notes_bytes, notes_rows] =
      world_
          .AllGatherOne(
              std::array{!std::ranges::all_of(files_, HasAllChecksums),
                         options.holdout.rule.goes_by_place() && CountReadSplits(files_) < splits_})
          .front();
  if (notes_bytes) options.log = log_ = std::make_shared<RangeLog>();
  if (notes_rows || (options.plan != nullptr && options.plan->lanes > 1)) {
    options.ledger = ledger_ = std::make_shared<RowLedger>(splits_, notes_rows);
  }
  absl::StatusOr<std::unique_ptr<FileWatch>> watch = nullptr;
  if (!files_.empty()) watch = FileWatch::Start(files_);
  SHOAL_ASSIGN_OR_RETURN(watch_, world_.Agree(std::move(watch)));
  return absl::OkStatus();
}

void FileGuard::Collect() {
  if (log_ != nullptr || ledger_ != nullptr) change_.Update(Merge(GatherNews(), false));
}

absl::Status FileGuard::Check() {
  change_.Update(Merge(GatherNews(), /*checks_all=*/true));
  absl::Status status = change_;
  status.SetPayload(kChangedData, absl::Cord());  // No effect on success.
  return status;
}

std::vector<DataFile> FileGuard::GatherNews() {
  if (log_ == nullptr && ledger_ == nullptr) return {};
  std::map<std::string, DataFile> by_path;
  if (log_ != nullptr) log_->TakeNews(by_path);
  if (ledger_ != nullptr) ledger_->TakeNews(by_path);
  std::vector<DataFile> news;
  for (auto& [path, file] : by_path) news.emplace_back(std::move(file)).path = path;
  const std::string own = world_.rank() == 0 ? "" : DataFilesJson(news).dump();
  if (world_.rank() != 0) news.clear();
  for (const std::string& text : GatherOnFirstRank(world_, own)) {
    if (text.empty()) continue;
    absl::Status ignored;  // The text is our own.
    const nlohmann::json json = nlohmann::json::parse(text);
    for (DataFile& file : ReadDataFiles(JsonReader(json, ignored))) news.push_back(std::move(file));
  }
  return news;
}

absl::Status FileGuard::Merge(const std::vector<DataFile>& news, bool checks_all) {
  std::multimap<std::string_view, const DataFile*> by_path;
  for (const DataFile& file : news) by_path.emplace(file.path, &file);
  size_t ranges = 0;
  for (const DataFile& file : files_) ranges += file.ranges.size();
  const auto merge = [&](const OnProgress& on_progress) {
    absl::Status status;
    for (DataFile& file : files_) {
      const auto [first, last] = by_path.equal_range(file.path);
      if (first == last && !checks_all) continue;
      const std::vector<SummedRange> before = file.ranges;
      for (auto entry = first; entry != last; ++entry) {
        const DataFile& noted = *entry->second;
        MergeRowPlaces(noted, splits_, file);
        file.ranges.insert(file.ranges.end(), noted.ranges.begin(), noted.ranges.end());
      }
      by_path.erase(first, last);
      JoinRanges(file.ranges);
      const absl::Status unchanged = CheckUnchanged(file, on_progress);
      // What was read of a changed file may be of either version.
      if (!unchanged.ok() || ranges + file.ranges.size() - before.size() > kMostReadRanges) {
        file.ranges = before;
      }
      ranges += file.ranges.size() - before.size();
      status.Update(unchanged);
      on_progress();
    }
    return status;
  };
  return WorkInStep(world_, timeout_s_, merge);
}

}  // namespace shoal
