// Evaluate, Predict and Embed: one pass of a saved model over data.
#include <algorithm>
#include <memory>
#include <span>

#include "absl/strings/match.h"
#include "engine/api/engine.h"
#include "engine/api/scoring.h"
#include "engine/serving/embedding.h"
#include "engine/serving/evaluate_data.h"
#include "engine/serving/probability.h"
#include "engine/serving/score_data.h"

namespace shoal {
namespace {

absl::StatusOr<Json> RunEvaluation(Session& session, const SavedModel& saved) {
  SHOAL_RETURN_IF_ERROR(session.PinFiles({.scoring = true}));
  SHOAL_ASSIGN_OR_RETURN(const auto scorer, LoadScorer(session, saved));
  SHOAL_ASSIGN_OR_RETURN(const Metrics metrics, EvaluateData(session.config(), saved.run,
                                                             session.cluster(), *scorer, session));
  SHOAL_RETURN_IF_ERROR(WarnOfUnknownIds(session, saved, *scorer, session.config().model));
  Json json = DescribeScoring(session, saved, *scorer);
  json.update(ToJson(metrics));
  return json;
}

PredictedColumns ColumnsOfPredictions(const Config& config) {
  const int64_t width = EmbeddingWidth(config.model);
  if (width > 0) return {config.data.spec.kept, {kVectorColumn}, width};
  return {config.data.spec.kept, NamesOfTasks(config)};
}

absl::StatusOr<Json> RunPrediction(Session& session, const SavedModel& saved,
                                   std::span<const std::string> data,
                                   const PredictOptions& options) {
  SHOAL_RETURN_IF_ERROR(session.PinFiles({.scoring = true, .in_order = true}));
  SHOAL_ASSIGN_OR_RETURN(
      const ScoreOutput output,
      OpenScoreOutput(session, saved, options, ColumnsOfPredictions(session.config()), data));
  SHOAL_ASSIGN_OR_RETURN(const auto scorer, LoadScorer(session, saved));
  SHOAL_ASSIGN_OR_RETURN(const Predicted predicted, PredictData(session.config(), session.cluster(),
                                                                *scorer, output.writer.get()));
  predicted.skipped.Report(session);
  SHOAL_ASSIGN_OR_RETURN(const int64_t escaped_cells, FinishScoreOutput(session, output));
  SHOAL_RETURN_IF_ERROR(WarnOfUnknownIds(session, saved, *scorer, session.config().model));
  Json json = DescribeScoring(session, saved, *scorer);
  json.update({{"samples", predicted.samples},
               {"skipped_rows", predicted.skipped.count},
               {"escaped_cells", escaped_cells},
               {"out", output.path}});
  return json;
}

absl::StatusOr<Config> OpenModelToEmbed(const ScoreRequest& request, const EmbedOptions& options,
                                        SavedModel& saved) {
  if (absl::EndsWithIgnoreCase(options.out, ".csv")) {
    return BadInput("--out ", options.out, ": embed writes Parquet; end the name in .parquet");
  }
  SHOAL_RETURN_IF_ERROR(CheckNotKept(options.keep, kVectorColumn));
  SHOAL_ASSIGN_OR_RETURN(Config config, OpenModelToScore(request, saved));
  SHOAL_RETURN_IF_ERROR(ChooseEmbedding(options.block, config));
  const auto is_feature = [&](ValueId id) { return id < config.model.graph.feature_count(); };
  const auto sets_precision = [](const std::string& set) {
    return set.starts_with("model.precision=");
  };
  // A feature's vector passes no layer, so a narrow precision would only round it.
  if (std::ranges::all_of(config.model.embedded, is_feature) &&
      std::ranges::none_of(request.overrides, sets_precision)) {
    config.model.precision = Precision::kFp32;
  }
  saved.config.model = config.model;  // An export's layers are built from this one.
  config.data.spec.labelled = false;
  config.data.spec.kept = options.keep;
  return config;
}

}  // namespace

absl::StatusOr<Json> Engine::Evaluate(const ScoreRequest& request, const EvalOptions& options) {
  SavedModel saved;
  const auto load = [&]() -> absl::StatusOr<Config> {
    SHOAL_ASSIGN_OR_RETURN(Config config, OpenModelToScore(request, saved));
    SHOAL_RETURN_IF_ERROR(GroupAndSlice(options.group_by, options.slice, config));
    return config;
  };
  const std::string command =
      Cat("eval", options.group_by.empty() ? "" : " --group-by ", options.group_by,
          options.slice.empty() ? "" : " --slice ", options.slice);
  return Run(command, load, [&](Session& session) { return RunEvaluation(session, saved); });
}

absl::StatusOr<Json> Engine::Predict(const ScoreRequest& request, const PredictOptions& options) {
  SavedModel saved;
  const auto load = [&]() -> absl::StatusOr<Config> {
    SHOAL_ASSIGN_OR_RETURN(Config config, OpenModelToScore(request, saved));
    const char* purpose = config.has_named_tasks ? ", for the task of that name" : "";
    for (const TaskConfig& task : config.tasks) {
      SHOAL_RETURN_IF_ERROR(CheckNotKept(options.keep, task.name, purpose));
    }
    config.data.spec.labelled = false;
    config.data.spec.kept = options.keep;
    return config;
  };
  const std::string command =
      Cat("predict", KeepFlag(options.keep), options.verbatim ? " --verbatim" : "");
  return Run(command, load, [&](Session& session) {
    return RunPrediction(session, saved, request.data, options);
  });
}

absl::StatusOr<Json> Engine::Embed(const ScoreRequest& request, const EmbedOptions& options) {
  SavedModel saved;
  const auto load = [&] { return OpenModelToEmbed(request, options, saved); };
  const std::string command = Cat("embed --block ", options.block, KeepFlag(options.keep));
  return Run(command, load, [&](Session& session) -> absl::StatusOr<Json> {
    const PredictOptions output = {.out = options.out,
                                   .keep = options.keep,
                                   .standard_output_is_taken = options.standard_output_is_taken,
                                   .rows = options.rows};
    SHOAL_ASSIGN_OR_RETURN(Json json, RunPrediction(session, saved, request.data, output));
    json.erase("escaped_cells");
    json.update({{"block", options.block}, {"width", EmbeddingWidth(session.config().model)}});
    return json;
  });
}

}  // namespace shoal
