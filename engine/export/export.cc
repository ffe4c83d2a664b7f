#include "engine/export/export.h"

#include "engine/export/delta/delta_base.h"
#include "engine/export/onnx/model.h"
#include "engine/export/weight_converter.h"
#include "engine/saved/run_layout.h"
#include "engine/saved/trained_files.h"
#include "io/files/staging_folder.h"
#include "io/store/tensor_writer.h"

namespace shoal {
namespace {

// A config must name its training data.
constexpr char kNoPath[] = "/not-exported";

// An export leaves the site, so it takes the model and how to read its input, but no path, device,
// plan or limit of the run. Whatever is not named here keeps its default.
Config ShippedConfig(const Config& trained) {
  DataSpec spec = trained.data.spec;
  if (spec.format == DataFormat::kSynthetic) {  // Whose values no transform has touched.
    for (NumericColumn& numeric : spec.numeric) numeric.transform = NumericTransform::kNone;
  }
  Config shipped = {.seed = trained.seed,
                    .data = {.spec = spec,
                             .train = {kNoPath},
                             .shuffle = trained.data.shuffle,
                             .negative_rate = trained.data.negative_rate,
                             .numeric_scaling = trained.data.numeric_scaling,
                             .statistics = trained.data.statistics},
                    .tables = trained.tables,
                    .features = trained.features,
                    .model = trained.model,
                    .tasks = trained.tasks,
                    .has_named_tasks = trained.has_named_tasks,
                    .sparse_optimizer = trained.sparse_optimizer,
                    .dense_optimizer = trained.dense_optimizer,
                    .wide_optimizer = trained.wide_optimizer,
                    .clip_norm = trained.clip_norm,
                    .schedule = trained.schedule,
                    .train = {.batch = trained.train.batch}};
  ForgetPins(shipped);
  return shipped;
}

Manifest StartManifest(const SavedModel& source, const Config& config, const WeightTypes& types) {
  std::optional<RunFinish> finish = source.run.finish;
  if (finish) finish->eval.clear();
  return {.kind = Manifest::Kind::kExport,
          .config = ResolvedYaml(config),
          .model = DescribeModel(config),
          .state_digest = source.store->manifest().state_digest,
          .run = FormatRunState({.steps = source.run.steps,
                                 .samples = source.run.samples,
                                 .finish = finish,
                                 .known_in_holdout = source.run.known_in_holdout,
                                 .fingerprints = TrainedFingerprints(source.run)}),
          .table_type = RowTypeName(types.tables),
          .dense_type = std::string(PrecisionName(types.dense))};
}

absl::StatusOr<WeightTypes> ChooseTypes(const ExportOptions& options, const SavedModel& model,
                                        const std::optional<SavedModel>& base) {
  WeightTypes types = {.int4_group = model.config.model.int4_group};
  if (base || model.chain != nullptr) {  // A chain keeps its types.
    const SavedModel& earlier = base ? *base : model;
    types.tables = RowTypeNamed(earlier.store->manifest().table_type).value();
    types.dense = DenseTypeOf(earlier.store->manifest());
    types.int4_group = Int4GroupOf(earlier).value_or(types.int4_group);
  }
  types = {.tables = options.tables.value_or(types.tables),
           .dense = options.dense.value_or(types.dense),
           .int4_group = options.int4_group.value_or(types.int4_group)};
  SHOAL_CHECK(types.dense != Precision::kAuto && types.dense != Precision::kFp8);
  if (options.int4_group && types.dense != Precision::kInt4) {
    return BadInput("--int4-group needs --dense int4");
  }
  return types;
}

}  // namespace

absl::StatusOr<Json> ExportModel(const std::string& path, const ExportOptions& options,
                                 Reporter& reporter) {
  if (options.since && options.onnx) {
    return BadInput("--since cannot go with --format onnx, since an ONNX model needs all its rows");
  }
  SHOAL_ASSIGN_OR_RETURN(const SavedModel model, OpenSavedModel(path));
  if (!model.choice.empty()) reporter.Note(model.choice);
  std::optional<SavedModel> base;
  if (options.since) {
    SHOAL_ASSIGN_OR_RETURN(base, OpenDeltaBase(*options.since, options.out));
  }
  SHOAL_ASSIGN_OR_RETURN(const WeightTypes types, ChooseTypes(options, model, base));
  std::error_code ignored;
  const bool replaces_working_folder = std::filesystem::equivalent(options.out, ".", ignored);
  SHOAL_RETURN_IF_ERROR(CheckOutputPlace(options.out));
  SHOAL_ASSIGN_OR_RETURN(const auto staging, StagingFolder::Create(options.out, "export"));
  Config config = ShippedConfig(model.config);
  if (types.dense == Precision::kInt4) {  // Readers find the group there.
    config.model.precision = Precision::kInt4;
    config.model.int4_group = types.int4_group;
  }
  Manifest manifest = StartManifest(model, config, types);
  if (base) {
    SHOAL_ASSIGN_OR_RETURN(manifest.base,
                           DescribeBase(*base, model, config, manifest, staging->target()));
  }
  SHOAL_ASSIGN_OR_RETURN(const Json weights,
                         WriteExportedWeights(model, types, base ? base->store.get() : nullptr,
                                              staging->path(), manifest, reporter));
  bool external_data = false;
  if (options.onnx) {
    const OnnxGraph graph = BuildOnnxModel(config, types.tables, types.dense);
    SHOAL_ASSIGN_OR_RETURN(
        external_data, WriteOnnxFile(graph, manifest, staging->path() / kExportTensorFile,
                                     staging->path() / kExportOnnxFile, options.most_onnx_bytes));
    SHOAL_RETURN_IF_ERROR(AddOtherFile(staging->path(), kExportOnnxFile, manifest));
  }
  SHOAL_RETURN_IF_ERROR(PublishFolder(staging->path(), manifest, staging->target()));
  if (replaces_working_folder) {
    reporter.Note("the export has replaced the working folder; enter it again to see the files");
  }

  Json files;
  for (const StoredFile& file : manifest.files) files[file.name] = file.bytes;
  files[kManifestFile] = FormatManifest(manifest).size();
  int64_t bytes = 0;
  for (const Json& size : files) bytes += size.get<int64_t>();
  Json json = {{"model", model.store->folder().string()},
               {"steps", model.run.steps},
               {"out", staging->target().string()},
               {"base", base ? Json(manifest.base->folder) : Json()},
               {"format", options.onnx ? "onnx" : "safetensors"},
               {"bytes", bytes},
               {"files", files},
               {"external_data", external_data}};
  json.update(weights);
  return json;
}

}  // namespace shoal
