// Turns the `inputs` of an inference request into columns.
#pragma once

#include <string_view>

#include "launch/server/protocol/infer_request.h"
#include "launch/server/protocol/json_outline.h"

namespace shoal {

struct InputTensors {
  ColumnRequest inputs;
  nlohmann::json outline;  // The rest of the request, as ReadJsonOutline gives it.
};

// `binary` is what follows the JSON in the body.
absl::StatusOr<InputTensors> ReadInputTensors(std::string_view json, std::string_view binary,
                                              const InferLimits& limits);

}  // namespace shoal
