#include "engine/init/scan/sample_reader.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "io/dataset/each_file.h"
#include "io/formats/file_cursor.h"

namespace shoal {
namespace {

constexpr int64_t kMostScannedCells = 30'000'000;
constexpr double kMostScannedBytes = 3e8;
constexpr double kMostSampledFiles = 24;
constexpr double kLeastRunBytes = 1 << 16;

// A thread decodes a chunk, and a round has enough of them for all threads.
constexpr int64_t kCellsInChunk = 1 << 14;
constexpr int64_t kMostRowsInChunk = 1024;
constexpr int64_t kBytesInChunk = 1 << 20;
constexpr int64_t kCellsInRound = 1 << 19;
constexpr int64_t kBytesInRound = 4 << 20;
// A binary file's records have no bytes yet, but each of its blocks is bounded.
constexpr int64_t kBytesPerBlock = kBytesInRound / 4;

}  // namespace

SampleReader::SampleReader(const DataSpec& spec, const std::vector<std::string>& files,
                           std::optional<int64_t> most_rows)
    : spec_(spec),
      most_rows_(static_cast<double>(most_rows.value_or(kMostScannedCells / spec.kept.size()))),
      most_bytes_(most_rows ? INFINITY : kMostScannedBytes) {
  for (const int64_t bytes : BytesOfEachFile(files)) {
    files_.push_back({files[files_.size()], static_cast<double>(bytes)});
    total_bytes_ += files_.back().bytes;
  }
  const double wanted = std::max(kLeastRunBytes, total_bytes_ / kMostSampledFiles);
  double passed = 0;
  for (size_t first = 0, end = 0; first < files_.size(); first = end) {
    const double enough = passed + wanted;
    while (end < files_.size() && (passed < enough || total_bytes_ - passed < wanted)) {
      passed += files_[end++].bytes;
    }
    for (size_t i = first; i < end; ++i) {
      files_[i].run_end = end;
      files_[i].budget_share = passed / total_bytes_;
    }
  }
}

absl::Status SampleReader::Read(std::vector<RecordChunk>& round) {
  while (round.empty() && file_ < files_.size()) {
    if (!std::exchange(is_open_, true)) {
      cursor_.reset();
      SHOAL_ASSIGN_OR_RETURN(cursor_, OpenFileCursor(spec_, files_[file_].path));
    }
    SHOAL_RETURN_IF_ERROR(ReadFromFile(round));
  }
  return absl::OkStatus();
}

absl::Status SampleReader::ReadFromFile(std::vector<RecordChunk>& round) {
  const File& file = files_[file_];
  const auto leave = [&](double share_read, size_t next) {
    bytes_read_ += share_read * file.bytes;
    file_ = next;
    is_open_ = false;
    return absl::OkStatus();
  };
  const int64_t width = std::ssize(spec_.kept);
  const int64_t most_rows = std::clamp<int64_t>(kCellsInChunk / width, 1, kMostRowsInChunk);
  const LazyBlock* block = nullptr;
  for (int64_t cells = 0, bytes = 0; cells < kCellsInRound && bytes < kBytesInRound;) {
    if (cursor_->ended()) return leave(1, file_ + 1);
    const double progress = cursor_->share_read();
    RecordChunk chunk;
    const absl::Status failure = cursor_->Read(std::min(most_rows, fitting_rows_), chunk);
    if (!chunk.records.empty()) {
      // Each run gives some rows, even if earlier ones have spent its share.
      const bool is_spent = static_cast<double>(rows_) >= file.budget_share * most_rows_ ||
                            static_cast<double>(bytes_) >= file.budget_share * most_bytes_;
      if (std::exchange(sampled_run_end_, file.run_end) == file.run_end && is_spent) {
        whole_ = false;
        return leave(progress, file.run_end);
      }
      rows_ += chunk.size();
      cells += chunk.size() * width;
      int64_t text_bytes = 1;
      for (const Record& record : chunk.records) {
        text_bytes += std::ssize(record.bytes);
        if (std::exchange(block, record.block) != record.block) bytes += kBytesPerBlock;
      }
      bytes += text_bytes;
      fitting_rows_ = 1 + chunk.size() * kBytesInChunk / text_bytes;
      round.push_back(std::move(chunk));
    }
    SHOAL_RETURN_IF_ERROR(failure);
  }
  return absl::OkStatus();
}

}  // namespace shoal
