// Lets Arrow's readers read an InputFile.
#pragma once

#include <arrow/io/interfaces.h>
#include <arrow/status.h>

#include <memory>

#include "io/files/input_file.h"

namespace shoal {

// Many threads may call ReadAt at once. Each call is one InputFile::Read, so a reader that asks
// for little at a time needs a buffer in between.
std::shared_ptr<arrow::io::RandomAccessFile> AsArrowFile(std::shared_ptr<InputFile> file);

// The error of InputFile::Read that has caused `status`, or OK if it has another cause.
absl::Status ReadFailureIn(const arrow::Status& status);
// The first error of InputFile::Read in a file from AsArrowFile, or OK. This serves readers that
// pass on no more of an error than its text.
absl::Status ReadFailureIn(const arrow::io::RandomAccessFile& file);

}  // namespace shoal
