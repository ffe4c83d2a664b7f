#include "launch/cli/commands/commands.h"
#include "launch/cli/commands/flag_lists.h"

namespace shoal {
namespace {

std::string PredictText(const Json& result) {
  if (result["out"].is_null()) return "";
  return Cat("wrote ", Counted(result["samples"], "prediction"), " to ",
             result["out"].get<std::string>(), "\n");
}

}  // namespace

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
