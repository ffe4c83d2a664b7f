// Names the columns of a text file, for `shoal init`.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "io/formats/data_spec.h"
#include "kernels/runtime/status.h"

namespace shoal {

struct TextColumns {
  std::vector<std::string> names;  // None if the file is blank.
  std::string delimiter = ",";
  bool has_header = false;
};

// Lists the columns of a file that no config describes yet. The header is the row that has
// `spec.label`; without one, the names are `spec.columns` or Criteo's.
absl::StatusOr<TextColumns> ListTextColumns(const DataSpec& spec, const std::string& path,
                                            std::string_view head, bool head_ends_file);

}  // namespace shoal
