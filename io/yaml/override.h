// The --set option.
#pragma once

#include <string_view>

#include "io/yaml/node.h"
#include "kernels/runtime/status.h"

namespace shoal {

// Applies "a.b=VALUE", where VALUE is YAML and replaces the whole value; `null` unsets the key.
// A key that holds dots is found if it exists, and can always be quoted: tables."a.b".dim=8.
absl::Status ApplyYamlOverride(std::string_view assignment, YamlNode& root);

}  // namespace shoal
