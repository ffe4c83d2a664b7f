// The protocol's types of tensors, and their values in JSON and in binary form.
#pragma once

#include <cstdint>
#include <string_view>

#include "io/formats/blocks/typed_column.h"
#include "launch/server/protocol/json_outline.h"

namespace shoal {

struct TensorType {
  std::string_view name;
  ValueKind kind = ValueKind::kText;
  // The size of a value in binary form, or for BYTES of the length before each value.
  int bytes = 0;
  void (*read)(std::string_view bytes, TypedValues& values) = nullptr;  // Null for BYTES.
};

absl::StatusOr<const TensorType*> FindTensorType(std::string_view name);

// Checks that `bytes` has exactly `count` values before it takes memory for them.
absl::Status ReadBinaryValues(const TensorType& type, std::string_view bytes, int64_t count,
                              TypedValues& values);

// `values` has the type's kind. Integers and BOOL have no missing value, so a tensor of them that
// has a null must be kText, and gets its values spelt out.
absl::Status AppendJsonValue(const TensorType& type, const DataEvent& value, TypedValues& values);

}  // namespace shoal
