// Reads the JSON of an inference request without storing its tensors' values.
#pragma once

#include <cstdint>
#include <nlohmann/json.hpp>
#include <string_view>
#include <variant>

#include "absl/functional/function_ref.h"
#include "kernels/runtime/status.h"

namespace shoal {

// Follows the values of each inner list in a nested `data`.
struct RowEnd {};
// Only negative integers are int64_t.
using DataEvent =
    std::variant<RowEnd, std::nullptr_t, bool, int64_t, uint64_t, double, std::string_view>;
// `input` counts in the request's `inputs`.
using OnData = absl::FunctionRef<absl::Status(size_t input, const DataEvent&)>;

// Returns the document with each input's `data` as an empty list, whose values go to `on_data`.
// The rest is bounded in depth and size. NaN, which Python writes for a missing number, is null.
absl::StatusOr<nlohmann::json> ReadJsonOutline(std::string_view text, OnData on_data);

// Null if `object` is no object, lacks the key, or has null under it.
const nlohmann::json* FindMember(const nlohmann::json& object, const char* key);
// The same for a key among the `parameters` of a request, an input or an output.
const nlohmann::json* FindParameter(const nlohmann::json& owner, const char* key);

}  // namespace shoal
