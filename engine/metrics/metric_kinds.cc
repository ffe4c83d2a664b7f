#include "engine/metrics/metric_kinds.h"

#include <cmath>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"

namespace shoal {
namespace {

const MetricKind* MetricOfMonitor(std::string_view monitor) {
  return MetricNamed(monitor.substr(monitor.rfind('.') + 1));
}

}  // namespace

bool MetricKind::IsOf(TaskKind task) const {
  if (of == Of::kMatching) return task == TaskKind::kMatching;
  return task == (of == Of::kRegression ? TaskKind::kRegression : TaskKind::kBinary);
}

bool MetricKind::Beats(double value, const std::optional<double>& other) const {
  if (!other) return true;
  if (best == Best::kNearestToOne) return std::abs(std::log(value)) < std::abs(std::log(*other));
  return best == Best::kHighest ? value > *other : value < *other;
}

std::string MetricKind::Format(const std::optional<double>& value) const {
  if (!value) return "none";
  // An error has the unit of its label, and so any size.
  return of == Of::kRegression ? absl::StrFormat("%.5g", *value) : absl::StrFormat("%.4f", *value);
}

const MetricKind* MetricNamed(std::string_view name) {
  for (const MetricKind& kind : kMetricKinds) {
    if (kind.name == name) return &kind;
  }
  return nullptr;
}

std::string MonitorTitle(std::string_view monitor) {
  const MetricKind* kind = MetricOfMonitor(monitor);
  if (kind == nullptr) return std::string(monitor);  // A later release may have stored it.
  const size_t dot = monitor.rfind('.');
  if (dot == std::string_view::npos) return kind->title;
  return absl::StrCat(kind->title, " of ", std::string(monitor.substr(0, dot)));
}

std::string FormatMonitored(std::string_view monitor, double value) {
  const MetricKind* kind = MetricOfMonitor(monitor);
  return kind != nullptr ? kind->Format(value) : absl::StrCat(value);
}

}  // namespace shoal
