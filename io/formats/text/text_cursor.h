// Reads and surveys a file of text for file_cursor.h, which describes the arguments.
#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "io/formats/file_cursor.h"

namespace shoal {

absl::StatusOr<std::unique_ptr<RecordSource>> OpenTextCursor(const DataSpec& spec,
                                                             const std::string& path,
                                                             const CursorOptions& options);

absl::StatusOr<FileSurvey> SurveyText(const DataSpec& spec, const std::string& path,
                                      int64_t sample_bytes);

}  // namespace shoal
