#include <filesystem>

#include "absl/strings/str_format.h"
#include "engine/run_folder.h"
#include "engine/trainer.h"
#include "kernels/runtime/units.h"
#include "launch/session.h"

namespace shoal {
namespace {

constexpr int kResultVersion = 1;

Json OrNull(const std::optional<double>& value) { return value ? Json(*value) : Json(); }

Json ToJson(const std::optional<Metrics>& metrics) {
  if (!metrics) return nullptr;
  return {{"auc", OrNull(metrics->auc)},
          {"log_loss", OrNull(metrics->log_loss)},
          {"normalized_entropy", OrNull(metrics->normalized_entropy)},
          {"calibration", OrNull(metrics->calibration)},
          {"samples", metrics->samples}};
}

Report Summarize(const Session& session, const TrainResult& result, const std::string& output) {
  Report report = {.json = session.Describe()};
  report.json.update({{"result_version", kResultVersion},
                      {"steps", result.steps},
                      {"samples", result.samples},
                      {"skipped_steps", result.skipped_steps},
                      {"dropped_updates", result.dropped_updates},
                      {"train_loss", OrNull(result.train_loss)},
                      {"train_seconds", result.train_seconds},
                      {"eval", ToJson(result.eval)},
                      {"output", output},
                      {"checkpoint", nullptr},
                      {"state_digest", result.state_digest}});

  report.text =
      absl::StrFormat("trained       %s in %s, %.1f s\n", Counted(result.samples, "sample"),
                      Counted(result.steps, "step"), result.train_seconds);
  const auto add = [&](const char* name, const std::optional<double>& value) {
    if (value) report.text += absl::StrFormat("%-14s%.4f\n", name, *value);
  };
  if (result.skipped_steps > 0) report.text += Cat("skipped steps ", result.skipped_steps, "\n");
  add("train loss", result.train_loss);
  if (result.eval) {
    add("eval AUC", result.eval->auc);
    add("eval log loss", result.eval->log_loss);
  }
  report.text += Cat("state digest  ", result.state_digest, "\nrun folder    ", output, "\n");
  return report;
}

absl::StatusOr<Report> RunTraining(Session& session, const std::string& name) {
  const World& world = session.world();
  absl::StatusOr<std::unique_ptr<RunFolder>> claimed(nullptr);
  if (world.rank() == 0) {
    const Wait wait(world, "the run's folder");
    claimed = RunFolder::Claim(session.config(), name);
  }
  SHOAL_ASSIGN_OR_RETURN(const auto folder, world.Agree(std::move(claimed)));
  SHOAL_RETURN_IF_ERROR(session.BuildModel());

  Trainer trainer(session.config(), session.cluster(), session.model(), session.pipeline(),
                  session.console());
  SHOAL_ASSIGN_OR_RETURN(const TrainResult result, trainer.Run());
  if (folder == nullptr) return Report{};
  Report report = Summarize(session, result, folder->path());
  const Wait wait(world, "the result to be saved");
  SHOAL_RETURN_IF_ERROR(folder->SaveResult(JsonLine(report.json)));
  return report;
}

}  // namespace

int Train(const RunOptions& options) {
  return Session::Run(options, [&](Session& session) {
    return RunTraining(session, std::filesystem::path(options.config).stem());
  });
}

}  // namespace shoal
