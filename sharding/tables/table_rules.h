// What follows from a table's spec, before anything is allocated.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "kernels/runtime/batch.h"
#include "kernels/runtime/status.h"
#include "optim/parameters.h"
#include "sharding/plan.h"

namespace shoal {

// Refuses a table that the kernels could not serve. The message does not name it.
absl::Status CheckTable(const TableSpec& table);

// The table's rule; one without state if it is frozen.
const RuleInfo& RuleOf(const TableSpec& table);

// The bytes of a table's weights and optimizer state.
double TableBytes(const TableSpec& table);

// The bytes of the weights and optimizer state of one row of a shard.
double RowBytes(const TableSpec& table, const Shard& shard);

// The bytes of a keyed table's index for each of its rows; 0 for another table.
double IndexBytesPerRow(const TableSpec& table);

// The index of a cached table stays on the device, since every id of a batch reads it.
constexpr bool IndexIsInHostMemory(Placement placement) { return placement == Placement::kHost; }

// What a rank does with the repeated ids of a feature that reads the table. It may sum their
// gradients only if the update does nothing to a single one.
Repeats RepeatsOf(const TableSpec& table, Pooling pooling);
// Returns the Repeats of each feature.
std::vector<Repeats> RepeatsOf(std::span<const TableSpec> tables,
                               std::span<const FeatureSpec> features);

// The width of a column block. A shard that is cut inside a block is one block.
int BlockDim(const TableSpec& table, const Shard& shard);

// These names are part of the stored formats.
std::string TableTensorName(const TableSpec& table, std::string_view part = "weight");

}  // namespace shoal
