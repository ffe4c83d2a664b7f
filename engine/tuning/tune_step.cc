#include <algorithm>
#include <map>

#include "absl/strings/str_split.h"
#include "engine/tuning/run_tuning.h"
#include "kernels/runtime/units.h"
#include "kernels/tuning/contest.h"
#include "kernels/tuning/step_check.h"
#include "sharding/collectives/gather.h"
#include "sharding/collectives/gpu_wait.h"

namespace shoal {
namespace {

Json DescribeCandidates(const std::vector<Contestant>& contestants) {
  Json list = Json::array();
  for (const auto& [candidate, ms, fault] : contestants) {
    Json metrics = Json::object();
    for (const auto& [name, value] : candidate.metrics) metrics[name] = value;
    list.push_back({{"kernel", candidate.name},
                    {"metrics", metrics},
                    {"predicted_ms", OrNull(candidate.predicted_ms)},
                    {"measured_ms", OrNull(ms)},
                    {"rejected", fault.empty() ? Json() : Json(fault)},
                    {"layout", candidate.layout.empty() ? Json() : Json(candidate.layout)}});
  }
  return list;
}

TuningEntry EntryOf(const Json& report) {
  return {{report["op"], report["params"]}, report["kernel"], report["tuned_ms"].get<double>()};
}

class StepTuner {
 public:
  StepTuner(RunTuning& tuning, Rehearsal& rehearsal, Cluster& cluster, Reporter& reporter)
      : tuning_(tuning), rehearsal_(rehearsal), cluster_(cluster), reporter_(reporter) {}

  absl::StatusOr<Json> Run() {
    tuning_.tuner().StartSurvey();
    const absl::Status surveyed = rehearsal_.Run(1);
    survey_ = tuning_.tuner().EndSurvey();
    SHOAL_RETURN_IF_ERROR(surveyed);

    Json operations = Json::array();
    std::vector<TuningEntry> discarded;
    int64_t timed = 0;
    for (const auto& [key, owner] : FindOwners()) {
      absl::StatusOr<Json> examined = Json();
      if (owner == world_.rank()) examined = Examine(key, *survey_.at(key));
      SHOAL_RETURN_IF_ERROR(world_.Agree(examined.status()));
      std::string text = examined->dump();
      world_.Broadcast(text, owner);
      const Json& report = operations.emplace_back(Json::parse(text));
      if (report["source"] == "skipped") {
        reporter_.Warn(Cat(key.op, " ", key.params, " stays untuned, as its scratch ",
                           "operands do not fit: ", report["cause"].get<std::string>()));
      }
      if (report["source"] != "timed") continue;
      if (timed++ == 0) reporter_.Note("tuning: timing the operations that the file lacks");
      if (const auto unknown = table_.Find(key)) discarded.push_back(*unknown);
      table_.Delete(key);
    }
    survey_.clear();  // Further steps may move the buffers that it points to.

    SHOAL_ASSIGN_OR_RETURN(const Json checks, EnterWinners(operations));
    SHOAL_RETURN_IF_ERROR(tuning_.Save(discarded));
    rehearsal_.ForgetGraphs();
    if (timed > 0) {
      reporter_.Note(Cat("tuning: added ", Counted(timed, "choice"), " to ", tuning_.path()));
    }
    return Json{{"timed_operations", timed}, {"operations", operations}, {"step_checks", checks}};
  }

 private:
  // Maps each operation of any rank to the lowest rank that has it.
  std::map<OpKey, int> FindOwners() const {
    std::string mine;
    for (const auto& [key, tunable] : survey_) mine += Cat(key.op, ",", key.params, "\n");
    std::map<OpKey, int> owners;
    for (const auto& [rank, text] : DistinctTexts(world_, mine)) {
      for (const auto line : absl::StrSplit(text, '\n', absl::SkipEmpty())) {
        const std::pair<std::string, std::string> parts = absl::StrSplit(line, ',');
        owners.try_emplace({parts.first, parts.second}, rank);
      }
    }
    return owners;
  }

  // Times the operation, unless the table has a known kernel for it.
  absl::StatusOr<Json> Examine(const OpKey& key, Tunable& tunable) {
    Device& device = *cluster_.device;
    const GpuWait wait(world_, device, "the GPU to time an operation");
    Json report = {{"op", key.op},          {"params", key.params},
                   {"source", "file"},      {"kernel", kDefaultKernel},
                   {"default_ms", nullptr}, {"tuned_ms", nullptr}};
    const std::vector<TuningEntry> used = tuning_.tuner().UsedEntries();
    if (const auto entry = std::ranges::find(used, key, &TuningEntry::key); entry != used.end()) {
      report["kernel"] = entry->kernel;
      report["tuned_ms"] = OrNull(entry->ms);
      if (entry->kernel == kDefaultKernel) report["default_ms"] = OrNull(entry->ms);
    } else if (const absl::StatusOr<ContestResult> result =
                   HoldContest(tunable, tuning_.settings(), device, rehearsal_.stream());
               result.ok()) {
      const Contestant& winner = result->contestants[result->winner];
      report["source"] = "timed";
      if (result->winner != 0) report["kernel"] = winner.candidate.name;
      report["default_ms"] = *result->contestants[0].ms;
      report["tuned_ms"] = *winner.ms;
      report["candidates"] = DescribeCandidates(result->contestants);
      return report;
    } else if (absl::IsResourceExhausted(result.status())) {
      report["source"] = "skipped";
      report["cause"] = std::string(result.status().message());
    } else {
      return WithContext(result.status(), Cat("tuning ", key.op, " ", key.params));
    }
    std::vector<Contestant> untimed;
    for (Candidate& candidate : tunable.Candidates(rehearsal_.stream())) {
      untimed.push_back({.candidate = std::move(candidate)});
    }
    report["candidates"] = DescribeCandidates(untimed);
    return report;
  }

  // The winners of one kind of operation stand or fall together: one alone is lost in a step's
  // noise.
  absl::StatusOr<Json> EnterWinners(Json& operations) {
    std::map<std::string, std::vector<TuningEntry>> winners;
    for (const Json& report : operations) {
      if (report["source"] != "timed") continue;
      const TuningEntry entry = EntryOf(report);
      if (entry.kernel != kDefaultKernel) winners[entry.key.op].push_back(entry);
    }
    Json checks = Json::array();
    for (const auto& [op, entries] : winners) {
      const auto time_step = [&] { return rehearsal_.TimeStep(tuning_.settings().timed); };
      SHOAL_ASSIGN_OR_RETURN(const StepCheck check, CheckInStep(table_, entries, time_step));
      checks.push_back({{"op", op},
                        {"winners", entries.size()},
                        {"without_ms", check.without_ms},
                        {"with_ms", check.with_ms},
                        {"kept", check.passed()}});
    }
    for (Json& report : operations) {
      if (report["source"] != "timed" || table_.Find(EntryOf(report).key)) continue;
      report["kernel"] = kDefaultKernel;
      report["tuned_ms"] = report["default_ms"];
      table_.Add(EntryOf(report));
    }
    return checks;
  }

  RunTuning& tuning_;
  Rehearsal& rehearsal_;
  Cluster& cluster_;
  Reporter& reporter_;
  const World& world_ = cluster_.world;
  ResultsTable& table_ = tuning_.tuner().table();
  Survey survey_;
};

}  // namespace

absl::StatusOr<Json> TuneStep(RunTuning& tuning, Rehearsal& rehearsal, Cluster& cluster,
                              Reporter& reporter) {
  return StepTuner(tuning, rehearsal, cluster, reporter).Run();
}

}  // namespace shoal
