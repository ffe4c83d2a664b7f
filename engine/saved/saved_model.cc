#include "engine/saved/saved_model.h"

#include <utility>

#include "engine/saved/delta/delta_chain.h"
#include "engine/saved/tensors/keyed_tensors.h"
#include "engine/saved/tensors/weights.h"

namespace shoal {
namespace {

// Checks the tensors first, so that nothing is allocated for sizes that only the config claims.
absl::Status CheckWeights(TensorStore& store, const Config& config) {
  for (const TableSpec& table : config.tables) {
    SHOAL_RETURN_IF_ERROR(TableReader::Open(store, table).status());
    SHOAL_RETURN_IF_ERROR(CheckKeyedState(store, table));
  }
  const Manifest& manifest = store.manifest();
  const Precision dense = DenseTypeOf(manifest);
  if (manifest.kind == Manifest::Kind::kExport && manifest.dense_type != PrecisionName(dense)) {
    return BadInput(store.folder().string(), " has dense layers of the unknown type '",
                    manifest.dense_type, "'");
  }
  for (const DenseTensor& tensor : config.model.graph.Parameters()) {
    const StoredTensor wanted = AsStoredTensor(tensor, dense, config.model.int4_group);
    SHOAL_RETURN_IF_ERROR(
        FindTensor(store, wanted.name, wanted.type, wanted.rows, wanted.cols).status());
  }
  return absl::OkStatus();
}

}  // namespace

Precision DenseTypeOf(const Manifest& manifest) {
  for (const Precision type : {Precision::kBf16, Precision::kInt4}) {
    if (manifest.kind == Manifest::Kind::kExport && manifest.dense_type == PrecisionName(type)) {
      return type;
    }
  }
  return Precision::kFp32;
}

std::optional<int> Int4GroupOf(const SavedModel& model) {
  const Manifest& manifest = model.store->manifest();
  const bool exported = manifest.kind == Manifest::Kind::kExport;
  const Precision type = exported ? DenseTypeOf(manifest) : model.config.model.precision;
  return type == Precision::kInt4 ? std::optional(model.config.model.int4_group) : std::nullopt;
}

absl::StatusOr<SavedModel> OpenSavedModel(const std::string& path) {
  SHOAL_ASSIGN_OR_RETURN(const FoundModel found, FindModel(path));
  SavedModel model = {.choice = found.choice};
  SHOAL_ASSIGN_OR_RETURN(model.store, TensorStore::Open(found.folder));
  SHOAL_ASSIGN_OR_RETURN(model.run, ReadRunState(model.store->manifest(), found.folder));
  SHOAL_ASSIGN_OR_RETURN(model.config, StoredConfig(*model.store));
  if (model.store->manifest().base) {
    SHOAL_ASSIGN_OR_RETURN(auto chain,
                           DeltaChain::Open(std::move(model.store), model.config.tables));
    model.chain = chain.get();
    model.store = std::move(chain);
  }
  SHOAL_RETURN_IF_ERROR(CheckWeights(*model.store, model.config));
  return model;
}

}  // namespace shoal
