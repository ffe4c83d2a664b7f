// Error plumbing. kInvalidArgument means that the user's command, config or data is at fault, and
// becomes exit status 2; every other code becomes 1.
#pragma once

#include <string_view>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "kernels/runtime/check.h"

namespace shoal {

// Debian's Abseil has a string_view of its own, to which std::string_view does not convert.
inline absl::string_view ToAbsl(std::string_view text) { return {text.data(), text.size()}; }
template <typename T>
const T& ToAbsl(const T& value) {
  return value;
}

// absl::StrCat that also takes std::string_view.
template <typename... Parts>
std::string Cat(const Parts&... parts) {
  return absl::StrCat(ToAbsl(parts)...);
}

template <typename... Parts>
absl::Status BadInput(const Parts&... parts) {
  return absl::InvalidArgumentError(Cat(parts...));
}

// Puts "context: " before the message of an error.
inline absl::Status WithContext(const absl::Status& status, std::string_view context) {
  return status.ok() ? status : absl::Status(status.code(), Cat(context, ": ", status.message()));
}

}  // namespace shoal

#define SHOAL_RETURN_IF_ERROR(...)                                                          \
  do {                                                                                      \
    if (absl::Status shoal_status = (__VA_ARGS__); !shoal_status.ok()) return shoal_status; \
  } while (false)

#define SHOAL_PASTE_TOKENS(a, b) a##b
#define SHOAL_PASTE(a, b) SHOAL_PASTE_TOKENS(a, b)

// NOLINTBEGIN(bugprone-macro-parentheses): `target` may be a declaration.
#define SHOAL_ASSIGN_OR_RETURN(target, ...)                  \
  auto SHOAL_PASTE(shoal_result_, __LINE__) = (__VA_ARGS__); \
  if (!SHOAL_PASTE(shoal_result_, __LINE__).ok())            \
    return SHOAL_PASTE(shoal_result_, __LINE__).status();    \
  target = *std::move(SHOAL_PASTE(shoal_result_, __LINE__))
// NOLINTEND(bugprone-macro-parentheses)
