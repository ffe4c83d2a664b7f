#include "io/formats/parquet/parquet_file.h"

#include <arrow/config.h>
#include <arrow/io/file.h>
#include <parquet/file_reader.h>
#include <parquet/metadata.h>

#include <algorithm>
#include <filesystem>
#include <optional>
#include <utility>

#include "io/formats/blocks/block_decoder.h"
#include "io/formats/limits.h"
#include "io/formats/parquet/parquet_column.h"

namespace shoal {
namespace {

// A block is large enough to share out over threads, and small beside a shuffle window.
constexpr int64_t kParquetBlockValues = 1 << 21;
constexpr int64_t kParquetBlockRows = 1 << 16;

// The path of a leaf without the levels that the format adds to lists: `tags`, and for a list of
// structs or a map, `items.id` or `scores.key`.
std::string NameOfLeaf(const parquet::schema::Node& leaf) {
  const auto is_wrapper = [](const parquet::schema::Node* node) {
    const parquet::schema::Node* parent = node->parent();
    return parent != nullptr && node->is_repeated() &&
           (parent->logical_type()->is_list() || parent->logical_type()->is_map());
  };
  std::string name;
  for (const parquet::schema::Node* node = &leaf; node->parent() != nullptr;
       node = node->parent()) {
    const auto* parent = static_cast<const parquet::schema::GroupNode*>(node->parent());
    if (is_wrapper(node) || (is_wrapper(parent) && parent->field_count() == 1)) continue;
    name = name.empty() ? node->name() : Cat(node->name(), ".", name);
  }
  return name;
}

struct OpenedParquet {
  std::unique_ptr<parquet::ParquetFileReader> reader;
  std::vector<ColumnInfo> columns;
};

absl::StatusOr<OpenedParquet> OpenParquet(const std::string& path) {
  std::error_code error;
  if (!std::filesystem::is_regular_file(path, error)) {
    return BadInput(path, ": ", error ? error.message() : "not a regular file");
  }
  const auto file = arrow::io::ReadableFile::Open(path);
  if (!file.ok()) return BadInput(path, ": ", file.status().message());

  parquet::ReaderProperties properties;
  properties.enable_buffered_stream();  // Or a whole row group is read at once.
  properties.set_buffer_size(1 << 16);
  properties.set_page_checksum_verification(true);
  OpenedParquet opened;
  const absl::Status status = CatchParquet([&] {
    opened.reader = parquet::ParquetFileReader::Open(*file, properties);
    const parquet::SchemaDescriptor& schema = *opened.reader->metadata()->schema();
    if (schema.num_columns() > kMaxColumns) {
      return BadInput("more than the limit of ", kMaxColumns, " columns");
    }
    for (int i = 0; i < schema.num_columns(); ++i) {
      const parquet::ColumnDescriptor& column = *schema.Column(i);
      opened.columns.push_back({NameOfLeaf(*column.schema_node()), TypeOfColumn(column),
                                column.max_repetition_level() > 0});
    }
    return absl::OkStatus();
  });
  SHOAL_RETURN_IF_ERROR(WithContext(status, path));
  return opened;
}

class ParquetFile : public BlockFile {
 public:
  ParquetFile(const DataSpec& spec, std::string path, int threads,
              std::unique_ptr<parquet::ParquetFileReader> reader, ColumnPlaces places)
      : spec_(spec),
        path_(std::move(path)),
        threads_(threads),
        reader_(std::move(reader)),
        places_(std::move(places)) {}

  // From the row groups, since some writers leave the file's own count at 0.
  absl::Status CountRecords() {
    constexpr int64_t kMostRows = int64_t{1} << 48;
    const parquet::FileMetaData& metadata = *reader_->metadata();
    for (int group = 0; group < metadata.num_row_groups(); ++group) {
      const int64_t rows = metadata.RowGroup(group)->num_rows();
      if (rows < 0 || rows > kMostRows - records_)
        return DamagedParquet("a count of rows is absurd");
      records_ += rows;
    }
    return absl::OkStatus();
  }

  int64_t records() const override { return records_; }

  absl::StatusOr<Block> Next() override {
    while (left_in_group_ == 0) {
      SHOAL_RETURN_IF_ERROR(WithContext(CatchParquet([&] { return StartGroup(); }), path_));
    }
    const int64_t rows = std::min(left_in_group_, block_rows_);
    left_in_group_ -= rows;
    const auto load = [this, rows,
                       first = std::exchange(next_row_, next_row_ + rows)](SampleBlock& block) {
      return decoder_->Decode(first, rows, threads_, block);
    };
    return Block{.records = rows, .load = load, .in_turn = true};
  }

 private:
  absl::Status StartGroup() {
    decoder_.reset();
    group_ = reader_->RowGroup(next_group_++);
    const int64_t rows = group_->metadata()->num_rows();
    if (rows == 0) return absl::OkStatus();
    double values = 0;
    for (const int place : PlacesInUse(places_)) {
      values += static_cast<double>(group_->metadata()->ColumnChunk(place)->num_values());
    }
    const double per_row = std::max(1.0, values / static_cast<double>(rows));
    block_rows_ = std::clamp<int64_t>(static_cast<int64_t>(kParquetBlockValues / per_row), 1,
                                      kParquetBlockRows);
    decoder_.emplace(spec_, places_, path_,
                     [&](int place) { return OpenParquetColumn(*group_, place); });
    left_in_group_ = rows;
    return absl::OkStatus();
  }

  const DataSpec& spec_;
  const std::string path_;
  const int threads_;
  const std::unique_ptr<parquet::ParquetFileReader> reader_;
  const ColumnPlaces places_;
  int64_t records_ = 0;

  int next_group_ = 0;
  int64_t next_row_ = 0;
  int64_t left_in_group_ = 0;
  int64_t block_rows_ = 0;
  std::shared_ptr<parquet::RowGroupReader> group_;
  std::optional<BlockDecoder> decoder_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<BlockFile>> OpenParquetFile(const DataSpec& spec,
                                                           const std::string& path,
                                                           const BlockFileOptions& options) {
  SHOAL_ASSIGN_OR_RETURN(OpenedParquet opened, OpenParquet(path));
  SHOAL_ASSIGN_OR_RETURN(ColumnPlaces places, LocateTypedColumns(spec, path, opened.columns));
  auto file = std::make_unique<ParquetFile>(spec, path, options.threads, std::move(opened.reader),
                                            std::move(places));
  SHOAL_RETURN_IF_ERROR(WithContext(CatchParquet([&] { return file->CountRecords(); }), path));
  return file;
}

absl::StatusOr<std::vector<ColumnInfo>> ListParquetColumns(const std::string& path) {
  SHOAL_ASSIGN_OR_RETURN(OpenedParquet opened, OpenParquet(path));
  return std::move(opened.columns);
}

std::string ArrowVersion() { return arrow::GetBuildInfo().version_string; }

}  // namespace shoal
