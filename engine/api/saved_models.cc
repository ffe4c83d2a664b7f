// Inspect and Export: the two calls that read a saved model and run nothing.
#include "engine/api/blocks_json.h"
#include "engine/api/catch_failure.h"
#include "engine/api/engine.h"
#include "engine/api/finish_json.h"
#include "engine/export/export.h"
#include "engine/graph/graph_json.h"
#include "engine/saved/delta/delta_chain.h"
#include "engine/saved/saved_model.h"
#include "engine/saved/tensors/keyed_tensors.h"
#include "io/store/limits.h"
#include "io/store/safetensors.h"

namespace shoal {
namespace {

Json InspectionJson(const SavedModel& model, bool verified) {
  const Manifest& manifest = model.store->manifest();
  const RunState& run = model.run;
  const bool is_export = manifest.kind == Manifest::Kind::kExport;
  int64_t bytes = 0;
  for (const StoredFile& file : manifest.files) bytes += file.bytes;
  const auto step = [](int64_t value) { return value < 0 ? Json() : Json(value); };
  const std::string& group = model.config.data.spec.group;
  const Json inputs = Json::parse(DescribeModel(model.config));
  Json json = {{"path", model.store->folder().string()},
               {"kind", is_export ? "export" : "checkpoint"},
               {"version", kManifestVersion},
               {"shoal_version", manifest.shoal_version},
               {"steps", run.steps},
               {"samples", run.samples},
               {"epoch", run.epoch},
               {"record", run.record},
               {"train_loss", OrNull(run.train_loss)},
               {"auc", OrNull(run.last.auc)},
               {"evaluated_step", step(run.last.step)},
               {"best_auc", OrNull(run.best.auc)},
               {"best_step", step(run.best.step)},
               {"monitor", run.monitor},
               {"monitor_value", OrNull(run.last.value)},
               {"best_monitor_value", OrNull(run.best.value)},
               {"finish", FinishToJson(run)},
               {"state_digest", manifest.state_digest},
               {"bytes", bytes},
               {"verified", verified},
               {"numeric", inputs["numeric"]},
               {"features", inputs["features"]},
               {"group", group.empty() ? Json() : Json(group)},
               {"graph", GraphToJson(model.config.model.graph)},
               {"tables", Json::array()},
               {"tensors", Json::array()},
               {"files", Json::array()}};
  json.update(BlocksAndTasksJson(model.config));
  for (const TableSpec& table : model.config.tables) {
    json["tables"].push_back({{"name", table.name},
                              {"type", is_export ? manifest.table_type : DTypeName(table.dtype)},
                              {"rows", table.rows},
                              {"dim", table.dim}});
    if (table.keyed) json["tables"].back()["keys"] = *CountStoredRows(*model.store, table);
  }
  for (const StoredTensor& tensor : manifest.tensors) {
    json["tensors"].push_back({{"name", tensor.name},
                               {"dtype", StoredTypeName(tensor.type)},
                               {"shape", {tensor.rows, tensor.cols}},
                               {"bytes", tensor.rows * tensor.cols * SizeOf(tensor.type)},
                               {"pieces", tensor.pieces.size()}});
  }
  for (const StoredFile& file : manifest.files) {
    json["files"].push_back({{"name", file.name}, {"bytes", file.bytes}});
  }
  return json;
}

}  // namespace

absl::StatusOr<Json> Engine::Inspect(const std::string& model, bool verify) {
  return CatchFailure([&]() -> absl::StatusOr<Json> {
    SHOAL_ASSIGN_OR_RETURN(const SavedModel saved, OpenSavedModel(model));
    if (!saved.choice.empty()) reporter_.Note(saved.choice);
    SHOAL_RETURN_IF_ERROR(verify ? saved.store->Verify() : saved.store->CheckHeaders());
    for (const TableSpec& table : saved.config.tables) {
      if (verify && table.keyed)
        SHOAL_RETURN_IF_ERROR(ReadStoredKeys(*saved.store, table).status());
    }
    Json json = InspectionJson(saved, verify);
    json["bases"] = Json::array();
    if (saved.chain != nullptr) {
      SHOAL_ASSIGN_OR_RETURN(json["bases"], saved.chain->BaseNames());
    }
    return json;
  });
}

absl::StatusOr<Json> Engine::Export(const std::string& model, const ExportOptions& options) {
  return CatchFailure([&] { return ExportModel(model, options, reporter_); });
}

}  // namespace shoal
