// The table of a model's blocks and tasks, which `inspect` and `plan` print.
#pragma once

#include <string>

#include "io/json.h"

namespace shoal {

// `model` has the lists `blocks` and `tasks`.
std::string BlocksText(const Json& model);

}  // namespace shoal
