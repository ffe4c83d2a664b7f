// What Parquet, ORC and Arrow files have in common: typed columns, in groups of rows that can be
// read by themselves.
#pragma once

#include <arrow/io/type_fwd.h>

#include <cstdint>
#include <memory>
#include <span>
#include <string_view>
#include <vector>

#include "io/formats/blocks/column_decoders.h"
#include "io/formats/data_file.h"

namespace shoal {

// A block is large enough to share out over threads, and small enough for each lane to hold one.
inline constexpr int64_t kColumnarBlockBytes = 4 << 20;
// A block takes about so much of a column of long texts or lists, and at least one row.
inline constexpr int64_t kColumnBytesPerBlock = 1 << 20;
// What the decoders take at once. They would convert any rows beyond it twice.
inline constexpr int64_t kMostRowsReadAhead = 4096;

// Any function here may throw as Arrow does, which means that the file is damaged. A place counts
// in `columns`, and `used` lists the same places in each call.
class ColumnarReader {
 public:
  virtual ~ColumnarReader() = default;

  // About the most memory that reading a group takes, apart from the decoded block.
  virtual int64_t WorkingBytes(std::span<const int> used) const = 0;

  // Sets kDuration in `columns` where that costs more than training has use for.
  virtual void FindDurations() {}

  // Groups come in rising order. The sources of the last one are gone by then.
  virtual void StartGroup(size_t group, std::span<const int> used) = 0;
  virtual OwnedSource OpenColumn(int place) = 0;
  // Chooses how many rows the sources give next, from 1 to `most`, which the group still has.
  virtual int64_t TakeRows(int64_t most) = 0;

  std::vector<ColumnInfo> columns;
  std::vector<int64_t> group_rows;
};

absl::Status Damaged(DataFormat format, std::string_view detail);

struct ColumnarInput {
  std::shared_ptr<arrow::io::RandomAccessFile> file;
  int64_t good_read_bytes = 0;
};

inline constexpr std::string_view kArrowFileMagic = {"ARROW1\0\0", 8};

// Parquet's groups are the row groups, whose columns are read a page at a time.
std::unique_ptr<ColumnarReader> OpenParquetReader(const ColumnarInput& input);
// ORC's groups are the stripes.
std::unique_ptr<ColumnarReader> OpenOrcReader(const ColumnarInput& input);
// Arrow's own format, as a file (which is Feather 2) or a stream. Its groups are the record
// batches, each of which is read whole.
std::unique_ptr<ColumnarReader> OpenIpcReader(const ColumnarInput& input);

}  // namespace shoal
