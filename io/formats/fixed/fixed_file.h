// Files whose records all have one size, so that any block of them can be read by itself.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "io/formats/blocks/block_file.h"
#include "io/formats/blocks/typed_column.h"
#include "io/formats/data_file.h"
#include "io/formats/fixed/checksum_pass.h"

namespace shoal {

struct FixedType {
  ValueKind kind = ValueKind::kSigned;
  int bytes = 4;
  bool big_endian = false;
};

// A matrix on disk, with a row for each record.
struct FixedArray {
  std::string path;
  int64_t offset = 0;
  int64_t width = 0;
  int item_bytes = 4;
  bool by_column = false;  // NumPy's Fortran order.
  std::optional<ChecksummedBytes> checksum;
};

struct FixedColumn {
  std::string name;
  size_t array = 0;
  int64_t first_item = 0;
  int32_t items = 1;  // More make a bag.
  FixedType type;
};

struct FixedLayout {
  std::vector<ColumnInfo> Columns() const;

  std::string name;  // What messages call the file, or the files.
  int64_t records = 0;
  std::vector<FixedArray> arrays;
  std::vector<FixedColumn> columns;
};

// Leaves `rows` of the array's `records` one after another, whatever their order on disk.
absl::Status ReadFixedRows(const InputFile& file, const FixedArray& array, int64_t records,
                           int64_t first, int64_t rows, std::vector<char>& bytes);

// `spec` outlives the file and its blocks.
absl::StatusOr<std::unique_ptr<BlockFile>> OpenFixedFile(const DataSpec& spec, FixedLayout layout,
                                                         const BlockFileOptions& options = {});

}  // namespace shoal
