#include "engine/telemetry/metrics_server.h"

#include <arpa/inet.h>
#include <netdb.h>
#include <prometheus/exposer.h>
#include <prometheus/metric_family.h>
#include <unistd.h>

#include <cstring>
#include <forward_list>
#include <nlohmann/json.hpp>

namespace shoal {
namespace {

class ReadingsCollector : public prometheus::Collectable {
 public:
  ReadingsCollector(RunIdentity identity, std::shared_ptr<const Latest<Readings>> readings)
      : identity_(std::move(identity)), readings_(std::move(readings)) {}

  std::vector<prometheus::MetricFamily> Collect() const override {
    return MetricFamilies(identity_, readings_->Read());
  }

 private:
  const RunIdentity identity_;
  const std::shared_ptr<const Latest<Readings>> readings_;
};

class MetricsServer {
 public:
  // A client that falls silent holds one of the threads until its time is up.
  MetricsServer(const std::string& endpoint, std::shared_ptr<ReadingsCollector> collector)
      : collector_(std::move(collector)),
        exposer_({"listening_ports", endpoint, "num_threads", "4", "request_timeout_ms", "5000"}) {
    exposer_.RegisterCollectable(collector_);
  }

 private:
  std::shared_ptr<ReadingsCollector> collector_;
  prometheus::Exposer exposer_;
};

// Prometheus drops a whole scrape for one label that is not UTF-8, as a file name may be.
std::string AsLabelText(const std::string& bytes) {
  using nlohmann::json;
  return json::parse(json(bytes).dump(-1, ' ', false, json::error_handler_t::replace));
}

absl::StatusOr<sockaddr_in> ResolveHost(const std::string& host) {
  const addrinfo hints = {.ai_family = AF_INET, .ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  if (const int error = getaddrinfo(host.c_str(), nullptr, &hints, &found); error != 0) {
    return BadInput("metrics.listen: cannot find the host ", host, ": ", gai_strerror(error));
  }
  sockaddr_in address = {};
  std::memcpy(&address, found->ai_addr, sizeof(address));
  freeaddrinfo(found);
  return address;
}

// Returns an errno, or 0. The server itself gives one message for every failure.
int TryToBind(const sockaddr_in& address) {
  const int probe = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
  if (probe < 0) return errno;
  const int on = 1;
  setsockopt(probe, SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on));
  const bool bound = bind(probe, reinterpret_cast<const sockaddr*>(&address), sizeof(address)) == 0;
  const int error = bound ? 0 : errno;
  close(probe);
  return error;
}

absl::Status ExplainNoServer(const sockaddr_in& address, const std::string& endpoint,
                             const std::exception& failure) {
  const std::string what = Cat("metrics.listen: cannot listen on ", endpoint, ": ");
  switch (const int error = TryToBind(address)) {
    case 0:
      return absl::InternalError(Cat(what, "the HTTP server did not start: ", failure.what()));
    case EADDRINUSE:
      return BadInput(what, "the port is already in use; choose another, with a free port after ",
                      "it for each further rank of a host");
    case EADDRNOTAVAIL:
      return BadInput(what, "that is not an address of this host; 0.0.0.0 stands for all of them");
    default:
      return BadInput(what, std::strerror(error));
  }
}

}  // namespace

absl::Status ServeMetrics(const ListenAddress& address, int local_rank, RunIdentity identity,
                          std::shared_ptr<const Latest<Readings>> readings) {
  const int port = address.port + local_rank;
  if (port > kLastPort) {
    return BadInput("metrics.listen: port ", address.port, " plus the local rank ", local_rank,
                    " is past ", kLastPort, "; choose a lower one");
  }
  SHOAL_ASSIGN_OR_RETURN(sockaddr_in resolved, ResolveHost(address.host));
  resolved.sin_port = htons(port);
  std::array<char, INET_ADDRSTRLEN> host = {};
  const std::string endpoint =
      Cat(inet_ntop(AF_INET, &resolved.sin_addr, host.data(), host.size()), ":", port);

  identity.run = AsLabelText(identity.run);
  identity.hardware = AsLabelText(identity.hardware);
  static auto* const servers = new std::forward_list<MetricsServer>;  // Never destroyed.
  try {
    servers->emplace_front(
        endpoint, std::make_shared<ReadingsCollector>(std::move(identity), std::move(readings)));
  } catch (const std::exception& failure) {
    return ExplainNoServer(resolved, endpoint, failure);
  }
  return absl::OkStatus();
}

}  // namespace shoal
