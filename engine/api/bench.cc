// Bench and Tune: the two calls that time a step.
#include <algorithm>
#include <optional>
#include <utility>

#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "engine/api/engine.h"
#include "engine/api/plan_target.h"
#include "engine/api/session.h"
#include "engine/planning/problem.h"
#include "engine/tuning/as_rank/peers.h"
#include "kernels/runtime/host/host_memory.h"
#include "kernels/runtime/units.h"

namespace shoal {
namespace {

struct RankChoice {
  std::optional<int> rank;  // Empty for the slowest.
  int ranks = 0;
};

absl::StatusOr<RankChoice> ParseRankChoice(const std::string& text) {
  const std::pair<std::string, std::string> parts = absl::StrSplit(text, absl::MaxSplits('/', 1));
  RankChoice choice;
  if (!absl::SimpleAtoi(parts.second, &choice.ranks) ||
      (parts.first != "slowest" && !absl::SimpleAtoi(parts.first, &choice.rank.emplace()))) {
    return BadInput("--as-rank takes R/N or slowest/N, such as 0/8, not '", text, "'");
  }
  if (choice.ranks < 2 || choice.ranks > kMostPlannedRanks) {
    return BadInput("--as-rank takes 2 to ", kMostPlannedRanks, " ranks, not ", choice.ranks);
  }
  if (choice.rank && (*choice.rank < 0 || *choice.rank >= choice.ranks)) {
    return BadInput("--as-rank ", text, ": the ranks are numbered 0 to ", choice.ranks - 1);
  }
  return choice;
}

int SlowestRank(const Forecast& forecast) {
  return static_cast<int>(std::ranges::max_element(forecast.ranks, {}, &Forecast::Rank::seconds) -
                          forecast.ranks.begin());
}

absl::StatusOr<Json> TimeModel(Session& session, BenchSetup setup) {
  SHOAL_ASSIGN_OR_RETURN(const Json figures,
                         Benchmark(session.config(), session.cluster(), session.model(),
                                   session.pipeline(), std::move(setup)));
  Json json = session.Describe();
  json.update(figures);
  return json;
}

absl::StatusOr<Json> RunAsRank(Session& session, const BenchOptions& options) {
  const Config& config = session.config();
  if (session.world().size() > 1) {
    return World::OnAllRanks(
        BadInput("--as-rank imagines the other ranks; start it without a launcher"));
  }
  if (config.tuning.mode == TuningMode::kTune) {
    return BadInput("--as-rank uses a tuning file, but cannot fill one; change tuning.mode");
  }
  SHOAL_ASSIGN_OR_RETURN(const RankChoice choice, ParseRankChoice(options.as_rank));
  SHOAL_RETURN_IF_ERROR(session.PinFiles());
  SHOAL_ASSIGN_OR_RETURN(Cluster real, OpenCluster(session.world(), config.device, session));
  const DeviceKind kind = real.device->kind();
  const PlanTarget target = {
      .hardware = HardwareOf(*real.device),
      .site = {.gpu_bytes = real.device->memory_bytes(), .host_bytes = MeasureHostMemory().total}};
  const std::vector<Site> sites = ImagineSites(target, choice.ranks, options.ranks_per_node);
  const auto first_node = static_cast<int>(std::ranges::count(sites, 0, &Site::node));
  const Topology topology = Topology::Even(choice.ranks, first_node);
  SHOAL_ASSIGN_OR_RETURN(const PlanResult planned, PlanForSites(config, {}, target, sites));
  if (UsesHost(planned.plan)) {
    return BadInput("--as-rank repeats its batches, which would flatter tables in host memory; ",
                    "place them all on the device, or imagine more ranks");
  }

  const int rank = choice.rank.value_or(SlowestRank(planned.forecast));
  session.Note(Cat("as rank ", rank, " of ", choice.ranks, " on ",
                   Counted(topology.nodes(), "node"), "; local copies stand in for transfers"));
  const DType wire = config.cluster.wire_dtype.value_or(ChooseType(config.model.precision, kind));
  SHOAL_ASSIGN_OR_RETURN(auto stand_in, StandInCollectives::Open(*real.device, wire));
  BenchSetup setup = {options.rounds, options.profile, stand_in.get()};
  std::unique_ptr<World> world = World::Imagine(session.world(), topology, rank);
  Cluster cluster = {*world, real.threads, std::move(real.device), std::move(stand_in)};
  SHOAL_RETURN_IF_ERROR(
      session.BuildImaginedModel(std::move(world), std::move(cluster), planned.plan));
  SHOAL_ASSIGN_OR_RETURN(setup.batches,
                         ImagineRound(config, session.cluster(), session.model(), *setup.stand_in));

  SHOAL_ASSIGN_OR_RETURN(Json json, TimeModel(session, std::move(setup)));
  const double transfers_ms = 1000 * planned.forecast.step.transfers();
  json["as_rank"] = rank;
  json["nodes"] = topology.nodes();
  json["predicted_work_ms"] = 1000 * planned.forecast.ranks[rank].seconds;
  json["modelled_transfers_ms"] = transfers_ms;
  json["projected_step_ms"] =
      std::max(json["step_ms"].get<double>(), json["host_ms"].get<double>()) + transfers_ms;
  return json;
}

absl::StatusOr<Json> RunBenchmark(Session& session, const BenchOptions& options) {
  if (options.rounds < 1) return World::OnAllRanks(BadInput("--rounds must be 1 or more"));
  if (session.config().data.spec.synthetic.new_ids > 0 &&
      (options.profile || !options.as_rank.empty())) {
    return World::OnAllRanks(BadInput(
        options.profile ? "--profile" : "--as-rank",
        " repeats its batches, whose keys are then not new; remove data.synthetic.new_ids"));
  }
  if (!options.as_rank.empty()) return RunAsRank(session, options);
  SHOAL_RETURN_IF_ERROR(session.PinFiles());
  SHOAL_RETURN_IF_ERROR(session.BuildTunedModel());
  return TimeModel(session, {options.rounds, options.profile});
}

absl::StatusOr<Json> RunTuner(Session& session) {
  SHOAL_RETURN_IF_ERROR(session.PinFiles());
  TuningSettings& settings = session.mutable_config().tuning;
  if (settings.mode == TuningMode::kOff) {
    session.Warn("tuning.mode is off, so other commands will ignore the file");
  }
  settings.mode = TuningMode::kTune;
  SHOAL_RETURN_IF_ERROR(session.BuildModel());
  SHOAL_RETURN_IF_ERROR(session.TuneTraining());

  Json json = session.Describe();
  json["file"] = json["tuning"]["file"];
  json.update(session.tuned());
  return json;
}

}  // namespace

absl::StatusOr<Json> Engine::Bench(const ConfigFile& config, const BenchOptions& options) {
  return Run(
      Cat("bench --rounds ", options.rounds, options.profile ? " --profile" : "",
          options.as_rank.empty() ? "" : " --as-rank ", options.as_rank),
      [&] { return config.Load(); },
      [&](Session& session) { return RunBenchmark(session, options); });
}

absl::StatusOr<Json> Engine::Tune(const ConfigFile& config) {
  return Run(
      "tune", [&] { return config.Load(); }, &RunTuner);
}

}  // namespace shoal
