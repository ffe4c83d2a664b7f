// The readers of a config's sections. Each takes the document's root, reports errors through it,
// and may rely on the sections declared before it.
#pragma once

#include <string_view>

#include "engine/config/config.h"
#include "io/yaml/value.h"

namespace shoal {

inline constexpr std::string_view kWithSyntheticData = "with data.format synthetic";

void ReadData(const YamlValue& root, Config& config);
void ReadOptimizers(const YamlValue& root, Config& config);
void ReadTables(const YamlValue& root, Config& config);
// The keys under `data` that refer to the tables' features.
void ReadSyntheticBags(const YamlValue& root, Config& config);
void ReadModel(const YamlValue& root, Config& config);
void ReadCluster(const YamlValue& root, Config& config);

// A size such as 80GB; empty if it is absent.
std::optional<int64_t> ReadBytes(const YamlValue& value);

// For `optimizer.sparse`, and for a table's own.
Optimizer ReadSparseOptimizer(const YamlValue& keys);

}  // namespace shoal
