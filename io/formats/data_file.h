// Tells which format a data file has, and opens the binary ones.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "io/formats/blocks/block_file.h"
#include "io/formats/data_spec.h"
#include "kernels/runtime/status.h"

namespace shoal {

// What `shoal init` cannot see in the text of a value. kFloat32 is also any narrower float, and
// kDuration also a time of day. Lists of lists are kUnreadable.
enum class ColumnType { kOther, kFloat32, kFloat, kDuration, kTime, kUnreadable };

struct ColumnInfo {
  std::string name;
  ColumnType type = ColumnType::kOther;
  bool is_list = false;
};

// The binary format that the first bytes of a file show, if any.
std::optional<DataFormat> BinaryFormatOf(std::string_view start);

// As in "this is a Parquet file".
std::string_view NameOfBinaryFile(DataFormat format);

// The format of `spec`, or where that leaves it open, the one that the file's first bytes or its
// name show. Text stays kAuto.
absl::StatusOr<DataFormat> DetectFormat(const DataSpec& spec, const std::string& path);

constexpr bool IsTextFormat(DataFormat format) {
  return format == DataFormat::kAuto || format == DataFormat::kCsv ||
         format == DataFormat::kCriteo || format == DataFormat::kJsonl;
}

constexpr bool IsColumnarFormat(DataFormat format) {
  return format == DataFormat::kParquet || format == DataFormat::kOrc ||
         format == DataFormat::kArrow;
}

// `format` is the detected one, and is not text. Checks that the file has the columns of `spec`,
// which outlives it.
absl::StatusOr<std::unique_ptr<BlockFile>> OpenBlockFile(const DataSpec& spec, DataFormat format,
                                                         const std::string& path,
                                                         const BlockFileOptions& options);

// Whether a file is named as a NumPy file, whose numeric columns are transformed already.
bool IsNumpyName(const std::string& path);

}  // namespace shoal
