#include "launch/cli/commands/commands.h"
#include "launch/cli/commands/flag_lists.h"

namespace shoal {
namespace {

std::string PredictText(const Json& result) {
  if (result["out"].is_null()) return "";
  return Cat("wrote ", Counted(result["samples"], "prediction"), " to ",
             result["out"].get<std::string>(), "\n");
}

std::string EmbedText(const Json& result) {
  if (result["out"].is_null()) return "";
  return Cat("wrote ", Counted(result["samples"], "vector"), " of ",
             Counted(result["width"], "value"), " to ", result["out"].get<std::string>(), "\n");
}

std::string RecommendText(const Json& result) {
  if (result["out"].is_null()) return "";
  return Cat("wrote ", Counted(result["lines"], "line"), " for ", Counted(result["samples"], "row"),
             " to ", result["out"].get<std::string>(), "\n");
}

absl::Status SplitKeep(Engine& engine, std::vector<std::string>& lists) {
  const auto keep = SplitFlagLists("--keep", lists);
  // Ranks that were given a good list agree on their configs at this point.
  if (!keep.ok()) return engine.world().Agree(keep.status());
  lists = *keep;
  return absl::OkStatus();
}

}  // namespace

int Predict(const ScoreRequest& request, PredictOptions options, bool json) {
  options.standard_output_is_taken = json;
  return RunOnAllRanks(json, [&](Engine& engine) -> absl::StatusOr<Report> {
    SHOAL_RETURN_IF_ERROR(SplitKeep(engine, options.keep));
    return ToReport(engine.Predict(request, options), PredictText);
  });
}

int Embed(const ScoreRequest& request, EmbedOptions options, bool json) {
  options.standard_output_is_taken = json;
  return RunOnAllRanks(json, [&](Engine& engine) -> absl::StatusOr<Report> {
    SHOAL_RETURN_IF_ERROR(SplitKeep(engine, options.keep));
    return ToReport(engine.Embed(request, options), EmbedText);
  });
}

int Recommend(const ScoreRequest& request, RecommendOptions options, bool json) {
  options.output.standard_output_is_taken = json;
  return RunOnAllRanks(json, [&](Engine& engine) -> absl::StatusOr<Report> {
    SHOAL_RETURN_IF_ERROR(SplitKeep(engine, options.output.keep));
    return ToReport(engine.Recommend(request, options), RecommendText);
  });
}

}  // namespace shoal
