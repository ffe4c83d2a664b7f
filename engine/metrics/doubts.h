// The warnings that go with an evaluation.
#pragma once

#include <string>
#include <vector>

#include "engine/metrics/metrics.h"

namespace shoal {

// A warning, with its likely cause, for each figure that sampling noise does not explain.
std::vector<std::string> DoubtsAbout(const std::vector<TaskMetrics>& tasks);

// A warning for each task whose main figures the data leaves undefined. `data` names it, as in "the
// evaluation data", and `group` is its group column, or empty.
std::vector<std::string> WhyFiguresAreMissing(const std::vector<TaskMetrics>& tasks,
                                              const std::string& data, const std::string& group);

}  // namespace shoal
