#include "launch/session.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "engine/input.h"
#include "engine/planning.h"
#include "kernels/runtime/units.h"
#include "sharding/table_shard.h"

namespace shoal {
namespace {

// Ranks with different configs would train a mixture of models, or exchange the wrong sizes.
absl::Status CompareWithFirstRank(Config config, const World& world) {
  config.output.clear();  // Only the first rank writes there.
  const std::string mine = ResolvedYaml(config);
  std::string first = mine;
  world.Broadcast(first, 0);
  if (mine == first) return absl::OkStatus();

  const auto differing = std::ranges::mismatch(mine, first).in1 - mine.begin();
  const size_t start = mine.substr(0, differing).rfind('\n') + 1;
  const auto line = [&](const std::string& text) {
    return Cat("'", absl::StripAsciiWhitespace(text.substr(start, text.find('\n', start) - start)),
               "'");
  };
  return BadInput("the config has ", line(mine), " where that of rank 0 has ", line(first),
                  "; all ranks need the same");
}

}  // namespace

int Session::Run(const RunOptions& options,
                 absl::FunctionRef<absl::StatusOr<Report>(Session&)> command) {
  Session session;
  absl::StatusOr<Report> report;
  try {
    const absl::Status status = session.ReadConfig(options);
    report = status.ok() ? command(session) : status;
  } catch (const std::exception& failure) {  // From a library: no memory or no threads left.
    report = absl::InternalError(failure.what());
  }
  session.console_.EndBar();
  if (!report.ok()) return session.Fail(report.status(), options.json);
  if (session.world().rank() != 0) return 0;
  return PrintResult(options.json ? JsonLine(report->json) : report->text);
}

absl::Status Session::ReadConfig(const RunOptions& options) {
  SHOAL_RETURN_IF_ERROR(world_->CheckLaunch());
  SHOAL_ASSIGN_OR_RETURN(config_, world_->Agree(LoadConfig(options.config, options.overrides)));
  SHOAL_RETURN_IF_ERROR(world_->Agree(CompareWithFirstRank(config_, *world_)));
  return PinDataFiles(config_, *world_);
}

int Session::Fail(const absl::Status& status, bool json) {
  const int exit_status = absl::IsInvalidArgument(status) ? kExitBadInput : kExitFailure;
  if (world_->size() == 1 || World::IsOnAllRanks(status)) {
    if (world_->rank() == 0) PrintError(std::string(status.message()), json);
    return exit_status;
  }
  // The others may be waiting for this rank, and freeing memory might wait for them.
  world_->Abort(std::string(status.message()), exit_status);
}

absl::Status Session::BuildModel() {
  SHOAL_ASSIGN_OR_RETURN(Cluster cluster, OpenCluster(*world_, config_.device, console_));
  cluster_ = std::make_unique<Cluster>(std::move(cluster));
  SHOAL_ASSIGN_OR_RETURN(Plan plan, PlanRun(config_, *cluster_, console_));
  SHOAL_ASSIGN_OR_RETURN(model_, Model::Create(config_, *cluster_, std::move(plan)));
  SHOAL_ASSIGN_OR_RETURN(pipeline_, Pipeline::Create(config_, *cluster_, *model_));

  double bytes = 0;
  for (const TableSpec& table : config_.tables) bytes += TableBytes(table);
  console_.Note(Cat("model: ", Counted(std::ssize(config_.tables), "table"), " in ",
                    FormatBytes(static_cast<int64_t>(bytes)), " on ",
                    Counted(world_->size(), "rank"), ", ", DTypeName(model_->precision()),
                    " dense layers, batch ", config_.train.batch));
  return absl::OkStatus();
}

Json Session::Describe() const {
  return {{"device", cluster_->device->kind() == DeviceKind::kCuda ? "cuda" : "cpu"},
          {"hardware", cluster_->device->description()},
          {"ranks", world_->size()},
          {"precision", DTypeName(model_->precision())},
          {"batch", config_.train.batch}};
}

}  // namespace shoal
