// What happens to a YAML file's bytes before the parser sees them.
#pragma once

#include <string>
#include <string_view>

#include "io/yaml/node.h"
#include "kernels/runtime/status.h"

namespace shoal {

// Returns UTF-8 with LF line ends and no byte order mark. Refuses what yaml-cpp would misread or
// report obscurely: tab indentation, control characters and runaway brackets.
absl::StatusOr<std::string> CleanYamlText(std::string_view bytes, const YamlSource& source);

}  // namespace shoal
