// The settings of `shoal serve`. See docs/reference/serving.md.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "engine/http/http_server.h"

namespace shoal {

struct ServeOptions {
  std::string model;  // With `watch`, it is served only while that folder has no good export.
  std::string watch;
  std::string listen = "127.0.0.1:8000";
  std::string name = "model";
  std::vector<std::string> overrides;  // As for `predict`.
  std::optional<int> workers;
  int threads = 1;  // The CPU threads of each worker.
  bool map_tables = false;
  HttpLimits http;
  int64_t candidates = 65'536;
  double score_seconds = 30;  // From a request's last byte to the start of its last pass.
};

}  // namespace shoal
