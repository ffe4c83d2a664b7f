// Strict YAML parsing: one document, unique keys, no tags but !!binary, and bounded size and depth.
#pragma once

#include <string>
#include <string_view>

#include "io/yaml/node.h"
#include "kernels/runtime/status.h"

namespace shoal {

// Text without a document gives a null node.
absl::StatusOr<YamlNode> ParseYaml(std::string_view bytes, const YamlSource& source);

absl::StatusOr<YamlNode> ReadYamlFile(const std::string& path);

// Returns UTF-8 with LF line ends and no byte order mark. Refuses what yaml-cpp would misread or
// report obscurely: tab indentation, control characters and runaway brackets.
absl::StatusOr<std::string> CleanYamlText(std::string_view bytes, const YamlSource& source);

// Applies "a.b=VALUE", where VALUE is YAML and replaces the whole value; `null` unsets the key.
// A key that holds dots is found if it exists, and can always be quoted: tables."a.b".dim=8.
absl::Status ApplyYamlOverride(std::string_view assignment, YamlNode& root);

}  // namespace shoal
