#include "engine/saved/run_state.h"

#include <cmath>
#include <nlohmann/json.hpp>
#include <string_view>

#include "engine/saved/data_state.h"
#include "io/files/checksum.h"

namespace shoal {
namespace {

// Calls visit(key, field) for the numbers of a RunState, so that writer and reader cannot differ.
// A third argument is the least value of an integer, where that is not 0.
void VisitRunFields(auto& run, const auto& visit) {
  visit("steps", run.steps);
  visit("samples", run.samples);
  visit("epoch", run.epoch);
  visit("record", run.record);
  visit("skipped_steps", run.skipped_steps);
  visit("skipped_in_a_row", run.skipped_in_a_row);
  visit("dropped_updates", run.dropped_updates);
  visit("epoch_loss", run.epoch_loss);
  visit("epoch_samples", run.epoch_samples);
  visit("train_seconds", run.train_seconds);
  visit("train_loss", run.train_loss);
  visit("auc", run.last.auc);
  visit("evaluated_step", run.last.step, -1);
  visit("best_auc", run.best.auc);
  visit("best_step", run.best.step, -1);
  visit("evaluations_without_gain", run.evaluations_without_gain);
}

// The same for the object `monitor`. A run that goes by the plain AUC has none, like all runs of
// earlier releases: its values are the AUCs.
void VisitMonitorFields(auto& run, const auto& visit) {
  visit("value", run.last.value);
  visit("best_value", run.best.value);
  visit("value_to_beat", run.value_to_beat);
}

void VisitScoreFields(auto& score, const auto& visit) {
  visit("step", score.step, -1);
  visit("value", score.value);
  visit("auc", score.auc);
}

void VisitFinishFields(auto& finish, const auto& visit) {
  visit("from_step", finish.from_step);
  visit("after_step", finish.after_step);
  visit("samples", finish.samples);
  visit("eval", finish.eval);
}

nlohmann::json RunFieldJson(const std::string& value) { return value; }
nlohmann::json RunFieldJson(int64_t value) { return value; }

nlohmann::json RunFieldJson(const std::optional<double>& value) {
  if (!value) return nullptr;
  if (std::isnan(*value)) return "nan";
  if (std::isinf(*value)) return *value > 0 ? "inf" : "-inf";
  return *value;
}

nlohmann::json RunFieldJson(double value) { return RunFieldJson(std::optional(value)); }

void ReadRunField(const JsonReader& value, int64_t& field, int64_t least = 0) {
  field = value.Integer(least);
}

void ReadRunField(const JsonReader& value, double& field) {
  const std::string_view word = value.json().is_string() ? value.String() : "";
  field = word == "nan"    ? NAN
          : word == "inf"  ? INFINITY
          : word == "-inf" ? -INFINITY
                           : value.Number();
}

void ReadRunField(const JsonReader& value, std::optional<double>& field) {
  if (!value.json().is_null()) ReadRunField(value, field.emplace());
}

void ReadRunField(const JsonReader& value, std::string& field) { field = value.String(); }

// Visitors of the fields of one object.
auto WriteFieldsTo(nlohmann::json& json) {
  return [&json](const char* key, const auto& field, auto...) { json[key] = RunFieldJson(field); };
}

auto ReadFieldsFrom(const JsonReader& object) {
  return [object](const char* key, auto& field, auto... least) {
    ReadRunField(object[key], field, least...);
  };
}

}  // namespace

std::string FormatRunState(const RunState& run) {
  nlohmann::json json = {{"train_files", DataFilesJson(run.train_files)},
                         {"eval_files", DataFilesJson(run.eval_files)}};
  VisitRunFields(run, WriteFieldsTo(json));
  if (run.monitor == kPlainMonitor) {
    json["auc_to_beat"] = RunFieldJson(run.value_to_beat);
  } else {
    nlohmann::json& monitor =
        json["monitor"] = {{"name", run.monitor}, {"settings", run.monitor_settings}};
    VisitMonitorFields(run, WriteFieldsTo(monitor));
  }
  if (run.scheduled_best)
    VisitScoreFields(*run.scheduled_best, WriteFieldsTo(json["scheduled_best"]));
  if (run.finish) VisitFinishFields(*run.finish, WriteFieldsTo(json["finish"]));
  if (run.epoch_records > 0) json["epoch_records"] = run.epoch_records;
  if (run.evaluation_due != (run.record == 0)) json["evaluation_due"] = int{run.evaluation_due};
  if (!run.known_in_holdout.empty()) json["known_in_holdout"] = run.known_in_holdout;
  if (!run.train_files.empty()) json["lanes"] = LanesJson(run.lanes, run.position);
  if (run.skipped_rows > 0) json["skipped_rows"] = run.skipped_rows;
  for (const auto& [name, totals] : run.keyed_tables) {
    nlohmann::json& table = json["keyed_tables"][name];
    KeyTotals::Visit(totals, [&](const char* key, int64_t count) { table[key] = count; });
  }
  for (const uint64_t print : run.fingerprints)
    json["fingerprints"].push_back(FormatChecksum(print));
  return json.dump(2);
}

absl::StatusOr<RunState> ReadRunState(const Manifest& manifest,
                                      const std::filesystem::path& folder) {
  SHOAL_ASSIGN_OR_RETURN(const nlohmann::json json, ParseJson(manifest.run));
  absl::Status status;
  const JsonReader value(json, status, "run");
  RunState run;
  VisitRunFields(run, ReadFieldsFrom(value));
  if (value.Has("monitor")) {
    const JsonReader monitor = value["monitor"];
    run.monitor = monitor["name"].String();
    run.monitor_settings = monitor["settings"].String();
    VisitMonitorFields(run, ReadFieldsFrom(monitor));
  } else {
    run.last.value = run.last.auc;
    run.best.value = run.best.auc;
    ReadRunField(value["auc_to_beat"], run.value_to_beat);
  }
  if (value.Has("scheduled_best")) {
    VisitScoreFields(run.scheduled_best.emplace(), ReadFieldsFrom(value["scheduled_best"]));
  }
  if (value.Has("finish")) VisitFinishFields(run.finish.emplace(), ReadFieldsFrom(value["finish"]));
  if (value.Has("epoch_records")) run.epoch_records = value["epoch_records"].Integer();
  run.evaluation_due =
      value.Has("evaluation_due") ? value["evaluation_due"].Integer() != 0 : run.record == 0;
  if (value.Has("known_in_holdout")) {
    value["known_in_holdout"].ForEachItem(
        [&](const JsonReader& share) { run.known_in_holdout.push_back(share.Number()); });
  }
  if (value.Has("skipped_rows")) run.skipped_rows = value["skipped_rows"].Integer();
  if (value.Has("keyed_tables")) {
    value["keyed_tables"].ForEachMember([&](std::string_view name, const JsonReader& table) {
      KeyTotals::Visit(run.keyed_tables[std::string(name)],
                       [&](const char* key, int64_t& count) { count = table[key].Integer(); });
    });
  }
  run.train_files = ReadDataFiles(value["train_files"]);
  run.eval_files = ReadDataFiles(value["eval_files"]);
  if (value.Has("lanes")) ReadLanes(value["lanes"], run.lanes, run.position);
  if (value.Has("fingerprints")) {
    value["fingerprints"].ForEachItem(
        [&](const JsonReader& print) { run.fingerprints.push_back(print.Checksum()); });
  }
  SHOAL_RETURN_IF_ERROR(WithContext(status, (folder / kManifestFile).native()));
  return run;
}

}  // namespace shoal
