// Evaluate, Predict and Embed: one pass of a saved model over data.
#include <algorithm>
#include <memory>
#include <span>

#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "engine/api/engine.h"
#include "engine/api/session.h"
#include "engine/cluster/same_run.h"
#include "engine/config/difference.h"
#include "engine/config/tuning_section.h"
#include "engine/metrics/unknown_ids.h"
#include "engine/saved/run_layout.h"
#include "engine/saved/saved_model.h"
#include "engine/serving/embedding.h"
#include "engine/serving/evaluate_data.h"
#include "engine/serving/probability.h"
#include "engine/serving/score_data.h"
#include "engine/serving/scoring_config.h"
#include "io/files/output_file.h"
#include "kernels/runtime/units.h"
#include "sharding/collectives/gpu_wait.h"

namespace shoal {
namespace {

// Fills `saved`, and returns the config in which data.eval is the data to score.
absl::StatusOr<Config> OpenModelToScore(const ScoreRequest& request, SavedModel& saved) {
  SHOAL_ASSIGN_OR_RETURN(saved, OpenForScoring(request.model, request.overrides));
  Config config = saved.config;
  config.data.train = config.data.eval = request.data;  // The planner samples data.train.
  SHOAL_ASSIGN_OR_RETURN(config.tuning, TuningWithoutConfig(request.overrides));
  return config;
}

absl::StatusOr<std::vector<ScoredIds>> TakeScoredIds(Session& session, Scorer& scorer) {
  const GpuWait wait(session.world(), *session.cluster().device,
                     "the GPU to count the unknown ids");
  return scorer.TakeScoredIds();
}

absl::Status WarnOfUnknownIds(Session& session, const SavedModel& saved, Scorer& scorer) {
  SHOAL_ASSIGN_OR_RETURN(std::vector<ScoredIds> scored, TakeScoredIds(session, scorer));
  const std::vector<bool> in_use = ValuesInUse(session.config().model);
  for (size_t feature = 0; feature < scored.size(); ++feature) {
    if (!in_use[feature]) scored[feature] = {};
  }
  for (const std::string& doubt :
       DoubtsAboutIds(session.config(), session.world(), scored, saved.run.known_in_holdout)) {
    session.Warn(doubt);
  }
  return absl::OkStatus();
}

// Opens the device, loads the weights, and tunes if the config asks for that.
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
  SHOAL_RETURN_IF_ERROR(TakeScoredIds(session, *scorer).status());  // Those that tuning has scored.
  return scorer;
}

// The start of the result, with the warnings so far.
Json DescribeScoring(Session& session, const SavedModel& saved, const Scorer& scorer) {
  Json json = session.Describe(scorer.precision());
  json.update({{"model", saved.store->folder().string()},
               {"steps", saved.run.steps},
               {"warnings", session.Warnings()}});
  return json;
}

absl::StatusOr<Json> RunEvaluation(Session& session, const SavedModel& saved) {
  SHOAL_RETURN_IF_ERROR(session.PinFiles({.scoring = true}));
  SHOAL_ASSIGN_OR_RETURN(const auto scorer, LoadScorer(session, saved));
  SHOAL_ASSIGN_OR_RETURN(const Metrics metrics, EvaluateData(session.config(), saved.run,
                                                             session.cluster(), *scorer, session));
  SHOAL_RETURN_IF_ERROR(WarnOfUnknownIds(session, saved, *scorer));
  Json json = DescribeScoring(session, saved, *scorer);
  json.update(ToJson(metrics));
  return json;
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

// `data` is as the user named it.
absl::StatusOr<std::unique_ptr<OutputFile>> OpenPredictions(const Session& session,
                                                            const SavedModel& saved,
                                                            std::span<const std::string> data,
                                                            const PredictOptions& options) {
  const std::string& path = options.out;
  if (session.world().rank() != 0) return nullptr;
  SHOAL_ASSIGN_OR_RETURN(const std::vector<std::string> inputs,
                         FilesToSpare(session.config(), saved));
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
                                                            const Config& config,
                                                            const PredictOptions& options) {
  if (output == nullptr) return nullptr;
  if (const int64_t width = EmbeddingWidth(config.model); width > 0) {
    return NewParquetWriter(std::move(output), {options.keep, {kVectorColumn}, width});
  }
  const PredictedColumns columns = {.kept = options.keep, .tasks = NamesOfTasks(config)};
  if (absl::EndsWithIgnoreCase(options.out, ".parquet")) {
    return NewParquetWriter(std::move(output), columns);
  }
  return NewCsvWriter(std::move(output), columns, options.verbatim);
}

absl::StatusOr<Json> RunPrediction(Session& session, const SavedModel& saved,
                                   std::span<const std::string> data,
                                   const PredictOptions& options) {
  SHOAL_RETURN_IF_ERROR(session.PinFiles({.scoring = true, .in_order = true}));
  const World& world = session.world();
  SHOAL_ASSIGN_OR_RETURN(auto output, world.Agree(OpenPredictions(session, saved, data, options)));
  const Json out = output && output->is_standard_output() ? Json() : Json(options.out);
  SHOAL_ASSIGN_OR_RETURN(const auto writer,
                         world.Agree(WriterFor(std::move(output), session.config(), options)));
  SHOAL_ASSIGN_OR_RETURN(const auto scorer, LoadScorer(session, saved));
  SHOAL_ASSIGN_OR_RETURN(const Predicted predicted,
                         PredictData(session.config(), session.cluster(), *scorer, writer.get()));
  const Wait wait(world, "the predictions to be written");
  SHOAL_RETURN_IF_ERROR(world.Agree(writer ? writer->Finish() : absl::OkStatus()));
  const int64_t escaped_cells = world.AllGatherOne(writer ? writer->escaped_cells() : 0).front();

  predicted.skipped.Report(session);
  if (escaped_cells > 0) {
    const char* noun = session.config().has_named_tasks ? "cell" : "kept cell";
    session.Warn(
        Cat("put an apostrophe before ", Counted(escaped_cells, noun),
            " that a spreadsheet would run as a formula; --verbatim copies cells as they are"));
  }
  SHOAL_RETURN_IF_ERROR(WarnOfUnknownIds(session, saved, *scorer));
  Json json = DescribeScoring(session, saved, *scorer);
  json.update({{"samples", predicted.samples},
               {"skipped_rows", predicted.skipped.count},
               {"escaped_cells", escaped_cells},
               {"out", out}});
  return json;
}

absl::StatusOr<Config> OpenModelToEmbed(const ScoreRequest& request, const EmbedOptions& options,
                                        SavedModel& saved) {
  if (absl::EndsWithIgnoreCase(options.out, ".csv")) {
    return BadInput("--out ", options.out, ": embed writes Parquet; end the name in .parquet");
  }
  if (std::ranges::count(options.keep, kVectorColumn) > 0) {
    return BadInput("--keep: the result has a column '", kVectorColumn,
                    "' of its own; rename the input's");
  }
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

std::string KeepFlag(const std::vector<std::string>& keep) {
  return keep.empty() ? "" : Cat(" --keep ", absl::StrJoin(keep, ","));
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
    for (const TaskConfig& task : config.tasks) {
      if (std::ranges::count(options.keep, task.name) == 0) continue;
      return BadInput("--keep: the result has a column '", task.name, "' of its own",
                      config.has_named_tasks ? ", for the task of that name" : "",
                      "; rename the input's");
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
                                   .standard_output_is_taken = options.standard_output_is_taken};
    SHOAL_ASSIGN_OR_RETURN(Json json, RunPrediction(session, saved, request.data, output));
    json.erase("escaped_cells");
    json.update({{"block", options.block}, {"width", EmbeddingWidth(session.config().model)}});
    return json;
  });
}

}  // namespace shoal
