// One column of one row group.
#pragma once

#include <cstdint>
#include <memory>

#include "io/formats/blocks/typed_column.h"
#include "io/formats/data_file.h"

namespace parquet {
class ColumnDescriptor;
class RowGroupReader;
}  // namespace parquet

namespace shoal {

ColumnType TypeOfColumn(const parquet::ColumnDescriptor& column);

class ParquetSource : public ColumnSource {
 public:
  // How many of the next `most` rows fit in `bytes`, and at least one. It reads ahead to find out,
  // and leaves any failure for Read to report.
  virtual int64_t RowsWithin(int64_t most, int64_t bytes) = 0;
};

// Throws as the library does. `group` outlives the source. Values that `may_be_long` are taken
// from the library a few at a time.
std::unique_ptr<ParquetSource> OpenParquetColumn(parquet::RowGroupReader& group, int column,
                                                 bool may_be_long);

}  // namespace shoal
