#include "engine/config/listen_address.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"

namespace shoal {

absl::StatusOr<ListenAddress> ParseListenAddress(const std::string& text, int least_port) {
  if (text.starts_with('[') || text.find("::") != std::string::npos) {
    return BadInput(text, " is an IPv6 address, and Shoal listens only on IPv4");
  }
  const size_t colon = text.find(':');
  ListenAddress address = {.host = text.substr(0, colon)};
  const std::string port = colon == std::string::npos ? "" : text.substr(colon + 1);
  const auto in_host = [](char c) {
    return absl::ascii_isalnum(c) || c == '.' || c == '-' || c == '_';
  };
  if (address.host.empty() || !std::ranges::all_of(address.host, in_host) || port.empty() ||
      !std::ranges::all_of(port, absl::ascii_isdigit)) {
    return BadInput("expected HOST:PORT, such as 127.0.0.1:9464 for this host alone or ",
                    "0.0.0.0:9464 for all, not ", text);
  }
  if (!absl::SimpleAtoi(port, &address.port) || address.port < least_port ||
      address.port > kLastPort) {
    return BadInput("the port must be from ", least_port, " to ", kLastPort, ", not ", port);
  }
  return address;
}

}  // namespace shoal
