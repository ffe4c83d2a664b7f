// The commands eval and predict.
#include "launch/cli/commands/commands.h"
#include "launch/cli/commands/flag_lists.h"

namespace shoal {
namespace {

std::string EvalText(const Json& result) {
  std::vector<TextRow> fields = {{"samples", result["samples"].dump()}};
  if (result["skipped_rows"] > 0) fields.push_back({"skipped rows", result["skipped_rows"].dump()});
  fields.push_back({"AUC", MetricText(result["auc"])});
  fields.push_back({"log loss", MetricText(result["log_loss"])});
  fields.push_back({"normalized entropy", MetricText(result["normalized_entropy"])});
  fields.push_back({"calibration", MetricText(result["calibration"])});
  return AlignColumns(fields, {"ll"});
}

std::string PredictText(const Json& result) {
  if (result["out"].is_null()) return "";
  return Cat("wrote ", Counted(result["samples"], "prediction"), " to ",
             result["out"].get<std::string>(), "\n");
}

}  // namespace

int Eval(const ScoreRequest& request, bool json) {
  return RunOnAllRanks(
      json, [&](Engine& engine) { return ToReport(engine.Evaluate(request), EvalText); });
}

int Predict(const ScoreRequest& request, PredictOptions options, bool json) {
  options.standard_output_is_taken = json;
  return RunOnAllRanks(json, [&](Engine& engine) -> absl::StatusOr<Report> {
    const auto keep = SplitFlagLists("--keep", options.keep);
    // Ranks that were given a good list agree on their configs at this point.
    if (!keep.ok()) return engine.world().Agree(keep.status());
    options.keep = *keep;
    return ToReport(engine.Predict(request, options), PredictText);
  });
}

}  // namespace shoal
