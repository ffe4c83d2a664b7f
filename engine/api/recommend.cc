// Recommend: the best candidates for each row, by a retrieval or next_item task.
#include <algorithm>
#include <memory>

#include "engine/api/engine.h"
#include "engine/api/scoring.h"
#include "engine/serving/recommend/recommend_data.h"
#include "kernels/runtime/units.h"

namespace shoal {
namespace {

constexpr char kRankColumn[] = "rank";
constexpr char kScoreColumn[] = "score";

absl::StatusOr<Config> OpenModelToRecommend(const ScoreRequest& request,
                                            const RecommendOptions& options, SavedModel& saved,
                                            Matching& matching) {
  constexpr int64_t kMostLinesInBatch = 1 << 20;
  constexpr int64_t kLeastBatch = 16;
  if (options.top < 1) return BadInput("--top is ", options.top, "; it must be at least 1");
  for (const char* own : {kRankColumn, kScoreColumn}) {
    SHOAL_RETURN_IF_ERROR(CheckNotKept(options.output.keep, own));
  }
  SHOAL_ASSIGN_OR_RETURN(Config config, OpenModelToScore(request, saved));
  config.data.spec.labelled = false;
  config.train.batch =
      std::min(config.train.batch, std::max(kLeastBatch, kMostLinesInBatch / options.top));
  SHOAL_ASSIGN_OR_RETURN(matching, FindMatching(config, options.task, options.candidates));
  matching.queries.data.spec.kept = options.output.keep;
  // An export's layers are built from this config.
  saved.config.model = matching.queries.model;
  saved.config.data.spec.features = matching.queries.data.spec.features;
  saved.config.train.batch = config.train.batch;
  return matching.queries;
}

absl::Status PinCandidates(Session& session, Matching& matching) {
  const World& world = session.world();
  const auto choose = [&]() -> absl::StatusOr<size_t> {
    const Wait wait(world, "the data files to open");
    return world.rank() == 0 ? ChooseCandidateSpec(matching) : 0;
  };
  const absl::StatusOr<size_t> chosen = choose();
  SHOAL_RETURN_IF_ERROR(world.Agree(WithContext(chosen.status(), "--candidates")));
  matching.candidates.data.spec = matching.candidate_specs[world.AllGatherOne(*chosen).front()];
  return PinDataFiles(matching.candidates, world, session, {.scoring = true, .in_order = true});
}

// The model needs a candidate's column under its name, so the user could not mend a clash.
PredictedColumns ColumnsOfRecommendations(Session& session, const Matching& matching) {
  const std::vector<std::string>& of_candidate = matching.candidates.data.spec.kept;
  PredictedColumns columns = {.kept = matching.queries.data.spec.kept, .tasks = {kScoreColumn}};
  columns.integers = columns.kept.size();
  columns.kept.emplace_back(kRankColumn);
  for (const std::string& column : of_candidate) {
    std::string name = column;
    while (name == kScoreColumn || std::ranges::count(columns.kept, name) > 0 ||
           (name != column && std::ranges::count(of_candidate, name) > 0)) {
      name.insert(0, "candidate_");
    }
    if (name != column) session.Note(Cat("the candidates' ", column, " is written as ", name));
    columns.kept.push_back(name);
  }
  return columns;
}

absl::Status ReadCatalog(Session& session, const SavedModel& saved, const Matching& matching,
                         Scorer& scorer, Catalog& catalog) {
  SHOAL_RETURN_IF_ERROR(catalog.Read(scorer));
  const Catalog::Counts& counts = catalog.counts();
  counts.skipped.Report(session);
  session.Note(Cat("candidates: ", catalog.size(), " from ", Counted(counts.rows, "row")));
  if (counts.without_row > 0) {
    session.Warn(Cat("left out ", Counted(counts.without_row, "candidate"),
                     " without a row in the table: such an item is new, is spelt otherwise than "
                     "in training, was rarer than min_count, or has lost its row"));
  }
  return WarnOfUnknownIds(session, saved, scorer, matching.candidates.model, "in the candidates, ");
}

void WarnOfRecommendations(Session& session, const Matching& matching, const Recommended& result,
                           int64_t top) {
  result.rows.skipped.Report(session);
  if (result.short_lists > 0) {
    session.Warn(Cat("fewer than ", Counted(top, "candidate"), " were left for ",
                     Counted(result.short_lists, "row"),
                     matching.is_next_item ? ", whose own items do not count" : ""));
  }
  if (result.zero_queries > 0) {
    session.Warn(Cat("the query is zero for ", Counted(result.zero_queries, "row"),
                     ", as for an empty history or unknown ids; all candidates then score 0, and "
                     "come in the order of their file"));
  }
}

absl::StatusOr<Json> RunRecommendation(Session& session, const SavedModel& saved,
                                       Matching& matching, std::vector<std::string> named,
                                       const RecommendOptions& options) {
  SHOAL_RETURN_IF_ERROR(session.PinFiles({.scoring = true, .in_order = true}));
  SHOAL_RETURN_IF_ERROR(PinCandidates(session, matching));
  named.push_back(options.candidates);
  SHOAL_ASSIGN_OR_RETURN(
      const ScoreOutput output,
      OpenScoreOutput(session, saved, options.output, ColumnsOfRecommendations(session, matching),
                      named, matching.candidates.data.eval));
  SHOAL_ASSIGN_OR_RETURN(const auto scorer, LoadScorer(session, saved));
  Catalog catalog(matching, session.cluster());
  SHOAL_RETURN_IF_ERROR(ReadCatalog(session, saved, matching, *scorer, catalog));
  SHOAL_ASSIGN_OR_RETURN(const Recommended result,
                         RecommendData(session.config(), matching, catalog, options.top,
                                       session.cluster(), *scorer, output.writer.get()));
  SHOAL_ASSIGN_OR_RETURN(const int64_t escaped_cells, FinishScoreOutput(session, output));

  WarnOfRecommendations(session, matching, result, options.top);
  ModelConfig of_query = session.config().model;
  of_query.embedded = {matching.match.query};
  SHOAL_RETURN_IF_ERROR(WarnOfUnknownIds(session, saved, *scorer, of_query));
  Json json = DescribeScoring(session, saved, *scorer);
  json.update({{"task", matching.task},
               {"top", options.top},
               {"samples", result.rows.samples},
               {"skipped_rows", result.rows.skipped.count},
               {"lines", result.lines},
               {"candidates", catalog.size()},
               {"repeated_candidates", catalog.counts().repeats},
               {"unknown_candidates", catalog.counts().without_row},
               {"skipped_candidates", catalog.counts().skipped.count},
               {"escaped_cells", escaped_cells},
               {"out", output.path}});
  return json;
}

}  // namespace

absl::StatusOr<Json> Engine::Recommend(const ScoreRequest& request,
                                       const RecommendOptions& options) {
  SavedModel saved;
  Matching matching;
  const auto load = [&] { return OpenModelToRecommend(request, options, saved, matching); };
  const std::string command =
      Cat("recommend --top ", options.top, options.task.empty() ? "" : " --task ", options.task,
          KeepFlag(options.output.keep), options.output.verbatim ? " --verbatim" : "");
  return Run(command, load, [&](Session& session) {
    return RunRecommendation(session, saved, matching, request.data, options);
  });
}

}  // namespace shoal
