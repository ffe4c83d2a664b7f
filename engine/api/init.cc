#include <algorithm>
#include <cmath>
#include <filesystem>
#include <fstream>
#include <utility>

#include "engine/api/catch_failure.h"
#include "engine/api/engine.h"
#include "engine/api/results.h"
#include "engine/saved/run_layout.h"
#include "io/files/output_file.h"

namespace shoal {
namespace {

namespace fs = std::filesystem;

bool HoldsOtherText(const std::string& path, const std::string& text) {
  std::error_code error;
  if (!fs::is_regular_file(path, error) || fs::is_empty(path, error)) return false;
  std::string held(text.size() + 1, '\0');
  std::ifstream file(path, std::ios::binary);
  held.resize(file.read(held.data(), std::ssize(held)).gcount());
  return held != text;
}

// Returns the text written.
absl::StatusOr<std::string> SaveDraft(const Draft& draft, const std::string& path, bool force) {
  SHOAL_RETURN_IF_ERROR(CheckNotAnInput(path, draft.files));
  SHOAL_RETURN_IF_ERROR(CheckNotAnInput(path, draft.eval_files));
  SHOAL_RETURN_IF_ERROR(CheckOutputPlace(path, draft.split.eval));
  SHOAL_RETURN_IF_ERROR(CheckOutputPlace(path, draft.data));
  const fs::path folder = fs::absolute(path).parent_path();
  std::error_code ignored;  // Opening the file says what is wrong.
  fs::create_directories(folder, ignored);
  SHOAL_ASSIGN_OR_RETURN(const std::unique_ptr<OutputFile> file, OutputFile::Open(path));
  const std::string yaml = DraftYaml(draft, file->is_standard_output() ? "" : folder);
  if (!force && HoldsOtherText(path, yaml)) {
    return BadInput(path, " exists; name another file with --out, or replace it with --force");
  }
  SHOAL_RETURN_IF_ERROR(file->Write(yaml));
  SHOAL_RETURN_IF_ERROR(file->Finish());
  return yaml;
}

Json TextOrNull(const std::string& text) { return text.empty() ? Json() : Json(text); }

Json SplitJson(const SplitChoice& split) {
  return {{"kind", split.kind()},
          {"column", TextOrNull(split.holdout.column)},
          {"from", TextOrNull(split.holdout.from)},
          {"share", split.eval.empty() ? Json(split.share) : Json()},
          {"reason", split.reason}};
}

Json DraftJson(const Draft& draft, const std::string& path, const std::string& yaml) {
  Json numeric = Json::array();
  Json tables = Json::object();
  Json left_out = Json::object();
  for (const ColumnUse& column : draft.columns) {
    if (column.kind == ColumnKind::kNumber) numeric.push_back(column.name);
    if (column.kind == ColumnKind::kLeftOut) left_out[column.name] = column.reason;
    if (column.ids == 0) continue;
    tables[column.name] = {{"bag", column.kind == ColumnKind::kBag},
                           {"ids", column.ids},
                           {"rows", column.table_rows},
                           {"colliding_share", 0}};  // The tables are keyed.
    if (!column.example.empty()) tables[column.name]["example"] = column.example;
  }
  Json tasks = Json::object();
  for (size_t i = 0; draft.labels.size() > 1 && i < draft.labels.size(); ++i) {
    const LabelChoice& label = draft.labels[i];
    tasks[label.task] = {{"label", draft.spec.labels[i].column},
                         {"positive_share", label.is_number ? Json() : Json(label.positive_share)},
                         {"given", label.given ? Json(draft.labels[*label.given].task) : Json()}};
  }
  Json histories = Json::object();
  for (const History& history : draft.histories) {
    histories[history.column] = {{"query", history.query}, {"target_attention", draft.attends}};
  }
  return {{"config", path.empty() ? Json() : Json(path)},
          {"rows", draft.rows},
          {"scanned_rows", draft.scanned_rows},
          {"sampled", draft.sampled},
          {"label", draft.spec.labels[0].column},
          {"positive_share", draft.labels.front().positive_share},
          {"tasks", tasks},
          {"split", SplitJson(draft.split)},
          {"group", TextOrNull(draft.spec.group)},
          {"numeric", numeric},
          {"tables", tables},
          {"histories", histories},
          {"left_out", left_out},
          {"warnings", draft.warnings},
          {"yaml", yaml}};
}

absl::StatusOr<InitResult> RunInit(const InitRequest& request, const InitOptions& options,
                                   Reporter& reporter) {
  if (request.labels.empty() || std::ranges::count(request.labels, "") > 0) {
    return BadInput("--label is empty");
  }
  if (!std::isfinite(request.rule.at_least.value_or(0)))
    return BadInput("--at-least must be finite");
  SHOAL_ASSIGN_OR_RETURN(Draft draft, DraftConfig(request));
  std::string yaml = DraftYaml(draft, "");
  SHOAL_RETURN_IF_ERROR(ParseConfig(yaml, "the drafted config", {}).status());
  if (!options.out.empty()) {
    SHOAL_ASSIGN_OR_RETURN(yaml, SaveDraft(draft, options.out, options.force));
  }
  for (const std::string& warning : draft.warnings) reporter.Warn(warning);
  Json json = DraftJson(draft, options.out, yaml);
  return InitResult{std::move(draft), std::move(json)};
}

}  // namespace

absl::StatusOr<InitResult> Engine::Init(const InitRequest& request, const InitOptions& options) {
  return CatchFailure([&] { return RunInit(request, options, reporter_); });
}

}  // namespace shoal
