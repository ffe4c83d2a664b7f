// The commands export and inspect.
#include <filesystem>

#include "absl/strings/str_join.h"
#include "engine/export/export.h"
#include "engine/metrics/metric_kinds.h"
#include "launch/cli/commands/blocks_text.h"
#include "launch/cli/commands/commands.h"

namespace shoal {
namespace {

std::string DeltaText(const Json& result) {
  if (result["base"].is_null()) return "";
  std::vector<TextRow> rows = {
      {}, {Cat("rows since ", result["base"].get<std::string>()), "changed", "added", "removed"}};
  for (const auto& [name, table] : result["tables"].items()) {
    rows.push_back({name, table["changed"].dump(), table["added"].dump(), table["removed"].dump()});
  }
  return AlignColumns(rows, {"lrrr"}) + "\n";
}

std::string ExportText(const Json& result) {
  std::vector<TextRow> rows = {{"table", "shape", "type", "size", "RMS error", "largest error"}};
  const auto add = [&](const std::string& name, const std::string& shape, const Json& weights) {
    rows.push_back({name, shape, weights["type"], FormatBytes(weights["bytes"]),
                    Decimals(100 * weights["relative_rms_error"].get<double>(), 3) + "%",
                    absl::StrFormat("%.2g", weights["largest_error"].get<double>())});
  };
  for (const auto& [name, table] : result["tables"].items())
    add(name, ShapeText(table.value("keys", table["rows"]), table["dim"]), table);
  add("dense layers", "", result["dense"]);
  std::string text = AlignColumns(rows, {"lrlrrr", {0, 18, 0, 9}}) + DeltaText(result);
  const std::filesystem::path folder = result["out"].get<std::string>();
  for (const auto& [name, bytes] : result["files"].items()) {
    text += Cat("wrote ", (folder / name).string(), ", ", FormatBytes(bytes), "\n");
  }
  if (result["format"] != "onnx") return text;
  return Cat(text, kExportOnnxFile,
             result["external_data"] ? Cat(" needs ", kExportTensorFile, " beside it\n")
                                     : " holds the whole model, and can be shipped alone\n");
}

std::string ModelSummary(const Json& model) {
  std::vector<TextRow> fields;
  const auto add = [&](const std::string& name, const auto&... parts) {
    fields.push_back({name, Cat(parts...)});
  };
  add(model["kind"], model["path"].get<std::string>());
  if (const std::vector<std::string> bases = model["bases"]; !bases.empty()) {
    add("delta on", absl::StrJoin(bases, ", "));
  }
  add("format", "version ", model["version"].dump(), ", written by Shoal ",
      model["shoal_version"].get<std::string>());
  add("trained", Counted(model["samples"], "sample"), " in ", Counted(model["steps"], "step"));
  if (model["kind"] != "export") {
    add("position", "after ", Counted(model["epoch"], "epoch"), " and ",
        Counted(model["record"], "record"));
  }
  if (!model["train_loss"].is_null()) add("train loss", MetricText(model["train_loss"]));
  const std::string monitor = model["monitor"];
  const auto add_score = [&](const char* kind, const Json& value, const Json& step) {
    if (value.is_null()) return;
    add(Cat(kind, MonitorTitle(monitor)), FormatMonitored(monitor, value), " at step ",
        step.dump());
  };
  add_score("eval ", model["monitor_value"], model["evaluated_step"]);
  add_score("best ", model["best_monitor_value"], model["best_step"]);
  if (const Json& finish = model["finish"]; !finish.is_null()) {
    add("finished", "from step ", finish["from_step"].dump(), ", on ",
        Counted(finish["samples"], "held-out sample"));
  }
  add("state digest", model["state_digest"].get<std::string>());
  add("size", FormatBytes(model["bytes"]), " in ", Counted(std::ssize(model["files"]), "file"));
  add("checksums", model["verified"] ? "all match" : "not checked; add --verify");
  return AlignFields(fields);
}

std::string ModelContents(const Json& model) {
  std::vector<TextRow> rows = {{}, {"table", "type", "rows x dim"}};
  for (const Json& table : model["tables"]) {
    rows.push_back({table["name"], table["type"], ShapeText(table["rows"], table["dim"])});
    if (table.contains("keys")) {
      rows[1].resize(4, "keys");
      rows.back().push_back(table["keys"].dump());
    }
  }
  rows.insert(rows.end(), {{}, {"tensor", "type", "shape", "size", "pieces"}});
  for (const Json& tensor : model["tensors"]) {
    rows.push_back({tensor["name"], tensor["dtype"],
                    ShapeText(tensor["shape"][0], tensor["shape"][1]), FormatBytes(tensor["bytes"]),
                    tensor["pieces"].dump()});
  }
  return AlignColumns(rows, {"llrrr", {0, 0, 18, 9}});
}

// A vector has one line, without the statistics of its elements.
std::string NumericInputsText(const Json& inputs) {
  if (inputs.empty()) return "";
  std::vector<TextRow> rows = {{}, {"numeric column", "transform", "mean", "deviation", "bins"}};
  for (const Json& input : inputs) {
    if (input.value("element", 0) > 0) continue;
    const Json steps = input.value("encoding", input);
    const auto figure = [&](const char* key) -> std::string {
      if (!steps.contains(key)) return "-";
      return input.contains("width") ? "by element"
                                     : absl::StrFormat("%.6g", steps[key].get<double>());
    };
    rows.push_back({input["column"], steps["transform"], figure("mean"), figure("deviation"),
                    steps.contains("bins") ? steps["bins"].dump() : "-"});
  }
  return AlignColumns(rows, {"llrrr"});
}

std::string ModelNodes(const Json& graph) {
  std::vector<TextRow> rows = {{}, {"node", "operation", "width", "reads"}};
  for (const Json& node : graph["nodes"]) {
    const std::vector<std::string> in = node["in"];
    rows.push_back(
        {node["name"], node["op"], node["width"].dump(),
         in.size() <= 4 ? absl::StrJoin(in, ", ") : Cat(in[0], ", ", in[1], ", ..., ", in.back())});
  }
  return AlignColumns(rows, {"llrl"});
}

}  // namespace

int Export(const ExportCommand& command, bool json) {
  const ExportOptions options = {.out = command.out,
                                 .since = command.since,
                                 .tables = RowTypeNamed(command.tables),
                                 .dense = ExportPrecisionNamed(command.dense),
                                 .int4_group = command.int4_group,
                                 .onnx = command.format == "onnx"};
  return RunAlone(json, [&](Engine& engine, bool) {
    return ToReport(engine.Export(command.model, options), ExportText);
  });
}

int Inspect(const std::string& model, bool verify, bool json) {
  return RunAlone(json, [&](Engine& engine, bool) {
    return ToReport(engine.Inspect(model, verify), [](const Json& result) {
      return ModelSummary(result) + "\n" + BlocksText(result) +
             NumericInputsText(result["numeric"]) + ModelNodes(result["graph"]) +
             ModelContents(result);
    });
  });
}

}  // namespace shoal
