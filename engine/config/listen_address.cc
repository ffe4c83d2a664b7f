#include "engine/config/listen_address.h"

#include <arpa/inet.h>

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"

namespace shoal {
namespace {

bool IsIpv6Address(const std::string& host) {
  in6_addr parsed = {};
  return inet_pton(AF_INET6, host.c_str(), &parsed) == 1;
}

bool IsHostNameOrIpv4(const std::string& host) {
  return !host.empty() && std::ranges::all_of(host, [](char c) {
    return absl::ascii_isalnum(c) || c == '.' || c == '-' || c == '_';
  });
}

}  // namespace

absl::StatusOr<ListenAddress> ParseListenAddress(const std::string& text, int least_port) {
  const size_t colon = text.rfind(':');
  const std::string host = text.substr(0, colon);
  const std::string port = colon == std::string::npos ? "" : text.substr(colon + 1);
  const bool in_brackets = host.starts_with('[') && host.ends_with(']');
  ListenAddress address = {.host = in_brackets ? host.substr(1, host.size() - 2) : host};
  if (!(in_brackets ? IsIpv6Address(address.host) : IsHostNameOrIpv4(host)) || port.empty() ||
      !std::ranges::all_of(port, absl::ascii_isdigit)) {
    if (text.starts_with('[') || text.find("::") != std::string::npos) {
      return BadInput("expected [ADDRESS]:PORT for IPv6, such as [::1]:9464, not ", text);
    }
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
