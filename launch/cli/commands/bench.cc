// The commands bench and tune.
#include <algorithm>
#include <cmath>

#include "engine/planning/problem.h"
#include "launch/cli/commands/commands.h"

namespace shoal {
namespace {

std::string RatesText(const Json& profile) {
  std::string text = Decimals(profile["bytes_per_s"].get<double>() / 1e9, 1) + " GB/s";
  for (const auto& rate : profile["flops_per_s"].items()) {
    text += Cat(", ", Decimals(rate.value().get<double>() / 1e9, 0), " GFLOP/s in ", rate.key());
  }
  return text;
}

std::string KernelsText(const Json& profile) {
  std::vector<TextRow> rows = {
      {"each kernel alone", "calls", "MB", "GFLOP", "us", "bound", "above"}};
  const auto add = [&](const char* indent, const Json& line) {
    const double us = 1000 * line["ms"].get<double>();
    const double bound = 1000 * line["bound_ms"].get<double>();
    rows.push_back({indent + line["name"].get<std::string>(), line["calls"].dump(),
                    Decimals(line["bytes"].get<double>() / 1e6, 1),
                    Decimals(line["flops"].get<double>() / 1e9, 1), Decimals(us, 1),
                    Decimals(bound, 1), Decimals(us - bound, 1)});
  };
  for (const Json& phase : profile["phases"]) {
    add("", phase);
    for (const Json& kernel : phase["kernels"]) add("  ", kernel);
  }
  add("", profile);
  return AlignColumns(rows, {"lrrrrrr"});
}

std::string BenchText(const Json& result, int rounds) {
  const auto ms = [&](const char* key) { return Decimals(result[key], 3); };
  std::vector<TextRow> fields = {
      {"step", Cat(ms("step_ms"), " ms (median of ", rounds, " rounds of ", kBenchBatches,
                   " steps; ", ms("fastest_step_ms"), " to ", ms("slowest_step_ms"), ")")},
      {"host", ms("host_ms") + " ms to submit a step"},
      {"peak memory", FormatBytes(result["peak_device_bytes"])}};
  if (result["device"] == "cpu") fields[1][1] += ", which on the CPU is to compute it";
  if (result.contains("as_rank")) {
    fields.push_back({"projection", Cat(ms("projected_step_ms"), " ms on ", result["ranks"].dump(),
                                        " ranks, of which ", ms("modelled_transfers_ms"),
                                        " are modelled transfers")});
  } else {
    fields.insert(fields.begin() + 1,
                  {"throughput", Decimals(result["samples_per_s"], 0) + " samples/s"});
  }
  if (!result["host_tables"].is_null()) {
    fields.push_back(
        {"warm-up", result["warm_up_steps"].dump() + " steps; every step has new ids"});
  }
  AddHostTraffic(result["host_tables"], fields);
  if (result["ranks"] > 1 && !result.contains("as_rank")) {
    fields.push_back(
        {"no overlap", Cat(ms("serial_step_ms"), " ms: compute ", ms("compute_ms"), ", exchange ",
                           ms("exchange_ms"), ", waiting ", ms("waiting_ms"))});
  }
  if (result["ranks"] > 1) {
    fields.push_back(
        {"exchanged", Cat(FormatBytes(result["exchanged_bytes"]), " a rank and step, of which ",
                          FormatBytes(result["bytes_between_nodes"]), " between nodes")});
  }
  if (!result.contains("profile")) return AlignFields(fields);
  fields.push_back({"rates", RatesText(result["profile"])});
  return Cat(AlignFields(fields), "\n", KernelsText(result["profile"]));
}

std::string Microseconds(const Json& ms) {
  return ms.is_null() ? "-" : Decimals(1000 * ms.get<double>(), 1);
}

std::string OperationsTable(const Json& operations) {
  std::vector<TextRow> rows = {{"operation", "parameters", "default us", "tuned us", "kernel"}};
  for (const Json& row : operations) {
    const char* note = row["source"] == "file"      ? " (from the file)"
                       : row["source"] == "skipped" ? " (not timed)"
                                                    : "";
    rows.push_back({row["op"], row["params"], Microseconds(row["default_ms"]),
                    Microseconds(row["tuned_ms"]), row["kernel"].get<std::string>() + note});
  }
  return AlignColumns(rows, {"llrrl", {10}});
}

std::string CandidatesTable(const Json& operation) {
  const Json& candidates = operation["candidates"];
  const Json* chosen = &candidates[0];
  for (const Json& candidate : candidates) {
    if (candidate["kernel"] == operation["kernel"]) chosen = &candidate;
  }
  std::vector<TextRow> rows = {{"  kernel", "predicted us", "measured us", "metrics"}};
  for (const Json& candidate : candidates) {
    std::string notes;
    for (const auto& metric : candidate["metrics"].items()) {
      const double value = metric.value();
      notes += Cat(metric.key(), "=", Decimals(value, value == std::floor(value) ? 0 : 2), " ");
    }
    if (&candidate == &candidates[0]) notes += "(default) ";
    if (const Json& fault = candidate["rejected"]; !fault.is_null()) {
      notes += Cat("(rejected: ", fault.get<std::string>(), ")");
    }
    rows.push_back({(&candidate == chosen ? "* " : "  ") + candidate["kernel"].get<std::string>(),
                    Microseconds(candidate["predicted_ms"]), Microseconds(candidate["measured_ms"]),
                    notes});
  }
  const Json& layout = (*chosen)["layout"];
  return Cat("\n", operation["op"].get<std::string>(), " ", operation["params"].get<std::string>(),
             "\n", AlignColumns(rows, {"lrrl"}),
             layout.is_null() ? "" : layout.get<std::string>() + "\n");
}

std::string TuningSummary(const Json& result, bool explain) {
  std::string text = OperationsTable(result["operations"]);
  for (const Json& operation : result["operations"])
    text += explain ? CandidatesTable(operation) : "";
  text += "\n";
  for (const Json& check : result["step_checks"]) {
    text += absl::StrFormat("the step takes %.3f ms with %s for %s, and %.3f ms without: %s\n",
                            check["with_ms"].get<double>(), Counted(check["winners"], "winner"),
                            check["op"].get<std::string>(), check["without_ms"].get<double>(),
                            check["kept"] ? "kept" : "dropped");
  }
  const auto skipped = [](const Json& operation) { return operation["source"] == "skipped"; };
  if (std::ranges::all_of(result["operations"], skipped)) return Cat(text, "nothing was tuned\n");
  return Cat(text, "timed ", result["timed_operations"].get<int64_t>(), " of ",
             Counted(std::ssize(result["operations"]), "operation"), "; the choices are in ",
             result["file"].get<std::string>(), "\n");
}

}  // namespace

int Bench(const ConfigFile& config, const BenchOptions& options, bool json) {
  return RunOnAllRanks(json, [&](Engine& engine) {
    return ToReport(engine.Bench(config, options),
                    [&](const Json& result) { return BenchText(result, options.rounds); });
  });
}

int Tune(const ConfigFile& config, bool explain, bool json) {
  return RunOnAllRanks(json, [&](Engine& engine) -> absl::StatusOr<Report> {
    SHOAL_ASSIGN_OR_RETURN(Json result, engine.Tune(config));
    if (!explain) {
      for (Json& operation : result["operations"]) operation.erase("candidates");
    }
    return Report{result, [explain](const Json& tuned) { return TuningSummary(tuned, explain); }};
  });
}

}  // namespace shoal
