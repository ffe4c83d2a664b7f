#include "io/data/text/text_source.h"

#include <algorithm>
#include <filesystem>
#include <optional>

#include "io/data/text/row_decoder.h"
#include "io/data/text/row_reader.h"
#include "io/data/text/text_layout.h"

namespace shoal {
namespace {

absl::Status NoRows(const std::vector<std::string>& files) {
  if (files.empty()) return BadInput("there are no data files");
  if (files.size() == 1) return BadInput(files.front(), ": the file has no rows");
  return BadInput(files.front(), " to ", files.back(), ": the ", files.size(),
                  " files have no rows");
}

// Leaves the reader at the first row of data.
absl::StatusOr<RowReader> OpenRows(const DataSpec& spec, const std::string& path,
                                   TextLayout& layout) {
  SHOAL_ASSIGN_OR_RETURN(RowReader rows, RowReader::Open(path));
  SHOAL_ASSIGN_OR_RETURN(layout, DetectLayout(spec, path, rows.head(), rows.head_ends_file()));
  rows.Start(layout.delimiter, layout.first_row_offset, layout.empty_cells_are_a_row);
  return rows;
}

// Shuffled rows lie all over the window, where the hardware cannot foresee them. Unless it is
// inlined, GCC drops the call as having no effect.
[[gnu::always_inline]] inline void Prefetch(std::string_view row) {
  constexpr size_t kCacheLine = 64;
  constexpr size_t kMaxBytes = 8 * kCacheLine;
  for (size_t i = 0; i < std::min(row.size(), kMaxBytes); i += kCacheLine) {
    __builtin_prefetch(row.data() + i);
  }
  __builtin_prefetch(&row.back());
}

class TextSource : public RecordSource {
 public:
  TextSource(const DataSpec& spec, const std::vector<std::string>& files)
      : spec_(spec), files_(files), layouts_(files.size()) {
    for (const std::string& path : files) {
      std::error_code error;  // Reported when the file is opened.
      const uintmax_t bytes = std::filesystem::file_size(path, error);
      bytes_before_.push_back(bytes_before_.back() + (error ? 0 : static_cast<double>(bytes)));
    }
  }

  absl::Status Read(int64_t count, RecordChunk& chunk) override {
    const int64_t target = std::ssize(chunk.records) + count;
    for (; file_ < std::ssize(files_); ++file_, rows_.reset()) {
      if (!rows_) {
        SHOAL_ASSIGN_OR_RETURN(rows_, OpenRows(spec_, files_[file_], layouts_[file_]));
      }
      SHOAL_RETURN_IF_ERROR(rows_->Read(target - std::ssize(chunk.records), file_, chunk));
      has_rows_ |= !chunk.records.empty();
      if (std::ssize(chunk.records) == target) break;
    }
    return has_rows_ ? absl::OkStatus() : NoRows(files_);
  }

  double progress() const override {
    const double bytes = bytes_before_[file_] + (rows_ ? rows_->offset() : 0);
    return bytes >= bytes_before_.back() ? 1 : bytes / bytes_before_.back();
  }

  absl::Status Decode(std::span<const Record> records, Samples& samples) const override {
    constexpr size_t kPrefetchDistance = 2;
    RowDecoder decoder(spec_, samples);
    for (size_t i = 0; i < records.size(); ++i) {
      if (i + kPrefetchDistance < records.size()) Prefetch(records[i + kPrefetchDistance].bytes);
      const Record& record = records[i];
      SHOAL_RETURN_IF_ERROR(decoder.Append(record.bytes, record.position, layouts_[record.file]));
    }
    return absl::OkStatus();
  }

 private:
  const DataSpec spec_;
  const std::vector<std::string> files_;
  // By file. Each is set before any record of its file exists, so Decode needs no lock.
  std::vector<TextLayout> layouts_;
  std::vector<double> bytes_before_ = {0};  // By file, and then the total.

  int64_t file_ = 0;
  std::optional<RowReader> rows_;
  bool has_rows_ = false;
};

}  // namespace

absl::StatusOr<std::unique_ptr<RecordSource>> OpenTextSource(
    const DataSpec& spec, const std::vector<std::string>& files) {
  if (files.empty()) return NoRows(files);
  return std::make_unique<TextSource>(spec, files);
}

absl::Status CheckTextFiles(const DataSpec& spec, const std::vector<std::string>& files) {
  bool has_rows = false;
  for (const std::string& path : files) {
    TextLayout layout;
    SHOAL_ASSIGN_OR_RETURN(RowReader rows, OpenRows(spec, path, layout));
    RecordChunk first;
    SHOAL_RETURN_IF_ERROR(rows.Read(1, 0, first));
    has_rows |= !first.records.empty();
  }
  return has_rows ? absl::OkStatus() : NoRows(files);
}

}  // namespace shoal
