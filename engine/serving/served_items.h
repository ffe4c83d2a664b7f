// The rows in use of an export's table.
#pragma once

#include <memory>

#include "engine/metrics/items/item_share.h"
#include "engine/serving/served_tables.h"

namespace shoal {

// Every rank has all rows, and ranks against its share of them. The arguments outlive the result.
std::unique_ptr<ItemShare> ItemsOfExport(Cluster& cluster, const ServedTables& tables,
                                         const Config& config, int table);

}  // namespace shoal
