// The HOST:PORT on which a server listens.
#pragma once

#include <string>

#include "kernels/runtime/status.h"

namespace shoal {

inline constexpr int kLastPort = 65535;

struct ListenAddress {
  bool is_ipv6() const { return host.find(':') != std::string::npos; }
  // HOST:PORT as in a URL, where an IPv6 address stands in brackets.
  std::string Text() const { return is_ipv6() ? Cat("[", host, "]:", port) : Cat(host, ":", port); }

  std::string host;  // A name, or an IPv4 or IPv6 address.
  int port = 0;
};

// Parses what Text gives, and looks up no name. Port 0 asks for any free one.
absl::StatusOr<ListenAddress> ParseListenAddress(const std::string& text, int least_port = 1);

}  // namespace shoal
