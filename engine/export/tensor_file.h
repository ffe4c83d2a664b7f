// Streams a saved model's weights into an export's safetensors file, in the types asked for.
#pragma once

#include "engine/export/export.h"

namespace shoal {

// Writes kExportTensorFile into `folder`, and adds it to `manifest`. Returns sizes and errors.
absl::StatusOr<ExportResult> WriteExportTensors(const SavedModel& model,
                                                const ExportOptions& options, int int4_group,
                                                const std::filesystem::path& folder,
                                                Manifest& manifest, Reporter& reporter);

}  // namespace shoal
