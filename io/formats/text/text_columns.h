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
  // How many of the first rows have a cell for each name, and how many do not.
  size_t fitting_rows = 0;
  size_t other_rows = 0;
};

// Lists the columns of a file that no config describes yet. The header is the row that has
// most of the labels; without one, the names are `spec.columns` or Criteo's. If a label is a
// partition column, a first row without numbers is the header.
absl::StatusOr<TextColumns> ListTextColumns(const DataSpec& spec, const std::string& path,
                                            std::string_view head, bool head_ends_file);

}  // namespace shoal
