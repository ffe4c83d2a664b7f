// Finds the bags that hold another column's ids, as a user's history holds those of the item.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "engine/init/columns/column_use.h"

namespace shoal {

// What target attention can read.
struct History {
  std::string column;
  std::string query;  // The column of single ids, whose table the history can share.
  int64_t max_length = 0;
};

// `profiles` has an entry for each of `uses`. The column `group` is the user, and so no query.
std::vector<History> FindHistories(std::span<const ColumnUse> uses,
                                   std::span<const ColumnProfile> profiles,
                                   const std::string& group);

}  // namespace shoal
