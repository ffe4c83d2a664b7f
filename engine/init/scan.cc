#include "engine/init/scan.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <span>

#include "io/characters.h"
#include "io/dataset/each_file.h"
#include "io/formats/cells/cell_splitter.h"
#include "io/formats/file_cursor.h"
#include "io/formats/fixed/torchrec_day.h"

namespace shoal {
namespace {

constexpr int64_t kMostScannedCells = 30'000'000;
constexpr int64_t kMostScannedBytes = 300'000'000;
constexpr int64_t kCellsAtOnce = 1 << 16;
constexpr int64_t kMostRowsAtOnce = 1024;
constexpr size_t kMostSampledFiles = 16;
constexpr int64_t kSampledValuesInAll = 1 << 21;

// Training takes a stored list of one value for that value, which the list's text would not be.
std::string_view UnwrapSingleNumber(std::string_view list) {
  const bool is_single = list.find_first_of(",\"") == std::string_view::npos;
  return is_single ? WithoutBrackets(list) : list;
}

class Scanner {
 public:
  Scanner(const DataSource& source, std::optional<int64_t> most_rows)
      : spec_(SpecOfCells(source)),
        may_skip_(source.spec.skip_bad_rows),
        label_is_list_(source.label_is_list),
        mark_(source.delimiter == ";" ? DecimalMark::kPointOrComma : DecimalMark::kPoint),
        scan_{.label = LabelProfile(source.spec.labels[0].column, source.spec.labels[0].rule)} {
    const int64_t sample_size =
        std::clamp<int64_t>(kSampledValuesInAll / std::ssize(source.columns), 256, 16384);
    for (const SourceColumn& column : source.columns) {
      if (column.unusable.empty()) profile_of_.push_back(scan_.columns.size());
      scan_.columns.emplace_back(sample_size);
      is_list_.push_back(column.info.is_list);
    }
    most_rows_ = most_rows.value_or(kMostScannedCells / std::ssize(spec_.kept));
    most_bytes_ = most_rows ? INT64_MAX : kMostScannedBytes;
  }

  // Reads on until `share` of the budget is spent, one of the file's blocks at most at a time,
  // since those are bounded in bytes. Returns the share of the file that it has read, or nothing
  // if it has read all.
  absl::StatusOr<std::optional<double>> Read(const std::string& path, double share) {
    const int64_t at_once =
        std::clamp<int64_t>(kCellsAtOnce / std::ssize(spec_.kept), 1, kMostRowsAtOnce);
    SHOAL_ASSIGN_OR_RETURN(const auto cursor, OpenFileCursor(spec_, path));
    Samples samples;
    while (!cursor->ended()) {
      const double progress = cursor->share_read();
      RecordChunk chunk;
      const absl::Status failure = cursor->Read(at_once, chunk);
      if (!chunk.records.empty()) {
        if (spent_share_ >= share) {
          scan_.whole = false;
          return progress;
        }
        samples.Reset(spec_);
        SHOAL_RETURN_IF_ERROR(chunk.decoder->Decode(chunk.records, /*is_last=*/true, samples));
        AddRows(samples.kept, samples.bad_rows);
        if (scan_.rows >= share * static_cast<double>(most_rows_) ||
            scan_.bytes >= share * static_cast<double>(most_bytes_)) {
          spent_share_ = share;
        }
      }
      if (scan_.bad_rows > 0 && !may_skip_) {
        return BadInput(scan_.first_bad_row.message(), "; correct it, or add --skip-bad-rows");
      }
      SHOAL_RETURN_IF_ERROR(failure);
    }
    return std::nullopt;
  }

  DataScan Finish(double share_read) && {
    for (ColumnProfile& column : scan_.columns) column.Settle(mark_);
    scan_.whole = scan_.whole && share_read >= 1;
    scan_.total_rows = std::llround(static_cast<double>(scan_.rows) / std::max(share_read, 1e-9));
    return std::move(scan_);
  }

 private:
  void AddRows(const std::vector<std::string>& cells, std::span<const BadRow> bad_rows) {
    const size_t width = spec_.kept.size();
    BagSplitter labels("");
    std::vector<std::string_view> written(width);
    for (size_t first = 0; first < cells.size(); first += width) {
      ++scan_.rows;
      for (size_t i = 0; i < width; ++i) {
        written[i] = cells[first + i];
        scan_.bytes += std::ssize(written[i]) + 1;
      }
      if (!bad_rows.empty() && static_cast<size_t>(bad_rows.front().sample) == first / width) {
        if (scan_.bad_rows++ == 0) scan_.first_bad_row = bad_rows.front().cause;
        bad_rows = bad_rows.subspan(1);
        continue;
      }
      row_.Adopt(written);
      std::string_view label = row_.cells().front();
      if (label_is_list_ && labels.Split(label).ok() && labels.items().size() <= 1) {
        label = labels.items().empty() ? "" : labels.items().front();
      }
      const std::optional<bool> positive = scan_.label.Add(label, mark_);
      if (!positive) continue;
      for (size_t i = 1; i < width; ++i) {
        const size_t column = profile_of_[i - 1];
        const std::string_view cell = row_.cells()[i];
        scan_.columns[column].Add(is_list_[column] ? UnwrapSingleNumber(cell) : cell, *positive,
                                  mark_);
      }
    }
  }

  DataSpec spec_;
  bool may_skip_;
  bool label_is_list_;
  DecimalMark mark_;
  DataScan scan_;
  std::vector<size_t> profile_of_;
  std::vector<bool> is_list_;  // By profile.
  int64_t most_rows_ = 0;
  int64_t most_bytes_ = 0;
  double spent_share_ =
      -1;  // The last that Read has used up. A larger one gets some rows at least.
  CellSplitter row_;
};

// Runs of files of about equal size, each of which is sampled from its start.
std::vector<std::vector<std::string>> GroupFiles(const std::vector<std::string>& files,
                                                 const std::map<std::string, int64_t>& sizes,
                                                 double total_bytes) {
  constexpr double kLeastGroupBytes = 1 << 16;
  const double wanted = std::max(kLeastGroupBytes, total_bytes / kMostSampledFiles / 1.5);
  std::vector<std::vector<std::string>> groups(1);
  double bytes = 0;
  double left = total_bytes;
  for (const std::string& file : files) {
    if (bytes >= wanted && left >= wanted) {
      groups.emplace_back();
      bytes = 0;
    }
    groups.back().push_back(file);
    const int64_t size = sizes.at(file);
    bytes += size;
    left -= size;
  }
  return groups;
}

}  // namespace

absl::StatusOr<DataScan> ScanData(const DataSource& source, std::optional<int64_t> most_rows) {
  const std::vector<std::string> files = NameEachDayOnce(source.files);
  double total_bytes = 0;
  std::map<std::string, int64_t> sizes;
  for (size_t i = 0; const int64_t bytes : BytesOfEachFile(files))
    total_bytes += sizes[files[i++]] = bytes;
  Scanner scanner(source, most_rows);
  double bytes_passed = 0;
  double bytes_read = 0;
  for (const std::vector<std::string>& group : GroupFiles(files, sizes, total_bytes)) {
    for (const std::string& file : group) bytes_passed += sizes.at(file);
    for (const std::string& file : group) {
      SHOAL_ASSIGN_OR_RETURN(const std::optional<double> part,
                             scanner.Read(file, bytes_passed / total_bytes));
      bytes_read += part.value_or(1) * sizes.at(file);
      if (part) break;
    }
  }
  DataScan scan = std::move(scanner).Finish(bytes_read / total_bytes);
  if (scan.rows > 0) return scan;
  return BadInput(files.front(), files.size() == 1
                                     ? ": the file has no rows"
                                     : Cat(" to ", files.back(), ": the files have no rows"));
}

}  // namespace shoal
