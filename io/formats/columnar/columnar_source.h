// An open Parquet, ORC or Arrow file, before any use is made of its columns.
#pragma once

#include <exception>
#include <memory>
#include <new>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "io/files/arrow_file.h"
#include "io/formats/columnar/columnar_reader.h"
#include "io/formats/limits.h"

namespace shoal {

struct ColumnarSource {
  // Turns exceptions into errors, and lets a failed read pass as what it is.
  absl::Status Try(absl::FunctionRef<absl::Status()> call) const {
    absl::Status status;
    try {
      status = call();
    } catch (const std::bad_alloc&) {
      return ReaderOutOfMemory();
    } catch (const std::exception& failure) {
      status = WithContext(Damaged(format, failure.what()), path);
    }
    if (!status.ok()) SHOAL_RETURN_IF_ERROR(file->failure());
    return status;
  }

  DataFormat format;
  std::string path;
  std::shared_ptr<ArrowInputFile> file;
  std::unique_ptr<ColumnarReader> reader;
  std::vector<int64_t> group_starts = {0};  // By group, and then the number of rows.
};

// `log` may be null.
absl::StatusOr<ColumnarSource> OpenColumnarSource(DataFormat format, const std::string& path,
                                                  std::shared_ptr<ReadLog> log);

}  // namespace shoal
