// Serves a run's /metrics from a thread of its own.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "engine/http/http_server.h"
#include "engine/telemetry/readings.h"

namespace prometheus {
struct MetricFamily;
}

namespace shoal {

// What stays the same in a process. The texts are UTF-8.
struct RunIdentity {
  std::string run;  // The name of its folder.
  std::string version;
  std::string build;
  std::string hardware;
  int rank = 0;
  int ranks = 1;
  int64_t device_bytes = 0;
  double start_time = 0;  // In Unix seconds.
};

// The metrics of /metrics, as docs/reference/monitoring.md lists them.
// A rank's metrics have its number as a label. The run's have none, and come from rank 0.
std::vector<prometheus::MetricFamily> MetricFamilies(const RunIdentity& identity,
                                                     const Readings& readings);

// Prometheus drops a whole scrape for one label that is not UTF-8, as a file name may be.
std::string AsLabelText(const std::string& bytes);

HttpAnswer MetricsPage(const std::vector<prometheus::MetricFamily>& families);

// Listens on the port of `address` plus `local_rank`, for as long as the result is held.
absl::StatusOr<std::shared_ptr<HttpServer>> ServeMetrics(
    const ListenAddress& address, int local_rank, RunIdentity identity,
    std::shared_ptr<const Latest<Readings>> readings);

}  // namespace shoal
