// Hive's partition folders, such as day=3/, which give every row under them a column.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace shoal {

struct Partition {
  std::string column;
  std::string value;  // Empty for Hive's null.
};

// Returns the partition folders above the file at a path or an address, outermost first. If two
// folders name one column, the inner one counts.
std::vector<Partition> PartitionsOf(std::string_view path);

}  // namespace shoal
