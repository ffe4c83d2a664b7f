#include "io/formats/columnar/columnar_file.h"

#include <arrow/config.h>

#include <algorithm>
#include <optional>
#include <stdexcept>
#include <utility>

#include "io/formats/blocks/block_decoder.h"
#include "io/formats/columnar/columnar_source.h"
#include "io/formats/limits.h"

namespace shoal {
namespace {

constexpr int64_t kColumnarBlockRows = 1 << 16;

class ColumnarFile : public BlockFile {
 public:
  ColumnarFile(const DataSpec& spec, ColumnarSource source, ColumnPlaces places, int threads)
      : spec_(spec),
        source_(std::move(source)),
        starts_(source_.group_starts),
        places_(std::move(places)),
        used_(PlacesInUse(places_)),
        threads_(threads),
        row_bytes_(DecodedRowBytes(places_)),
        block_rows_(std::clamp<int64_t>(kColumnarBlockBytes / row_bytes_, 1, kColumnarBlockRows)) {}

  int64_t records() const override { return starts_.back(); }

  std::optional<std::vector<int64_t>> Cuts() const override {
    std::vector<int64_t> cuts = starts_;
    cuts.erase(std::unique(cuts.begin(), cuts.end()), cuts.end());
    std::erase_if(cuts, [&](int64_t cut) { return cut == 0 || cut == records(); });
    return cuts;
  }

  int64_t working_bytes() const override {
    int64_t reading = 0;
    const auto estimate = [&] {
      reading = source_.reader->WorkingBytes(used_);
      return absl::OkStatus();
    };
    source_.Try(estimate).IgnoreError();  // Next finds the same damage, and can report it.
    return reading + row_bytes_ * std::min(block_rows_, records());
  }

  absl::StatusOr<int64_t> SkipTowards(int64_t record) override {
    next_row_ = group_end_ = *(std::ranges::upper_bound(starts_, record) - 1);
    return next_row_;
  }

  absl::StatusOr<Block> Next() override {
    int64_t rows = 0;
    SHOAL_RETURN_IF_ERROR(source_.Try([&] {
      if (next_row_ == group_end_) StartGroup();
      // One thread is quicker with a block that stays in its cache.
      const int64_t most = threads_ > 1 ? block_rows_ : std::min(block_rows_, kMostRowsReadAhead);
      rows = source_.reader->TakeRows(std::min(group_end_ - next_row_, most));
      return absl::OkStatus();
    }));
    const auto load = [this, rows,
                       first = std::exchange(next_row_, next_row_ + rows)](SampleBlock& block) {
      return source_.Try([&] { return decoder_->Decode(first, rows, threads_, block); });
    };
    return Block{.records = rows, .load = load, .in_turn = true};
  }

 private:
  void StartGroup() {
    decoder_.reset();
    const auto end = std::ranges::upper_bound(starts_, next_row_);  // Past any empty groups.
    source_.reader->StartGroup(end - starts_.begin() - 1, used_);
    decoder_.emplace(spec_, places_, source_.path,
                     [&](int place) { return source_.reader->OpenColumn(place); });
    group_end_ = *end;
  }

  const DataSpec& spec_;
  const ColumnarSource source_;
  const std::vector<int64_t>& starts_;
  const ColumnPlaces places_;
  const std::vector<int> used_;
  const int threads_;
  const int64_t row_bytes_;
  const int64_t block_rows_;

  int64_t next_row_ = 0;
  int64_t group_end_ = 0;
  std::optional<BlockDecoder> decoder_;
};

}  // namespace

absl::StatusOr<ColumnarSource> OpenColumnarSource(DataFormat format, const std::string& path,
                                                  std::shared_ptr<ReadLog> log) {
  constexpr int64_t kMostRows = int64_t{1} << 48;
  SHOAL_ASSIGN_OR_RETURN(const auto input, InputFile::Open(path, std::move(log)));
  ColumnarSource source = {format, path, std::make_shared<ArrowInputFile>(input)};
  SHOAL_RETURN_IF_ERROR(source.Try([&] {
    const auto open = format == DataFormat::kParquet ? OpenParquetReader
                      : format == DataFormat::kOrc   ? OpenOrcReader
                                                     : OpenIpcReader;
    source.reader = open({source.file, input->good_read_bytes()});
    for (const int64_t rows : source.reader->group_rows) {
      if (rows < 0 || rows > kMostRows - source.group_starts.back()) {
        throw std::runtime_error("a count of rows is absurd");
      }
      source.group_starts.push_back(source.group_starts.back() + rows);
    }
    if (std::ssize(source.reader->columns) <= kMaxColumns) return absl::OkStatus();
    return BadInput(path, ": more than the limit of ", kMaxColumns, " columns");
  }));
  return source;
}

absl::StatusOr<std::unique_ptr<BlockFile>> OpenColumnarFile(const DataSpec& spec, DataFormat format,
                                                            const std::string& path,
                                                            const BlockFileOptions& options) {
  SHOAL_ASSIGN_OR_RETURN(ColumnarSource source, OpenColumnarSource(format, path, options.log));
  SHOAL_ASSIGN_OR_RETURN(ColumnPlaces places,
                         LocateTypedColumns(spec, path, source.reader->columns));
  return std::make_unique<ColumnarFile>(spec, std::move(source), std::move(places),
                                        options.threads);
}

absl::StatusOr<std::vector<ColumnInfo>> ListColumnarColumns(DataFormat format,
                                                            const std::string& path) {
  SHOAL_ASSIGN_OR_RETURN(const ColumnarSource source, OpenColumnarSource(format, path, nullptr));
  SHOAL_RETURN_IF_ERROR(source.Try([&] {
    source.reader->FindDurations();
    return absl::OkStatus();
  }));
  return std::move(source.reader->columns);
}

std::string ArrowVersion() { return arrow::GetBuildInfo().version_string; }

absl::Status Damaged(DataFormat format, std::string_view detail) {
  const char* name = format == DataFormat::kParquet ? "Parquet"
                     : format == DataFormat::kOrc   ? "ORC"
                                                    : "Arrow";
  return BadInput("the file is cut off, damaged or not ", name, " (",
                  detail.substr(0, detail.find('\n')), ")");
}

}  // namespace shoal
