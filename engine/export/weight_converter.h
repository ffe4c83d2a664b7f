// Streams a saved model's weights into an export's safetensors file, in the types asked for.
#pragma once

#include <filesystem>

#include "engine/cluster/reporter.h"
#include "engine/saved/saved_model.h"
#include "io/json.h"
#include "kernels/tables/packed_rows.h"

namespace shoal {

struct WeightTypes {
  RowType tables = RowType::kFp32;
  Precision dense = Precision::kFp32;
  int int4_group = 0;
};

// Writes kExportTensorFile into `folder`, and adds it to `manifest`. With a `base`, which has the
// model's tables in the same type, it writes only the rows that differ. Returns sizes and errors.
absl::StatusOr<Json> WriteExportedWeights(const SavedModel& model, const WeightTypes& types,
                                          TensorStore* base, const std::filesystem::path& folder,
                                          Manifest& manifest, Reporter& reporter);

}  // namespace shoal
