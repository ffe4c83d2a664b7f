#include "engine/cluster/stop_signal.h"
#include "engine/metrics/metrics.h"
#include "engine/saved/run_layout.h"
#include "launch/cli/commands/commands.h"

namespace shoal {
namespace {

std::string TimeText(const Json& seconds) {
  const double total = seconds["total"];
  std::string text = absl::StrFormat("%.1f s:", total);
  for (const auto& part : seconds.items()) {
    if (part.key() == "total" || part.value() <= 0) continue;
    text += absl::StrFormat(" %s %.0f%%,", part.key(), 100 * part.value().get<double>() / total);
  }
  text.pop_back();
  return text;
}

std::string KeysText(const Json& table) {
  std::string text = Cat(table["keys"].dump(), " in ", Counted(table["rows"], "row"), ";");
  for (const char* count : {"admitted", "evicted", "expired", "refused"}) {
    text += Cat(" ", table[count].dump(), " ", count, ",");
  }
  text.pop_back();
  return text;
}

// Says what the run folder means, and which model the evaluation describes.
std::string ModelText(const Json& result, int64_t best_step) {
  if (const Json& finish = result["finish"]; !finish.is_null()) {
    return Cat("the run folder means that checkpoint: step ", finish["from_step"].dump(),
               " trained on the ", Counted(finish["samples"], "held-out sample"),
               " too. The eval figures are from before that");
  }
  const int64_t steps = result["steps"];
  if (best_step == steps) return "the run folder means that checkpoint";
  return Cat("the run folder means its best checkpoint, step ", best_step, "; add /", kLastLink,
             " for step ", steps,
             result["eval"].is_null() ? "" : ", which the eval figures are of");
}

std::string TrainText(const Json& result, int stop_signal) {
  std::vector<TextRow> fields;
  const auto add = [&](const std::string& name, const Json& value) {
    if (value.is_string()) fields.push_back({name, value});
    if (value.is_number_float()) fields.push_back({name, MetricText(value)});
    if (value.is_number_integer() && value > 0) fields.push_back({name, value.dump()});
  };
  const int64_t steps = result["steps"];
  const int64_t best_step =
      result["best"].is_null() ? steps : result["best"]["step"].get<int64_t>();
  add("trained", Cat(Counted(result["samples"], "sample"), " in ", Counted(steps, "step"), ", ",
                     Decimals(result["train_seconds"], 1), " s"));
  if (stop_signal != 0) {
    add("stopped by", Cat(StopSignalName(stop_signal),
                          "; to go on, train the run folder's config.yaml with --resume"));
  } else if (result["stopped_by"] != "epochs") {
    add("stopped by", "train." + result["stopped_by"].get<std::string>());
  }
  add("skipped rows", result["skipped_rows"]);
  add("skipped steps", result["skipped_steps"]);
  add("train loss", result["train_loss"]);
  if (const Json& eval = result["eval"]; eval.contains("tasks")) {
    for (const auto& task : eval["tasks"].items()) {
      fields.push_back({"eval " + task.key(), DescribeFigures(task.value())});
    }
  } else if (!eval.is_null()) {
    for (const char* name : {"auc", "log_loss", "auprc", "gauc", "ndcg"}) {
      add(Cat("eval ", MetricNamed(name)->title), eval[name]);
    }
  }
  if (best_step != steps) {
    const std::string monitor = result["best"]["monitor"];
    const Json& auc = result["best"]["auc"];
    add("best " + MonitorTitle(monitor),
        Cat(FormatMonitored(monitor, result["best"]["value"]), ", at step ", best_step,
            auc.is_null() || auc == result["best"]["value"] ? ""
                                                            : ", with AUC " + MetricText(auc)));
  }
  for (const auto& table : result["keyed_tables"].items()) {
    add("keys of " + table.key(), KeysText(table.value()));
  }
  AddHostTraffic(result["host_tables"], fields);
  add("time", TimeText(result["seconds"]));
  add("advice", result["advice"]);
  add("log not whole", result["log_problem"]);
  add("state digest", result["state_digest"]);
  add("checkpoint", result["checkpoint"]);
  add("run folder", result["output"]);
  if (!result["checkpoint"].is_null()) add("model", ModelText(result, best_step));
  return AlignFields(fields);
}

}  // namespace

int Train(const ConfigFile& config, TrainOptions options, bool json) {
  options.stop_on_signals = true;
  return RunOnAllRanks(json, [&](Engine& engine) -> absl::StatusOr<Report> {
    SHOAL_ASSIGN_OR_RETURN(const TrainSummary summary, engine.Train(config, options));
    const int signal = summary.stop_signal;
    return Report{summary.json, [signal](const Json& result) { return TrainText(result, signal); },
                  signal != 0 ? kExitSavedAndStopped : 0};
  });
}

}  // namespace shoal
