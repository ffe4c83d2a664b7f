// The names, types and labels of the server's metrics. No label has a client's text.
#include "engine/telemetry/prometheus/metrics_server.h"
#include "engine/telemetry/prometheus/series_list.h"
#include "launch/server/routes.h"

namespace shoal {

HttpAnswer ServerMetrics(const Routes& server) {
  std::vector<prometheus::MetricFamily> families;
  SeriesList list(families, {});
  const std::shared_ptr<const LoadedModel> model = server.current.Get();
  list.Gauge("shoal_server_model_info", "Always 1; the labels name the export that is served.", 1,
             {{"model", AsLabelText(model->card.name)},
              {"version", AsLabelText(model->card.version)},
              {"checksum", model->card.checksum}});
  list.Counter("shoal_server_model_swaps_total", "Times that another export was taken up.",
               server.watcher.swaps());
  list.Counter("shoal_server_refused_exports_total", "Exports that could not be taken up.",
               server.watcher.refusals());

  HttpCounts http = server.http.counts();
  for (const int status : {200, 400, 503}) http.answers.emplace(status, 0);  // For rate().
  for (const auto& [status, count] : http.answers) {
    list.Counter("shoal_server_requests_total", "Answers on any path, by their HTTP status.", count,
                 {{"code", Cat(status)}});
  }
  list.Gauge("shoal_server_connections", "Open connections.", http.connections);
  list.Gauge("shoal_server_buffered_bytes", "Bytes of open requests and unsent answers.",
             http.buffered_bytes);

  const ScoringCounts scoring = server.pool.counts();
  list.Histogram("shoal_server_infer_duration_seconds",
                 "Time from a request's last byte to its predictions.", scoring.times);
  list.Counter("shoal_server_candidates_total", "Candidates that were scored.", scoring.candidates);
  list.Counter("shoal_server_batches_total", "Batches that the model has run.", scoring.batches);
  list.Gauge("shoal_server_queued_requests", "Requests that wait for a worker.", scoring.queued);
  list.AddProcessUsage();
  return MetricsPage(families);
}

}  // namespace shoal
