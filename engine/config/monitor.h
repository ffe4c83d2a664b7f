// The figure that train.monitor names.
#pragma once

#include <string>

#include "engine/config/config.h"
#include "engine/metrics/metric_kinds.h"

namespace shoal {

// The losses of all tasks together. No task has it as a figure.
inline constexpr MetricKind kTotalLoss = {"loss", "loss", nullptr, MetricKind::Of::kBinary,
                                          MetricKind::Best::kLowest};

struct Monitor {
  bool is_total_loss() const { return metric == &kTotalLoss; }

  int task = 0;  // The first, for the total loss.
  const MetricKind* metric = nullptr;
  std::string name;  // TASK.METRIC, or just METRIC under data.label, or `loss`.
  // The other keys that its values depend on, as in "data.group user". Empty for none.
  std::string settings;
};

// Fails for a figure that the config's evaluations cannot give, which ReadConfig refuses.
absl::StatusOr<Monitor> FindMonitor(const Config& config);

}  // namespace shoal
