// Turns a saved model into the folder that serving needs. See docs/reference/serving.md.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "engine/cluster/reporter.h"
#include "engine/config/config.h"
#include "io/json.h"
#include "kernels/tables/packed_rows.h"

namespace shoal {

inline constexpr char kExportTensorFile[] = "model.safetensors";
inline constexpr char kExportOnnxFile[] = "model.onnx";

// What users may choose from.
inline const std::vector<std::string> kExportTableTypes = {"fp32", "fp16", "int8", "int4", "int2"};
inline const std::vector<std::string> kExportDenseTypes = {"fp32", "bf16", "int4"};
inline const std::vector<std::string> kExportFormats = {"safetensors", "onnx"};
inline const std::vector<int> kExportInt4Groups = {128, 64, 32};

inline std::optional<Precision> ExportPrecisionNamed(std::string_view name) {
  for (const Precision type : {Precision::kFp32, Precision::kBf16, Precision::kInt4}) {
    if (name == PrecisionName(type)) return type;
  }
  return std::nullopt;
}

struct ExportOptions {
  std::filesystem::path out;
  // An export or a delta beside `out`, which then becomes a delta on it.
  std::optional<std::string> since;
  // If empty, these two are as in `since`, or as in a delta that is folded, or else fp32.
  std::optional<RowType> tables;
  std::optional<Precision> dense;  // kFp32, kBf16 or kInt4.
  std::optional<int> int4_group;   // Empty: that of `since` or of the model, or else 128.
  bool onnx = false;               // Also write kExportOnnxFile.
  // Past this, that file points into kExportTensorFile. Protobuf cannot read 2 GiB.
  int64_t most_onnx_bytes = 2'000'000'000;
};

// Runs on the CPU, in bounded memory. `options.out` appears whole or not at all, and its bytes
// depend on the model's weights and shape, not on how or where it was trained.
absl::StatusOr<Json> ExportModel(const std::string& path, const ExportOptions& options,
                                 Reporter& reporter);

}  // namespace shoal
