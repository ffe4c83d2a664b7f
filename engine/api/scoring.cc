#include "engine/api/scoring.h"

#include <algorithm>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "engine/cluster/same_run.h"
#include "engine/config/tuning_section.h"
#include "engine/metrics/unknown_ids.h"
#include "engine/saved/run_layout.h"
#include "engine/serving/embedding.h"
#include "engine/serving/scoring_config.h"
#include "io/files/output_file.h"
#include "io/predictions/arrow_rows.h"
#include "kernels/runtime/units.h"
#include "sharding/collectives/gpu_wait.h"

namespace shoal {
namespace {

absl::StatusOr<std::vector<ScoredIds>> TakeScoredIds(Session& session, Scorer& scorer) {
  const GpuWait wait(session.world(), *session.cluster().device,
                     "the GPU to count the unknown ids");
  return scorer.TakeScoredIds();
}

// What the command reads, and the data that the model's run needs in order to resume.
absl::StatusOr<std::vector<std::string>> FilesToSpare(const Config& config,
                                                      const SavedModel& saved) {
  const TensorStore& store = *saved.store;
  const Manifest& manifest = store.manifest();
  std::vector<std::string> files = config.data.eval;
  files.push_back(config.tuning.file);
  files.push_back(store.folder() / kManifestFile);
  for (const StoredFile& file : manifest.files) files.push_back(store.folder() / file.name);
  for (const DataFile& file : saved.run.train_files) files.push_back(file.path);
  SHOAL_ASSIGN_OR_RETURN(const Config trained, StoredConfig(store));
  files.insert(files.end(), trained.data.eval.begin(), trained.data.eval.end());
  return files;
}

absl::StatusOr<std::unique_ptr<OutputFile>> OpenPredictions(const Session& session,
                                                            const SavedModel& saved,
                                                            std::span<const std::string> data,
                                                            std::span<const std::string> files,
                                                            const PredictOptions& options) {
  const std::string& path = options.out;
  if (session.world().rank() != 0) return nullptr;
  SHOAL_ASSIGN_OR_RETURN(std::vector<std::string> inputs, FilesToSpare(session.config(), saved));
  inputs.insert(inputs.end(), files.begin(), files.end());
  SHOAL_RETURN_IF_ERROR(CheckNotAnInput(path, inputs));
  if (path != "-") SHOAL_RETURN_IF_ERROR(CheckOutputPlace(path, data));

  const Wait wait(session.world(), "the output file to open");
  SHOAL_ASSIGN_OR_RETURN(auto output, OutputFile::Open(path));
  if (options.standard_output_is_taken && output->is_standard_output()) {
    return BadInput("--json takes standard output, so the predictions need --out FILE");
  }
  return output;
}

absl::StatusOr<std::unique_ptr<PredictionWriter>> WriterFor(std::unique_ptr<OutputFile> output,
                                                            const PredictedColumns& columns,
                                                            const PredictOptions& options) {
  if (output == nullptr) return nullptr;
  if (columns.list_width > 0 || absl::EndsWithIgnoreCase(options.out, ".parquet")) {
    return NewParquetWriter(std::move(output), columns);
  }
  return NewCsvWriter(std::move(output), columns, options.verbatim);
}

}  // namespace

absl::StatusOr<Config> OpenModelToScore(const ScoreRequest& request, SavedModel& saved) {
  SHOAL_ASSIGN_OR_RETURN(saved, OpenForScoring(request.model, request.overrides));
  Config config = saved.config;
  config.data.train = config.data.eval = request.data;  // The planner samples data.train.
  SHOAL_ASSIGN_OR_RETURN(config.tuning, TuningWithoutConfig(request.overrides));
  return config;
}

absl::Status WarnOfUnknownIds(Session& session, const SavedModel& saved, Scorer& scorer,
                              const ModelConfig& model, const std::string& prefix) {
  SHOAL_ASSIGN_OR_RETURN(std::vector<ScoredIds> scored, TakeScoredIds(session, scorer));
  const std::vector<bool> in_use = ValuesInUse(model);
  for (size_t feature = 0; feature < scored.size(); ++feature) {
    if (!in_use[feature]) scored[feature] = {};
  }
  for (const std::string& doubt :
       DoubtsAboutIds(session.config(), session.world(), scored, saved.run.known_in_holdout)) {
    session.Warn(prefix + doubt);
  }
  return absl::OkStatus();
}

absl::StatusOr<std::unique_ptr<Scorer>> LoadScorer(Session& session, const SavedModel& saved) {
  SHOAL_RETURN_IF_ERROR(CheckSameModel(session.world(), *saved.store));
  std::unique_ptr<Scorer> scorer;
  if (saved.store->manifest().kind == Manifest::Kind::kExport) {
    SHOAL_RETURN_IF_ERROR(session.OpenDevice());
    SHOAL_ASSIGN_OR_RETURN(scorer, Scorer::ForExport(saved, session.cluster(), session));
  } else {
    if (!saved.choice.empty()) session.Note(saved.choice);
    session.Note(Cat("checkpoint: ", saved.store->folder().string()));
    SHOAL_RETURN_IF_ERROR(session.BuildModel());
    SHOAL_ASSIGN_OR_RETURN(scorer, Scorer::ForCheckpoint(saved, session.cluster(), session.model(),
                                                         session.pipeline()));
  }
  SHOAL_RETURN_IF_ERROR(session.TuneScoring(*scorer));
  // Forget the ids that tuning has scored.
  SHOAL_RETURN_IF_ERROR(TakeScoredIds(session, *scorer).status());
  return scorer;
}

Json DescribeScoring(Session& session, const SavedModel& saved, const Scorer& scorer) {
  Json json = session.Describe(scorer.precision());
  json.update({{"model", saved.store->folder().string()},
               {"steps", saved.run.steps},
               {"warnings", session.Warnings()}});
  return json;
}

std::string KeepFlag(const std::vector<std::string>& keep) {
  return keep.empty() ? "" : Cat(" --keep ", absl::StrJoin(keep, ","));
}

absl::Status CheckNotKept(const std::vector<std::string>& keep, std::string_view column,
                          std::string_view purpose) {
  if (std::ranges::count(keep, column) == 0) return absl::OkStatus();
  return BadInput("--keep: the result has a column '", column, "' of its own", purpose,
                  "; rename the input's");
}

absl::StatusOr<ScoreOutput> OpenScoreOutput(const Session& session, const SavedModel& saved,
                                            const PredictOptions& options,
                                            const PredictedColumns& columns,
                                            std::span<const std::string> data,
                                            std::span<const std::string> files) {
  const World& world = session.world();
  if (options.rows != nullptr) {
    return ScoreOutput{.writer = world.rank() == 0 ? options.rows->NewWriter(columns) : nullptr};
  }
  SHOAL_ASSIGN_OR_RETURN(auto file,
                         world.Agree(OpenPredictions(session, saved, data, files, options)));
  ScoreOutput output;
  if (file == nullptr || !file->is_standard_output()) output.path = options.out;
  SHOAL_ASSIGN_OR_RETURN(output.writer, world.Agree(WriterFor(std::move(file), columns, options)));
  return output;
}

absl::StatusOr<int64_t> FinishScoreOutput(Session& session, const ScoreOutput& output) {
  const World& world = session.world();
  PredictionWriter* writer = output.writer.get();
  const Wait wait(world, "the predictions to be written");
  SHOAL_RETURN_IF_ERROR(world.Agree(writer != nullptr ? writer->Finish() : absl::OkStatus()));
  const int64_t escaped_cells =
      world.AllGatherOne(writer != nullptr ? writer->escaped_cells() : 0).front();
  if (escaped_cells > 0) {
    const char* noun = session.config().has_named_tasks ? "cell" : "kept cell";
    session.Warn(
        Cat("put an apostrophe before ", Counted(escaped_cells, noun),
            " that a spreadsheet would run as a formula; --verbatim copies cells as they are"));
  }
  return escaped_cells;
}

}  // namespace shoal
