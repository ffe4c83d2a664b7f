// Rewrites a config's data in the `shoal` format, beside a config that trains on it.
#include <algorithm>
#include <chrono>
#include <filesystem>
#include <utility>

#include "absl/strings/str_format.h"
#include "engine/api/engine.h"
#include "engine/api/session.h"
#include "engine/cluster/cluster.h"
#include "engine/cluster/in_step.h"
#include "engine/metrics/skipped_rows.h"
#include "engine/saved/run_layout.h"
#include "io/batches/batch_reader.h"
#include "io/batches/lanes/lane_plan.h"
#include "io/files/output_file.h"
#include "io/files/publish.h"
#include "io/files/staging_folder.h"
#include "io/formats/converted/converted_writer.h"
#include "io/formats/converted/format.h"
#include "io/formats/converted/shuffle.h"
#include "io/formats/spec_views.h"
#include "kernels/runtime/units.h"

namespace shoal {
namespace {

namespace fs = std::filesystem;

constexpr char kConvertedTrain[] = "train.shoal";
constexpr char kConvertedConfig[] = "config.yaml";

struct ConvertedPart {
  fs::path file;
  int64_t records = 0;
  int64_t bytes = 0;
  int64_t skipped_rows = 0;
};

Json ToJson(const ConvertedPart& part) {
  return {{"file", part.file.string()},
          {"records", part.records},
          {"skipped_rows", part.skipped_rows},
          {"bytes", part.bytes}};
}

// It keeps the keys that describe the original files, so that its models can score such files.
Config ConvertedConfig(Config config, bool shuffled) {
  DataConfig& data = config.data;
  DataSpec& spec = data.spec;
  if (spec.format == DataFormat::kSynthetic) {
    if (!config.has_named_tasks) spec.labels[0].column = "label";
    for (NumericColumn& numeric : spec.numeric) numeric.transform = NumericTransform::kNone;
    for (IdColumn& feature : spec.features) {
      if (!feature.is_keyed()) feature.mapping = IdMapping::kIndex;
    }
  }
  const bool describes_text = !spec.columns.empty() || !spec.delimiter.empty();
  spec.format = describes_text ? DataFormat::kAuto : DataFormat::kShoal;
  spec.raw = {};
  spec.synthetic = {};
  data.train = {kConvertedTrain};
  // Unlike those of data.eval, a holdout's rows lack negatives, and can be trained on in the end.
  if (data.holdout.is_set() && (data.negative_rate < 1 || config.train.finish_on_holdout)) {
    data.train.emplace_back(kConvertedEval);
    data.holdout = {.column = kConvertedSideColumn, .from = "1"};
  } else {
    if (data.has_eval()) data.eval = {kConvertedEval};
    data.holdout = {};
  }
  if (shuffled) data.shuffle = 0;
  config.output.clear();  // The output folder may hold a run on the original files.
  return config;
}

// Writes the data of `config`.
struct Converter {
  using Clock = std::chrono::steady_clock;

  // The file gets the layout of `stored`.
  absl::StatusOr<ConvertedPart> Write(bool for_training, const DataSpec& stored,
                                      const fs::path& path) {
    const DataConfig& data = config.data;
    const std::unique_ptr<Device> host = OpenCpuDevice(0);
    ReadOptions options = for_training ? TrainingData(data) : EvaluationData(data);
    options.batch = BlockRecordsFor(options.plan != nullptr ? options.plan->row_bytes : 0);
    options.shuffle = 0;
    options.seed = config.seed;
    options.threads = threads;
    options.skips_group = !ReadsGroup(stored);
    SHOAL_ASSIGN_OR_RETURN(const auto reader,
                           OpenBatchReader(*host, WithWholeBags(data.spec), options));
    SHOAL_ASSIGN_OR_RETURN(ConvertedWriter writer, ConvertedWriter::Create(stored, path, threads));
    SkippedRows skipped;
    while (true) {
      SHOAL_ASSIGN_OR_RETURN(const std::shared_ptr<const Batch> batch, reader->Next());
      if (batch == nullptr) break;
      SHOAL_RETURN_IF_ERROR(writer.Append(batch, reader->notes().bad_rows));
      skipped.Add(reader->notes().bad_rows);
      on_progress();
      if (Clock::now() - told < std::chrono::seconds(10)) continue;
      told = Clock::now();
      reporter.Note(absl::StrFormat("%s data: %.0f%%, %s", for_training ? "training" : "evaluation",
                                    100 * reader->progress(), Counted(writer.records(), "record")));
    }
    SHOAL_RETURN_IF_ERROR(skipped.CheckSomeAreLeft(writer.records()));
    SHOAL_RETURN_IF_ERROR(writer.Finish());
    skipped.Report(reporter);
    return ConvertedPart{path, writer.records(), writer.bytes(), skipped.count};
  }

  const Config& config;
  const int threads;
  const OnProgress& on_progress;
  Reporter& reporter;
  Clock::time_point told = Clock::now();
};

// Syncs the part's file to disk, and records its size and its final path.
absl::Status Settle(const StagingFolder& staging, ConvertedPart& part) {
  SHOAL_ASSIGN_OR_RETURN(const auto file, DiskFile::Open(part.file));
  part.bytes = file->bytes();
  part.file = staging.target() / part.file.filename();
  return file->Sync();
}

// The folder appears whole or not at all.
absl::StatusOr<Json> ConvertData(Config config, const ConvertOptions& options, int threads,
                                 const OnProgress& on_progress, Reporter& reporter) {
  const auto start = std::chrono::steady_clock::now();
  SHOAL_ASSIGN_OR_RETURN(const auto staging, StagingFolder::Create(options.out, "convert"));
  const fs::path& folder = staging->path();
  // A plain share of rows that lack negatives stays in one file, and is drawn from that anew.
  const bool keeps_share = config.data.negative_rate < 1 && config.data.holdout.goes_by_place();
  const HoldoutRule kept = keeps_share ? std::exchange(config.data.holdout, {}) : HoldoutRule();
  Config converted = ConvertedConfig(config, options.shuffle);
  if (keeps_share) converted.data.holdout = kept;
  Converter converter = {config, threads, on_progress, reporter};
  const DataSpec of_eval = WithWholeBags(converted.data.spec);
  DataSpec of_train = of_eval;
  const absl::Status has_group = CheckGroupColumn(config.data.spec, config.data.train, on_progress);
  if (absl::IsInvalidArgument(has_group)) {
    reporter.Note(
        Cat(kConvertedTrain, " gets no group, as training needs none: ", has_group.message()));
    of_train.group.clear();
  }

  SHOAL_ASSIGN_OR_RETURN(ConvertedPart train,
                         converter.Write(true, of_train, folder / kConvertedTrain));
  const auto shuffle = [&](const DataSpec& spec, const ConvertedPart& part) {
    reporter.Note(Cat("shuffling ", Counted(part.records, "record")));
    return ShuffleConvertedFile(
        spec, part.file, {.seed = config.seed, .threads = threads, .on_progress = on_progress});
  };
  Json eval;
  if (config.data.has_eval()) {
    SHOAL_ASSIGN_OR_RETURN(ConvertedPart part,
                           converter.Write(false, of_eval, folder / kConvertedEval));
    // A holdout that stays among the training files may be trained on in the end.
    if (options.shuffle && converted.data.eval.empty()) {
      SHOAL_RETURN_IF_ERROR(shuffle(of_eval, part));
    }
    SHOAL_RETURN_IF_ERROR(Settle(*staging, part));
    eval = ToJson(part);
  }
  if (options.shuffle) SHOAL_RETURN_IF_ERROR(shuffle(of_train, train));
  SHOAL_RETURN_IF_ERROR(Settle(*staging, train));

  constexpr char kHeading[] =
      "# Written by shoal convert. The data is already hashed and transformed, so a change to\n"
      "# rows, ids, a transform, a label or the group needs a new conversion. All else may "
      "change.\n";
  const char* of_keys = std::ranges::any_of(config.tables, &TableSpec::keyed)
                            ? "# So may the rows of a table with `ids: key`.\n"
                            : "";
  SHOAL_RETURN_IF_ERROR(
      ReplaceFile(folder / kConvertedConfig, Cat(kHeading, of_keys, ResolvedYaml(converted))));
  SHOAL_RETURN_IF_ERROR(Publish(folder, staging->target()));
  const std::chrono::duration<double> time = std::chrono::steady_clock::now() - start;
  return Json{{"config", (staging->target() / kConvertedConfig).string()},
              {"train", ToJson(train)},
              {"eval", eval},
              {"shuffled", options.shuffle},
              {"seconds", time.count()}};
}

// The first rank does the work, and the others wait for it.
absl::StatusOr<Json> RunConversion(Session& session, const ConvertOptions& options) {
  // Statistics that are `auto` stay so, or a warm start would not take its source's.
  const std::vector<TaskConfig> tasks = session.config().tasks;
  const DataConfig as_written = session.config().data;
  SHOAL_RETURN_IF_ERROR(session.PinFiles());
  Config config = session.config();
  config.tasks = tasks;
  // Synthetic data keeps what it has resolved, since `auto` means something else for files.
  if (config.data.spec.format != DataFormat::kSynthetic) {
    config.data.statistics = as_written.statistics;
    config.data.numeric_scaling = as_written.numeric_scaling;
    // The files then serve any scaling and any bins.
    for (NumericColumn& input : config.data.spec.numeric) {
      input.marks_missing = input.transform != NumericTransform::kIsMissing;
    }
  }
  const World& world = session.world();
  const int threads = ChooseThreads(world, session);
  Json result;
  const auto convert = [&](const OnProgress& on_progress) -> absl::Status {
    if (world.rank() != 0) return absl::OkStatus();
    SHOAL_ASSIGN_OR_RETURN(result, ConvertData(config, options, threads, on_progress, session));
    return absl::OkStatus();
  };
  SHOAL_RETURN_IF_ERROR(WorkInStep(world, session.config().cluster.timeout_s, convert));
  return result;
}

}  // namespace

absl::StatusOr<Json> Engine::Convert(const ConfigFile& config, const ConvertOptions& options) {
  const auto load = [&]() -> absl::StatusOr<Config> {
    SHOAL_ASSIGN_OR_RETURN(Config loaded, config.Load());
    SHOAL_RETURN_IF_ERROR(CheckOutputPlace(options.out, loaded.data.train));
    SHOAL_RETURN_IF_ERROR(CheckOutputPlace(options.out, loaded.data.eval));
    return loaded;
  };
  return Run("convert", load, [&](Session& session) { return RunConversion(session, options); });
}

}  // namespace shoal
