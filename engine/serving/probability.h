// Turns a model's outputs into what users get.
#pragma once

#include <cmath>
#include <span>
#include <string>
#include <vector>

#include "engine/config/config.h"
#include "kernels/runtime/status.h"

namespace shoal {

inline constexpr char kNotFiniteCause[] =
    "a numeric value or the weight of an id is too large for this model, or its training diverged";

inline std::vector<std::string> NamesOfTasks(const Config& config) {
  std::vector<std::string> names;
  names.reserve(config.tasks.size());
  for (const TaskConfig& task : config.tasks) names.push_back(task.name);
  return names;
}

// Takes one sample's outputs. Appends a probability for each binary task, and any other's output.
inline absl::Status AppendPredictions(const Config& config, std::span<const float> outputs,
                                      std::vector<double>& predictions) {
  for (size_t i = 0; i < config.tasks.size(); ++i) {
    const TaskConfig& task = config.tasks[i];
    const double output = outputs[i];
    if (!std::isfinite(output)) {
      return BadInput("the prediction", config.has_named_tasks ? Cat(" of '", task.name, "'") : "",
                      " is not finite; ", kNotFiniteCause);
    }
    predictions.push_back(task.loss == LossKind::kBinary ? 1 / (1 + std::exp(-output)) : output);
  }
  return absl::OkStatus();
}

inline absl::Status BlameCandidate(const absl::Status& status, int64_t candidate) {
  return status.ok() ? status : WithContext(status, Cat("candidate ", candidate));
}

// The same for outputs as [candidate][task], of the candidates after those in `predictions`.
inline absl::Status AppendCandidates(const Config& config, std::span<const float> outputs,
                                     std::vector<double>& predictions) {
  const auto tasks = std::ssize(config.tasks);
  for (int64_t next = std::ssize(predictions) / tasks; !outputs.empty(); ++next) {
    SHOAL_RETURN_IF_ERROR(
        BlameCandidate(AppendPredictions(config, outputs.first(tasks), predictions), next));
    outputs = outputs.subspan(tasks);
  }
  return absl::OkStatus();
}

}  // namespace shoal
