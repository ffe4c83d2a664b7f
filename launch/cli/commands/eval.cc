#include <algorithm>
#include <utility>

#include "engine/metrics/metric_kinds.h"
#include "launch/cli/commands/commands.h"

namespace shoal {
namespace {

// Grouped metrics are left out unless they have a value.
bool IsShown(const MetricKind& kind, const Json& figures) {
  return figures.contains(kind.name) &&
         (kind.of != MetricKind::Of::kBinaryInGroups || !figures[kind.name].is_null());
}

std::string FigureText(const MetricKind& kind, const Json& figures) {
  if (!figures.contains(kind.name)) return "";
  const Json& value = figures[kind.name];
  return kind.Format(value.is_null() ? std::nullopt : std::optional(value.get<double>()));
}

// A line of a table: the cells that name it, and a task's JSON.
using NamedFigures = std::pair<TextRow, const Json*>;

// Adds a line for each task of `metrics`, which is the result or a slice.
void AddTaskLines(const TextRow& names, const Json& metrics, std::vector<NamedFigures>& lines) {
  if (!metrics.contains("tasks")) {
    lines.emplace_back(names, &metrics);
    return;
  }
  for (const auto& task : metrics["tasks"].items()) {
    lines.emplace_back(names, &task.value()).first.push_back(task.key());
  }
}

std::string FiguresTable(TextRow heading, const std::vector<NamedFigures>& lines) {
  std::string sides = std::string(heading.size(), 'l') + 'r';
  heading.emplace_back("samples");
  std::vector<TextRow> rows = {{}, heading};
  for (const auto& [names, figures] : lines) {
    rows.emplace_back(names).push_back((*figures)["samples"].dump());
  }
  for (const MetricKind& kind : kMetricKinds) {
    const auto shows_it = [&](const NamedFigures& line) { return IsShown(kind, *line.second); };
    if (std::ranges::none_of(lines, shows_it)) continue;
    sides += 'r';
    rows[1].emplace_back(kind.title);
    for (size_t i = 0; i < lines.size(); ++i) {
      rows[i + 2].push_back(FigureText(kind, *lines[i].second));
    }
  }
  return AlignColumns(rows, {sides});
}

std::string EvalText(const Json& result, const std::string& slice_column) {
  std::vector<TextRow> fields = {{"samples", result["samples"].dump()}};
  if (result["skipped_rows"] > 0) fields.push_back({"skipped rows", result["skipped_rows"].dump()});
  for (const MetricKind& kind : kMetricKinds) {
    if (IsShown(kind, result)) fields.push_back({kind.title, FigureText(kind, result)});
  }
  std::string text = AlignColumns(fields, {"ll"});
  TextRow heading;
  if (result.contains("tasks")) {
    heading = {"task"};
    std::vector<NamedFigures> lines;
    AddTaskLines({}, result, lines);
    text += FiguresTable(heading, lines);
  }
  if (!result.contains("slices")) return text;
  heading.insert(heading.begin(), slice_column);
  std::vector<NamedFigures> lines;
  for (const auto& slice : result["slices"].items()) {
    AddTaskLines({slice.key().empty() ? "(empty)" : slice.key()}, slice.value(), lines);
  }
  return text + FiguresTable(heading, lines);
}

}  // namespace

int Eval(const ScoreRequest& request, const EvalOptions& options, bool json) {
  return RunOnAllRanks(json, [&](Engine& engine) {
    return ToReport(engine.Evaluate(request, options),
                    [&](const Json& result) { return EvalText(result, options.slice); });
  });
}

}  // namespace shoal
