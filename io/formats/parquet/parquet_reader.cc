#include <arrow/type.h>
#include <parquet/arrow/schema.h>
#include <parquet/file_reader.h>
#include <parquet/metadata.h>
#include <parquet/size_statistics.h>

#include <algorithm>
#include <optional>
#include <string>

#include "io/formats/columnar/columnar_reader.h"
#include "io/formats/parquet/parquet_column.h"

namespace shoal {
namespace {

// Each column in use has a buffer of its own.
constexpr int64_t kMostParquetBufferBytes = 1 << 20;
constexpr int64_t kParquetBuffersPerRead = 4;  // A look at the first rows fills them all.
// Writers aim at pages of this size.
constexpr double kUsualPageBytes = 1 << 20;
// Texts up to this mean length need no bound beside that on a block's rows.
constexpr double kShortTextBytes = 64;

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

// The bytes of all values, where the footer tells. With a dictionary or shared prefixes, they may
// be any multiple of what is stored.
std::optional<double> DecodedBytes(const parquet::ColumnDescriptor& column,
                                   const parquet::ColumnChunkMetaData& chunk) {
  const auto values = static_cast<double>(chunk.num_values());
  if (column.physical_type() != parquet::Type::BYTE_ARRAY) {
    return values * std::max(column.type_length(), 8);
  }
  const std::shared_ptr<parquet::SizeStatistics> sizes = chunk.size_statistics();
  if (sizes != nullptr && sizes->unencoded_byte_array_data_bytes) {
    return *sizes->unencoded_byte_array_data_bytes;
  }
  const bool shares_bytes = std::ranges::any_of(chunk.encodings(), [](auto encoding) {
    return encoding == parquet::Encoding::PLAIN_DICTIONARY ||
           encoding == parquet::Encoding::RLE_DICTIONARY ||
           encoding == parquet::Encoding::DELTA_BYTE_ARRAY;
  });
  if (shares_bytes) return std::nullopt;
  return chunk.total_uncompressed_size();
}

bool MayHaveLongValues(const parquet::ColumnDescriptor& column,
                       const parquet::ColumnChunkMetaData& chunk) {
  const std::optional<double> bytes = DecodedBytes(column, chunk);
  return !bytes || *bytes > kShortTextBytes * static_cast<double>(chunk.num_values());
}

double WorkingBytesOfChunk(const parquet::ColumnDescriptor& column,
                           const parquet::ColumnChunkMetaData& chunk) {
  // The library holds a dictionary with a pointer to each entry, and Shoal holds it with its rows.
  constexpr double kDictionaryCopies = 5;
  constexpr double kScratchBytes = 200'000;
  const double stored = std::max(1.0, static_cast<double>(chunk.total_compressed_size()));
  const double unpacked = std::max(1.0, static_cast<double>(chunk.total_uncompressed_size()));
  double dictionary = 0;
  if (chunk.has_dictionary_page() && chunk.dictionary_page_offset() > 0) {
    const double packed = static_cast<double>(chunk.data_page_offset()) -
                          static_cast<double>(chunk.dictionary_page_offset());
    dictionary = unpacked * std::clamp(packed / stored, 0.0, 1.0);
  }
  double pages = 0;
  for (const parquet::PageEncodingStats& stats : chunk.encoding_stats()) {
    if (stats.page_type != parquet::PageType::DICTIONARY_PAGE) pages += stats.count;
  }
  const double page = pages > 0 ? unpacked / pages : std::min(unpacked, kUsualPageBytes);
  double bytes = kScratchBytes + std::min<double>(stored, kMostParquetBufferBytes) + 2 * page +
                 kDictionaryCopies * dictionary;
  if (column.max_repetition_level() > 0 || MayHaveLongValues(column, chunk)) {
    // As it is read, converted, and in the block.
    bytes += 3 * std::min<double>(kColumnBytesPerBlock,
                                  DecodedBytes(column, chunk).value_or(kColumnBytesPerBlock));
  }
  return bytes;
}

class ParquetReader : public ColumnarReader {
 public:
  explicit ParquetReader(const ColumnarInput& input) {
    parquet::ReaderProperties properties;
    properties.enable_buffered_stream();  // Otherwise a whole column chunk is read at once.
    properties.set_buffer_size(
        std::min(input.good_read_bytes / kParquetBuffersPerRead, kMostParquetBufferBytes));
    properties.set_page_checksum_verification(true);
    reader_ = parquet::ParquetFileReader::Open(input.file, properties);
    const parquet::FileMetaData& metadata = *reader_->metadata();
    for (int i = 0; i < metadata.num_columns(); ++i) {
      const parquet::ColumnDescriptor& column = Column(i);
      columns.push_back({NameOfLeaf(*column.schema_node()), TypeOfColumn(column),
                         column.max_repetition_level() > 0});
    }
    // Some writers leave the file's own count at 0.
    for (int i = 0; i < metadata.num_row_groups(); ++i) {
      group_rows.push_back(metadata.RowGroup(i)->num_rows());
    }
  }

  // Parquet stores them as plain integers, and only the Arrow schema in its footer tells.
  void FindDurations() override {
    const parquet::FileMetaData& metadata = *reader_->metadata();
    parquet::arrow::SchemaManifest manifest;
    const arrow::Status status =
        parquet::arrow::SchemaManifest::Make(metadata.schema(), metadata.key_value_metadata(),
                                             parquet::ArrowReaderProperties(), &manifest);
    if (!status.ok()) return;  // The columns can be read without that schema.
    for (const auto& [place, leaf] : manifest.column_index_to_field) {
      if (leaf->field->type()->id() == arrow::Type::DURATION && !columns[place].is_list) {
        columns[place].type = ColumnType::kDuration;
      }
    }
  }

  int64_t WorkingBytes(std::span<const int> used) const override {
    constexpr double kFooterBytesPerChunk = 1000;
    double most = 0;
    for (int i = 0; i < std::ssize(group_rows); ++i) {
      const auto group = reader_->metadata()->RowGroup(i);
      double bytes = 0;
      for (const int place : used) {
        bytes += WorkingBytesOfChunk(Column(place), *group->ColumnChunk(place));
      }
      most = std::max(most, bytes);
    }
    const auto chunks = static_cast<double>(group_rows.size() * columns.size());
    return static_cast<int64_t>(std::clamp(most + kFooterBytesPerChunk * chunks, 0.0, 0x1p50));
  }

  void StartGroup(size_t group, std::span<const int> /*used*/) override {
    unbounded_.clear();
    group_ = reader_->RowGroup(static_cast<int>(group));
  }

  OwnedSource OpenColumn(int place) override {
    const bool may_be_long =
        MayHaveLongValues(Column(place), *group_->metadata()->ColumnChunk(place));
    std::unique_ptr<ParquetSource> source = OpenParquetColumn(*group_, place, may_be_long);
    if (may_be_long || columns[place].is_list) unbounded_.push_back(source.get());
    return source;
  }

  int64_t TakeRows(int64_t most) override {
    for (ParquetSource* source : unbounded_) {
      most = source->RowsWithin(std::min(most, kMostRowsReadAhead), kColumnBytesPerBlock);
    }
    return most;
  }

 private:
  const parquet::ColumnDescriptor& Column(int place) const {
    return *reader_->metadata()->schema()->Column(place);
  }

  std::unique_ptr<parquet::ParquetFileReader> reader_;
  std::shared_ptr<parquet::RowGroupReader> group_;
  std::vector<ParquetSource*> unbounded_;  // The open columns whose rows may have any size.
};

}  // namespace

std::unique_ptr<ColumnarReader> OpenParquetReader(const ColumnarInput& input) {
  return std::make_unique<ParquetReader>(input);
}

}  // namespace shoal
