// What the commands that score data with a saved model have in common. All ranks must make a call
// together if it takes a session.
#pragma once

#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "engine/api/options.h"
#include "engine/api/session.h"
#include "engine/serving/scorer.h"
#include "io/predictions/prediction_writer.h"

namespace shoal {

// Fills `saved`, and returns the config in which data.eval is the data to score.
absl::StatusOr<Config> OpenModelToScore(const ScoreRequest& request, SavedModel& saved);
// Opens the device, loads the weights, and tunes if the config asks for that.
absl::StatusOr<std::unique_ptr<Scorer>> LoadScorer(Session& session, const SavedModel& saved);
// Looks at the ids since the last call, of the features that the outputs of `model` depend on.
absl::Status WarnOfUnknownIds(Session& session, const SavedModel& saved, Scorer& scorer,
                              const ModelConfig& model, const std::string& prefix = "");
// The start of the result, with the warnings so far.
Json DescribeScoring(Session& session, const SavedModel& saved, const Scorer& scorer);
// Spells `keep` as it stands in a command line.
std::string KeepFlag(const std::vector<std::string>& keep);
// Refuses to keep an input column that has the name of the result's own `column`. `purpose` may add
// to the message what that one is for.
absl::Status CheckNotKept(const std::vector<std::string>& keep, std::string_view column,
                          std::string_view purpose = "");

struct ScoreOutput {
  std::unique_ptr<PredictionWriter> writer;  // Only on rank 0.
  Json path;                                 // Null unless it goes to a file.
};

// Refuses to replace an input. `data` is what the command reads, as the user named it, and `files`
// are those of them that are not in the session's data.eval.
absl::StatusOr<ScoreOutput> OpenScoreOutput(const Session& session, const SavedModel& saved,
                                            const PredictOptions& options,
                                            const PredictedColumns& columns,
                                            std::span<const std::string> data,
                                            std::span<const std::string> files = {});
// Completes the output. Returns the number of cells that were escaped, after warning of them.
absl::StatusOr<int64_t> FinishScoreOutput(Session& session, const ScoreOutput& output);

}  // namespace shoal
