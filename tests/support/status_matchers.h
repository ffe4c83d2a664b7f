#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <stdexcept>
#include <string>
#include <utility>

#include "kernels/runtime/status.h"

namespace shoal {

// Fails the test by throwing, so that it also works in helpers that return a value.
inline void Must(const absl::Status& status) {
  if (!status.ok()) throw std::runtime_error(status.ToString());
}
template <typename T>
T Must(absl::StatusOr<T> result) {
  Must(result.status());
  return *std::move(result);
}

// Matches an absl::Status that blames the user's input and mentions every one of `parts`.
template <typename... Parts>
auto IsBadInput(const Parts&... parts) {
  return testing::AllOf(
      testing::Property(&absl::Status::code, absl::StatusCode::kInvalidArgument),
      testing::ResultOf([](const absl::Status& status) { return std::string(status.message()); },
                        testing::HasSubstr(parts))...);
}

}  // namespace shoal
