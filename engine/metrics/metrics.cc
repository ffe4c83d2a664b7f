#include "engine/metrics/metrics.h"

#include "absl/strings/str_join.h"
#include "kernels/runtime/units.h"

namespace shoal {
namespace {

Json FiguresJson(const TaskMetrics& task) {
  Json json = Json::object();
  for (const MetricKind& kind : kMetricKinds) {
    if (kind.IsOf(task.kind)) json[kind.name] = OrNull(task.*kind.figure);
  }
  json["samples"] = task.samples;
  return json;
}

Json TasksJson(int64_t samples, const std::vector<TaskMetrics>& tasks) {
  if (tasks.front().name.empty()) return FiguresJson(tasks.front());
  Json json = {{"samples", samples}};
  for (const TaskMetrics& task : tasks) json["tasks"][task.name] = FiguresJson(task);
  return json;
}

}  // namespace

Json ToJson(const std::optional<Metrics>& metrics) {
  if (!metrics) return nullptr;
  Json json = TasksJson(metrics->samples, metrics->tasks);
  json["skipped_rows"] = metrics->skipped.count;
  if (!metrics->slices) return json;
  Json& slices = json["slices"] = Json::object();
  for (const SliceMetrics& slice : *metrics->slices) {
    slices[slice.value] = TasksJson(slice.samples, slice.tasks);
  }
  return json;
}

std::string DescribeFigures(const Json& task) {
  std::vector<std::string> parts;
  for (const MetricKind& kind : kMetricKinds) {
    const auto value = task.find(kind.name);
    if (value == task.end()) continue;
    if (!value->is_null()) {
      parts.push_back(Cat(kind.title, " ", kind.Format(value->get<double>())));
    } else if (kind.of != MetricKind::Of::kBinaryInGroups) {
      parts.push_back(Cat(kind.title, " ", kind.Format(std::nullopt)));
    }
  }
  return absl::StrJoin(parts, ", ");
}

std::string Describe(const Metrics& metrics) {
  std::string text;
  for (const TaskMetrics& task : metrics.tasks) {
    text += AboutTask(task.name, DescribeFigures(FiguresJson(task)));
    text += task.name.empty() ? ", " : "; ";
  }
  return Cat(text, "on ", Counted(metrics.samples, "sample"),
             metrics.skipped.count > 0
                 ? Cat(", without ", Counted(metrics.skipped.count, "bad row"))
                 : "");
}

std::string AboutTask(const std::string& name, const std::string& message) {
  return name.empty() ? message : Cat("task ", name, ": ", message);
}

}  // namespace shoal
