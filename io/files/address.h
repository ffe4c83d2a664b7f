// Addresses such as s3://bucket/key, as text. Nothing here uses the network.
#pragma once

#include <string>
#include <string_view>

#include "kernels/runtime/status.h"

namespace shoal {

// Cuts each address in the text that has a user, a password or a query down to its scheme.
std::string WithoutSecrets(std::string_view text);

// Bad input unless data can be read from the path, address or glob. The error repeats no secret.
absl::Status CheckDataAddress(std::string_view path);

// Bad input if this is an address. It is for the paths of everything but data.
absl::Status CheckLocalPath(std::string_view path);

}  // namespace shoal
