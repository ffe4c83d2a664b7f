#pragma once

#include "io/json.h"

namespace shoal {

// The version of each library that this process runs on, by name, or why it does not load.
Json LibraryVersions();

}  // namespace shoal
