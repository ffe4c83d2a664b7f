#pragma once

#include <set>
#include <string>
#include <vector>

#include "io/formats/cells/cell_splitter.h"

namespace shoal {

// Each list is a line of CSV, so that an item with a comma can be quoted.
inline absl::StatusOr<std::vector<std::string>> SplitFlagLists(
    const char* flag, const std::vector<std::string>& lists) {
  std::vector<std::string> items;
  std::set<std::string> seen;
  CellSplitter splitter;
  for (const std::string& list : lists) {
    SHOAL_RETURN_IF_ERROR(WithContext(splitter.Split(list, {}), flag));
    for (const std::string_view item : splitter.cells()) {
      if (item.empty()) return BadInput(flag, " '", list, "': an item is empty");
      if (!seen.emplace(item).second) return BadInput(flag, ": '", item, "' is given twice");
      items.emplace_back(item);
    }
  }
  return items;
}

}  // namespace shoal
