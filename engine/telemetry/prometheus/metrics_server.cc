#include "engine/telemetry/prometheus/metrics_server.h"

#include <prometheus/metric_family.h>
#include <prometheus/text_serializer.h>

#include <nlohmann/json.hpp>
#include <utility>

namespace shoal {
namespace {

// Each connection takes a file descriptor, and a run without any left could not save.
constexpr HttpLimits kScrapeLimits = {
    .body_bytes = 16 << 10, .connections = 256, .request_seconds = 5};

}  // namespace

std::string AsLabelText(const std::string& bytes) {
  using nlohmann::json;
  return json::parse(json(bytes).dump(-1, ' ', false, json::error_handler_t::replace));
}

HttpAnswer MetricsPage(const std::vector<prometheus::MetricFamily>& families) {
  const prometheus::Serializer& serializer = prometheus::TextSerializer();
  return {.body = serializer.Serialize(families),
          .content_type = "text/plain; version=0.0.4; charset=utf-8"};
}

absl::StatusOr<std::shared_ptr<HttpServer>> ServeMetrics(
    const ListenAddress& address, int local_rank, RunIdentity identity,
    std::shared_ptr<const Latest<Readings>> readings) {
  const int port = address.port + local_rank;
  if (port > kLastPort) {
    return BadInput("metrics.listen: port ", address.port, " plus the local rank ", local_rank,
                    " is past ", kLastPort, "; choose a lower one");
  }
  const std::string context =
      local_rank == 0 ? "metrics.listen" : Cat("metrics.listen plus the local rank ", local_rank);
  auto server = HttpServer::Bind({address.host, port}, kScrapeLimits);
  SHOAL_RETURN_IF_ERROR(WithContext(server.status(), context));

  identity.run = AsLabelText(identity.run);
  identity.hardware = AsLabelText(identity.hardware);
  auto handler = [identity = std::move(identity), readings = std::move(readings)](
                     const HttpRequest& request, const HttpServer::Respond& respond) {
    const bool scrapes =
        request.path == "/metrics" && (request.method == "GET" || request.method == "HEAD");
    HttpAnswer answer = scrapes ? MetricsPage(MetricFamilies(identity, readings->Read()))
                                : HttpError(404, "there is only GET /metrics");
    answer.ends_connection = true;
    respond(std::move(answer));
  };
  SHOAL_RETURN_IF_ERROR(WithContext((*server)->Start(std::move(handler)), context));
  return *std::move(server);
}

}  // namespace shoal
