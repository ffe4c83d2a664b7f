// The figure that train.monitor names.
#pragma once

#include <string>

#include "engine/config/config.h"
#include "engine/metrics/metric_kinds.h"

namespace shoal {

struct Monitor {
  int task = 0;
  const MetricKind* metric = nullptr;
  std::string name;  // TASK.METRIC, or just METRIC under data.label.
  // The other keys that its values depend on, as in "data.group user". Empty for none.
  std::string settings;
};

// Fails for a figure that the config's evaluations cannot give, which ReadConfig refuses.
absl::StatusOr<Monitor> FindMonitor(const Config& config);

}  // namespace shoal
