// Finds the columns of the user and of the request.
#pragma once

#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "engine/init/columns/column_use.h"
#include "engine/init/scan/scan.h"

namespace shoal {

// Places among the source's columns.
struct GroupColumns {
  std::optional<size_t> user;
  // The column of a request, session or query, whose values never recur.
  std::optional<size_t> request;
  std::optional<size_t> of_metrics;  // The column of --group, or else one of the two above.
};

bool IsNamedLikeRequest(std::string_view name);

// It fails only if the column of --group can be none.
absl::StatusOr<GroupColumns> FindGroupColumns(const DataSource& source, const DataScan& scan);

// The few columns of ids that are likeliest to name users and items.
std::vector<size_t> ListTellingIds(const DataSource& source, const DataScan& scan,
                                   std::span<const ColumnUse> uses);

}  // namespace shoal
