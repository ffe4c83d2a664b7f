#include "engine/serving/evaluate_data.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "engine/config/difference.h"
#include "engine/metrics/doubts.h"
#include "engine/saved/trained_files.h"
#include "engine/serving/probability.h"
#include "engine/serving/score_data.h"
#include "engine/train/loop/evaluation.h"

namespace shoal {
namespace {

void WarnOfEvaluation(const Config& config, const RunState& run, const World& world,
                      const Metrics& metrics, Reporter& reporter) {
  const DataSpec& spec = config.data.spec;
  metrics.skipped.Report(reporter);
  for (const std::string& cause : WhyFiguresAreMissing(metrics.tasks, "the data", spec.group)) {
    reporter.Warn(cause);
  }
  if (world.rank() == 0) {
    const std::vector<std::string> seen = FilesTrainedOn(run, spec, config.data.eval);
    if (!seen.empty()) {
      reporter.Warn(Cat("the model was trained on ", JoinFirstFew(seen, ", "),
                        ", so these figures are better than it will do on new data"));
    }
  }
  for (const std::string& doubt : DoubtsAbout(metrics.tasks)) reporter.Warn(doubt);
}

}  // namespace

absl::Status GroupAndSlice(const std::string& group_by, const std::string& slice, Config& config) {
  if (!slice.empty()) config.data.spec.kept = {slice};
  if (group_by.empty()) return absl::OkStatus();
  if (std::ranges::count(config.tasks, LossKind::kBinary, &TaskConfig::loss) == 0) {
    return BadInput("--group-by: only binary tasks have grouped metrics, and the model has none; ",
                    "--slice repeats the metrics for each value of a column");
  }
  config.data.spec.group = group_by;
  return absl::OkStatus();
}

absl::StatusOr<Metrics> EvaluateData(const Config& config, const RunState& run, Cluster& cluster,
                                     Scorer& scorer, Reporter& reporter) {
  SHOAL_ASSIGN_OR_RETURN(InputPass input,
                         InputPass::ForEvaluation(config, cluster, scorer.bucket_rows()));
  const auto submit = [&](std::shared_ptr<const Batch> batch, OnStepResult on_outputs) {
    return scorer.Submit(std::move(batch), std::move(on_outputs));
  };
  const auto drain = [&] { return scorer.Drain(); };
  const auto open_table = [&](int table) { return scorer.OpenItems(table); };
  SHOAL_ASSIGN_OR_RETURN(std::optional<Metrics> metrics,
                         EvaluatePass(config, cluster, input, {submit, drain, open_table}));
  if (!metrics) return StoppedScoring();
  if (metrics->non_finite > 0) {
    return World::OnAllRanks(
        BadInput(metrics->non_finite, " of ", metrics->samples,
                 " predictions are not finite (shoal predict names the first); ", kNotFiniteCause));
  }
  WarnOfEvaluation(config, run, cluster.world, *metrics, reporter);
  return *std::move(metrics);
}

}  // namespace shoal
