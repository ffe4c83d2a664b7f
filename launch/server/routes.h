// Which path gets which answer.
#pragma once

#include "launch/server/export_watcher.h"
#include "launch/server/scoring_pool.h"

namespace shoal {

// The handler of a server's requests.
struct Routes {
  void operator()(HttpRequest request, HttpServer::Respond respond) const;

  const HttpServer& http;
  const CurrentModel& current;
  ScoringPool& pool;
  const ExportWatcher& watcher;
};

// The page of /metrics, as docs/reference/serving.md lists it.
HttpAnswer ServerMetrics(const Routes& server);

}  // namespace shoal
