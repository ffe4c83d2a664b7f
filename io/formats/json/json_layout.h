// Works out from the start of a text file whether it is JSON Lines, and which columns it has.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "io/formats/data_file.h"
#include "io/formats/text/text_layout.h"

namespace shoal {

// Also true of JSON in other forms, which the functions below name and refuse.
bool IsJsonText(const DataSpec& spec, std::string_view path, std::string_view head);

// The keys of the lines in `head`. None if the file is blank.
absl::StatusOr<std::vector<ColumnInfo>> ListJsonColumns(const std::string& path,
                                                        std::string_view head, bool head_ends_file);

absl::StatusOr<TextLayout> DetectJsonLayout(const DataSpec& spec, const std::string& path,
                                            std::string_view head, bool head_ends_file);

}  // namespace shoal
