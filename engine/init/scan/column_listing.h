// Lists the columns of all data files, and settles how their text is read.
#pragma once

#include <vector>

#include "engine/init/request.h"

namespace shoal {

// The columns of the source's files and of their partition folders. A header is a row that has one
// of source.spec.labels. Empty files are passed over, as in training.
absl::StatusOr<std::vector<SourceColumn>> ListAllColumns(DataSource& source);

}  // namespace shoal
