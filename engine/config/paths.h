// Paths in a config start at its folder, or for --set at the working folder; ~/ is the home folder.
#pragma once

#include <string>

#include "io/yaml/value.h"

namespace shoal {

std::string ReadPath(const YamlValue& value);

// A path that may be a glob. Only what the user wrote can act as one, never the folder before it.
std::string ReadPathPattern(const YamlValue& value);

}  // namespace shoal
