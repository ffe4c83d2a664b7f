// What `inspect` and `plan` say of a model's blocks and tasks.
#pragma once

#include "engine/config/config.h"
#include "io/json.h"

namespace shoal {

// An object with the lists `blocks` and `tasks`.
Json BlocksAndTasksJson(const Config& config);

}  // namespace shoal
