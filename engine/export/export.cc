#include "engine/export/export.h"

#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstring>

#include "engine/export/onnx/model.h"
#include "engine/saved/run_layout.h"
#include "engine/saved/tensors/weights.h"
#include "engine/saved/trained_files.h"
#include "io/files/staging_folder.h"
#include "io/store/tensor_writer.h"
#include "kernels/runtime/units.h"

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
                             .negative_rate = trained.data.negative_rate},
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

Manifest StartManifest(const SavedModel& source, const Config& config,
                       const ExportOptions& options) {
  return {.kind = Manifest::Kind::kExport,
          .config = ResolvedYaml(config),
          .model = DescribeModel(config),
          .state_digest = source.store->manifest().state_digest,
          .run = FormatRunState({.steps = source.run.steps,
                                 .samples = source.run.samples,
                                 .fingerprints = TrainedFingerprints(source.run)}),
          .table_type = RowTypeName(options.tables),
          .dense_type = std::string(PrecisionName(options.dense))};
}

// Rows are packed, unpacked and compared this many values at a time, while they are in the cache.
constexpr int64_t kValuesAtOnce = 1 << 18;

absl::Status Unstorable(const TableSpec& table, int64_t row, const float* values, RowType type) {
  const std::string place = Cat("row ", row, " of table '", table.name, "'");
  const float* end = values + table.dim;
  const float* bad = std::find_if(values, end, [](float value) { return !std::isfinite(value); });
  if (bad != end) return BadInput(place, " holds ", *bad, "; export an earlier checkpoint");
  const auto [low, high] = std::minmax_element(values, end);
  return BadInput(place, " has values from ", *low, " to ", *high, ", which ", RowTypeName(type),
                  " rows cannot hold; use --tables ",
                  type == RowType::kInt8 ? "fp32" : "int8 or fp32");
}

struct ExportedWeights {
  int64_t bytes = 0;
  RoundingError error;  // Against the saved model's values.
};

Json WeightsJson(const ExportedWeights& weights, std::string_view type) {
  return {{"type", type},
          {"bytes", weights.bytes},
          {"relative_rms_error", weights.error.relative_rms()},
          {"largest_error", weights.error.largest()}};
}

// Streams a saved model's weights into an export's safetensors file, in the types asked for.
class WeightConverter {
 public:
  WeightConverter(const SavedModel& model, const ExportOptions& options, int int4_group)
      : model_(model), config_(model.config), options_(options), int4_group_(int4_group) {}

  // Writes kExportTensorFile into `folder`, and adds it to `manifest`. Returns sizes and errors.
  absl::StatusOr<Json> Write(const std::filesystem::path& folder, Manifest& manifest,
                             Reporter& reporter) {
    std::vector<TensorPart> parts;  // Tables come first.
    int64_t total = 0;
    const auto add_part = [&](const StoredTensor& tensor, ExportedWeights& weights) {
      parts.push_back(
          {tensor.name, tensor.type, tensor.rows, tensor.cols, {0, 0, tensor.rows, tensor.cols}});
      const int64_t bytes = tensor.rows * tensor.cols * SizeOf(tensor.type);
      weights.bytes += bytes;
      total += bytes;
    };
    for (const TableSpec& table : config_.tables) {
      add_part(ExportedTableTensor(table, options_.tables), exported_tables_.emplace_back());
    }
    for (const DenseTensor& dense : dense_) {
      add_part(AsStoredTensor(dense, options_.dense, int4_group_), exported_dense_);
    }

    using Clock = std::chrono::steady_clock;
    int64_t done = 0;
    Clock::time_point noted = Clock::now();
    const auto fill = [&](size_t part, int64_t first_row, const Matrix& rows) {
      if (Clock::now() - noted > std::chrono::seconds(10)) {
        reporter.Note(Cat("exported ", FormatBytes(done), " of ", FormatBytes(total)));
        noted = Clock::now();
      }
      done += rows.rows * rows.cols * SizeOf(rows.type);
      return Fill(part, first_row, rows);
    };
    SHOAL_RETURN_IF_ERROR(WriteTensorFile(folder, kExportTensorFile, parts, fill, manifest));

    Json tables = Json::object();
    for (size_t i = 0; i < config_.tables.size(); ++i) {
      const TableSpec& table = config_.tables[i];
      tables[table.name] = {{"rows", table.rows}, {"dim", table.dim}};
      tables[table.name].update(WeightsJson(exported_tables_[i], RowTypeName(options_.tables)));
    }
    return Json{{"tables", tables},
                {"dense", WeightsJson(exported_dense_, PrecisionName(options_.dense))}};
  }

 private:
  absl::Status Fill(size_t part, int64_t first_row, const Matrix& rows) {
    if (part < config_.tables.size()) {
      return FillTable(part, first_row, rows.rows, static_cast<std::byte*>(rows.data));
    }
    const auto group = rows.type == DType::kByte ? std::optional(int4_group_) : std::nullopt;
    return ReadDenseRows(model_, dense_[part - config_.tables.size()], first_row, group, rows,
                         exported_dense_.error);
  }

  absl::Status FillTable(size_t index, int64_t first_row, int64_t count, std::byte* out) {
    const TableSpec& table = config_.tables[index];
    const RowType type = options_.tables;
    const int64_t row_bytes = RowBytes(type, table.dim);
    if (!reader_ || read_table_ != index) {
      SHOAL_ASSIGN_OR_RETURN(reader_, TableReader::Open(*model_.store, table));
      read_table_ = index;
    }
    for (int64_t row = first_row, end = first_row + count; row < end;) {
      SHOAL_ASSIGN_OR_RETURN(const TableReader::Rows rows,
                             reader_->Read(row, std::min(end - row, kValuesAtOnce / table.dim)));
      int64_t bad = kNoBadRow;
      PackRows{rows.values, rows.count, table.dim, type, out, &bad}.RunOnCpu();
      if (bad != kNoBadRow)
        return Unstorable(table, row + bad, rows.values + bad * table.dim, type);
      if (reader_->packed_type() == type) {  // Rounding them a second time could move the rows.
        std::memcpy(out, rows.packed, rows.count * row_bytes);
      } else if (type != RowType::kFp32) {
        rounded_.resize(rows.count * table.dim);
        UnpackRows{out, rows.count, table.dim, type, rounded_.data()}.RunOnCpu();
        exported_tables_[index].error.Add(rows.values, rounded_.data(), std::ssize(rounded_));
      }
      row += rows.count;
      out += rows.count * row_bytes;
    }
    return absl::OkStatus();
  }

  const SavedModel& model_;
  const Config& config_;
  const ExportOptions& options_;
  int int4_group_;
  std::vector<DenseTensor> dense_ = config_.model.graph.Parameters();
  std::vector<ExportedWeights> exported_tables_;  // In the config's order.
  ExportedWeights exported_dense_;
  std::optional<TableReader> reader_;  // One at a time, since each holds a window of rows.
  size_t read_table_ = 0;
  std::vector<float> rounded_;
};

}  // namespace

absl::StatusOr<Json> ExportModel(const std::string& path, const ExportOptions& options,
                                 Reporter& reporter) {
  if (options.int4_group && options.dense != Precision::kInt4) {
    return BadInput("--int4-group needs --dense int4");
  }
  SHOAL_CHECK(options.dense != Precision::kAuto && options.dense != Precision::kFp8);
  SHOAL_ASSIGN_OR_RETURN(const SavedModel model, OpenSavedModel(path));
  if (!model.choice.empty()) reporter.Note(model.choice);
  std::error_code ignored;
  const bool replaces_working_folder = std::filesystem::equivalent(options.out, ".", ignored);
  SHOAL_RETURN_IF_ERROR(CheckOutputPlace(options.out));
  SHOAL_ASSIGN_OR_RETURN(const auto staging, StagingFolder::Create(options.out, "export"));
  Config config = ShippedConfig(model.config);
  if (options.dense == Precision::kInt4) {  // Readers find the group there.
    config.model.precision = Precision::kInt4;
    config.model.int4_group = options.int4_group.value_or(config.model.int4_group);
  }
  Manifest manifest = StartManifest(model, config, options);
  WeightConverter converter(model, options, config.model.int4_group);
  SHOAL_ASSIGN_OR_RETURN(const Json weights, converter.Write(staging->path(), manifest, reporter));
  bool external_data = false;
  if (options.onnx) {
    const OnnxGraph graph = BuildOnnxModel(config, options.tables, options.dense);
    SHOAL_ASSIGN_OR_RETURN(
        external_data, WriteOnnxFile(graph, staging->path() / kExportTensorFile,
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
               {"format", options.onnx ? "onnx" : "safetensors"},
               {"bytes", bytes},
               {"files", files},
               {"external_data", external_data}};
  json.update(weights);
  return json;
}

}  // namespace shoal
