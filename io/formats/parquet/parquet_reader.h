// Parquet. Its groups are the row groups, whose columns are read a page at a time.
#pragma once

#include <memory>

#include "io/formats/columnar/columnar_reader.h"

namespace shoal {

std::unique_ptr<ColumnarReader> OpenParquetReader(const ColumnarInput& input);

}  // namespace shoal
