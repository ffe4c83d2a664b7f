// Writes an ONNX file, streaming its weights from the export's safetensors file.
#pragma once

#include <filesystem>

#include "engine/export/onnx/graph.h"

namespace shoal {

struct OnnxFile {
  int64_t bytes = 0;
  bool external_data = false;  // Whether the weights stay in the safetensors file.
};

// `tensors` is beside `path`. If copying the weights would take the file past `most_bytes`, it
// points at them instead.
absl::StatusOr<OnnxFile> WriteOnnxFile(const OnnxGraph& graph, const std::filesystem::path& tensors,
                                       const std::filesystem::path& path, int64_t most_bytes);

}  // namespace shoal
