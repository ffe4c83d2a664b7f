#include "engine/config/monitor.h"

#include <algorithm>
#include <vector>

#include "absl/strings/str_join.h"

namespace shoal {
namespace {

absl::StatusOr<int> FindMonitoredTask(const Config& config, const std::string& name) {
  std::vector<std::string> names;
  for (const TaskConfig& task : config.tasks) {
    if (task.name == name) return static_cast<int>(names.size());
    names.push_back(task.name);
  }
  return BadInput("there is no task '", name, "'; ",
                  config.has_named_tasks ? Cat("the tasks are ", absl::StrJoin(names, ", "))
                                         : "with data.label, name the metric alone");
}

std::vector<std::string> NamesOfMetrics(LossKind loss) {
  const TaskKind task = IsMatching(loss)     ? TaskKind::kMatching
                        : IsRegression(loss) ? TaskKind::kRegression
                                             : TaskKind::kBinary;
  std::vector<std::string> names;
  for (const MetricKind& kind : kMetricKinds) {
    if (kind.IsOf(task)) names.emplace_back(kind.name);
  }
  return names;
}

Monitor MonitorOfTotalLoss(const Config& config) {
  std::vector<float> weights;
  for (const TaskConfig& task : config.tasks) weights.push_back(task.weight);
  Monitor monitor = {.metric = &kTotalLoss, .name = kTotalLoss.name};
  monitor.settings = Cat("the task weights ", absl::StrJoin(weights, ", "));
  if (config.data.negative_rate != 1) {
    monitor.settings += Cat(" and data.negative_rate ", config.data.negative_rate);
  }
  return monitor;
}

}  // namespace

absl::StatusOr<Monitor> FindMonitor(const Config& config) {
  const std::string& text = config.train.monitor;
  if (text == kTotalLoss.name) return MonitorOfTotalLoss(config);
  const size_t dot = text.rfind('.');
  Monitor monitor;
  if (dot != std::string::npos) {
    SHOAL_ASSIGN_OR_RETURN(monitor.task, FindMonitoredTask(config, text.substr(0, dot)));
  }
  const TaskConfig& task = config.tasks[monitor.task];
  const std::vector<std::string> names = NamesOfMetrics(task.loss);
  const std::string metric = text == "auc" ? names.front() : text.substr(dot + 1);
  monitor.metric = MetricNamed(metric);
  if (std::ranges::count(names, metric) == 0) {
    return BadInput(
        config.has_named_tasks ? Cat("the task ", task.name) : "a binary task", " has no metric '",
        metric, "'; expected one of ", absl::StrJoin(names, ", "),
        config.tasks.size() > 1 ? ", or TASK.METRIC for another task, or loss for all" : "");
  }
  if (monitor.metric->of == MetricKind::Of::kBinaryInGroups && config.data.spec.group.empty()) {
    return BadInput(metric, " needs data.group");
  }
  monitor.name = config.has_named_tasks ? Cat(task.name, ".", metric) : metric;
  std::vector<std::string> settings;
  if (monitor.metric->of == MetricKind::Of::kBinaryInGroups) {
    settings.push_back(Cat("data.group ", config.data.spec.group));
  }
  // The rate shifts all logits alike, and weighs all negatives alike, which leaves one task's AUC.
  if (config.data.negative_rate != 1 && monitor.name != "auc") {
    settings.push_back(Cat("data.negative_rate ", config.data.negative_rate));
  }
  monitor.settings = absl::StrJoin(settings, " and ");
  return monitor;
}

}  // namespace shoal
