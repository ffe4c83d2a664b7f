// The HOST:PORT on which a server listens.
#pragma once

#include <string>

#include "kernels/runtime/status.h"

namespace shoal {

inline constexpr int kLastPort = 65535;

struct ListenAddress {
  std::string host;  // A name, or an IPv4 address.
  int port = 0;
};

// Checks only the form. Port 0 asks for any free one.
absl::StatusOr<ListenAddress> ParseListenAddress(const std::string& text, int least_port = 1);

}  // namespace shoal
