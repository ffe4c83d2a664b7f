#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/str_replace.h"
#include "engine/api/results.h"
#include "io/yaml/output.h"
#include "launch/cli/commands/commands.h"
#include "launch/cli/commands/flag_lists.h"
#include "launch/cli/console.h"

namespace shoal {
namespace {

absl::StatusOr<InitRequest> ParseFlags(InitRequest request) {
  DataSpec& spec = request.spec;
  const std::pair<const char*, std::vector<std::string>*> lists[] = {
      {"--columns", &spec.columns}, {"--positive", &request.rule.positive},
      {"--ids", &request.ids},      {"--numeric", &request.numeric},
      {"--drop", &request.drop},    {"--use", &request.use}};
  for (const auto& [flag, list] : lists) {
    SHOAL_ASSIGN_OR_RETURN(*list, SplitFlagLists(flag, *list));
  }
  if (!spec.delimiter.empty()) {
    const absl::StatusOr<std::string> delimiter = ParseDelimiter(spec.delimiter);
    SHOAL_RETURN_IF_ERROR(WithContext(delimiter.status(), "--delimiter"));
    spec.delimiter = *delimiter;
  }
  return request;
}

// Whether standard output is a new file, as after `> clicks.yaml`. A log has earlier lines, or
// takes the errors too.
bool OutputIsFileOfItsOwn() {
  struct stat out = {};
  struct stat errors = {};
  if (fstat(STDOUT_FILENO, &out) != 0 || !S_ISREG(out.st_mode) || out.st_size > 0) return false;
  return fstat(STDERR_FILENO, &errors) != 0 || errors.st_dev != out.st_dev ||
         errors.st_ino != out.st_ino;
}

// Returns no name if the config is only printed.
std::string FileToWrite(const InitCommand& command, bool json) {
  if (!command.out.empty()) return command.out == "-" ? "" : command.out;
  std::error_code ignored;
  const bool in_the_way =
      !json && OutputIsFileOfItsOwn() && std::filesystem::exists(kDefaultConfig, ignored);
  return in_the_way ? "" : kDefaultConfig;
}

const char* KindName(ColumnKind kind) {
  constexpr const char* kNames[] = {"left out", "number", "id", "bag"};
  return kNames[static_cast<int>(kind)];
}

std::string QuotedForShell(const std::string& path) {
  const auto is_plain = [](char c) {
    return absl::ascii_isalnum(c) || c == '_' || c == '-' || c == '.' || c == '/';
  };
  const std::string word = path.starts_with('-') ? "./" + path : path;
  if (std::ranges::all_of(word, is_plain)) return word;
  return Cat("'", absl::StrReplaceAll(word, {{"'", "'\\''"}}), "'");
}

std::string DraftSummary(const Draft& draft, const std::string& path) {
  std::vector<TextRow> rows;
  for (size_t i = 0; draft.labels.size() > 1 && i < draft.labels.size(); ++i) {
    rows.push_back(
        {"  " + YamlText(draft.spec.labels[i].column), "label", DescribeLabel(draft, i)});
  }
  for (const ColumnUse& column : draft.columns) {
    rows.push_back({"  " + YamlText(column.name), KindName(column.kind), column.reason});
    if (column.ids > 0) rows.back().back() += Cat(": ", DescribeTable(column));
    if (!column.example.empty()) rows.push_back({"", "", column.example});
  }
  std::string text = Cat(DescribeRows(draft), "\n", AlignColumns(rows, {"lll", {0, 8}}),
                         "evaluates ", draft.split.Describe(), ": ", draft.split.reason, "\n");
  if (!draft.spec.group.empty()) text += Cat("gAUC goes by ", YamlText(draft.spec.group), "\n");
  for (const History& history : draft.histories) text += DescribeHistory(draft, history) + "\n";
  if (path.empty()) return text + "the config went to standard output only";
  return Cat(text, "wrote ", path, "; next: shoal train",
             path == kDefaultConfig ? "" : " " + QuotedForShell(path));
}

}  // namespace

int Init(const InitCommand& command, bool json) {
  return RunAlone(json, [&](Engine& engine, bool launched) -> absl::StatusOr<Report> {
    SHOAL_ASSIGN_OR_RETURN(const InitRequest request, ParseFlags(command.request));
    const std::string path = FileToWrite(command, json);
    SHOAL_ASSIGN_OR_RETURN(const InitResult result, engine.Init(request, {path, command.force}));
    Console().Note(DraftSummary(result.draft, path));
    // The config would bury the summary on a terminal, but a launcher's may lead to a file.
    const bool prints =
        path.empty() || (command.out.empty() && (launched || isatty(STDOUT_FILENO) == 0));
    // Where printed text ends up is not known, so its paths are absolute.
    return Report{result.json,
                  [text = prints ? DraftYaml(result.draft, "") : ""](const Json&) { return text; }};
  });
}

}  // namespace shoal
