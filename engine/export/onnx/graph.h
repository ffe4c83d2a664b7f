// An ONNX graph as plain data, so that only the code that writes it compiles protobuf.
#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "kernels/runtime/status.h"

namespace shoal {

struct Manifest;

// The numbers of TensorProto.DataType.
enum class OnnxType {
  kFloat = 1,
  kUint8 = 2,
  kInt64 = 7,
  kFloat16 = 10,
  kDouble = 11,
  kBfloat16 = 16
};

// The first dimension of what has a value for each sample.
inline constexpr char kOnnxBatch[] = "batch";

// The row number that stands for an id without a row in a keyed table.
inline constexpr int64_t kOnnxNoRow = -1;

struct OnnxAttribute {
  std::string name;
  std::variant<int64_t, std::vector<int64_t>, std::string> value;
};

struct OnnxNode {
  std::string op;
  std::vector<std::string> inputs;
  std::string output;
  std::vector<OnnxAttribute> attributes;
};

struct OnnxConstant {
  OnnxType type = OnnxType::kFloat;
  std::vector<int64_t> dims;
  std::string bytes;

  // NOLINTNEXTLINE(modernize-use-nullptr): clang-tidy 14 mistakes the comparison with 0.
  auto operator<=>(const OnnxConstant&) const = default;
};

// An input or an output.
struct OnnxPort {
  std::string name;
  OnnxType type = OnnxType::kFloat;
  std::string length;  // The name of its first dimension, which the caller chooses.
  int64_t width = 0;   // Its second; 0 for a vector.
  std::string description;
};

// A value is its name. The names made here hold a dot, which those of ports never do.
struct OnnxGraph {
  using Value = std::string;

  Value Op(std::string_view op, std::vector<Value> operands,
           std::vector<OnnxAttribute> attributes = {});
  Value Cast(const Value& value, OnnxType type);

  Value Int(int64_t value);
  Value Float(float value);
  Value Ints(const std::vector<int64_t>& values);
  Value Floats(const std::vector<float>& values);
  // A tensor of the export, by its name there.
  Value Weight(const std::string& tensor);

  Value Input(OnnxPort port);
  void Output(const Value& value, OnnxPort port);

  // Starts the names of the nodes that follow, so that a runtime's errors say what is at fault.
  std::string scope = "model";
  std::vector<OnnxNode> nodes;
  std::map<OnnxConstant, Value> constants;
  std::map<std::string, Value> weights;
  // By keyed table, the export's tensor of its keys. The caller reads those, and the graph does
  // not.
  std::map<std::string, std::string> key_tensors;
  std::vector<OnnxPort> inputs;
  std::vector<OnnxPort> outputs;
  std::map<std::string, std::string> metadata;
};

// Letters, digits and underscores, not starting with a digit, as ONNX asks of names.
std::string OnnxIdentifier(std::string_view text);

// Streams the weights from the manifest's safetensors file `tensors`, which is beside `path`. If
// they would take the file past `most_bytes`, it points at them instead. So it does for a model
// with keys, whose rows thus come from the same file as its keys. Returns whether it does.
absl::StatusOr<bool> WriteOnnxFile(OnnxGraph graph, const Manifest& manifest,
                                   const std::filesystem::path& tensors,
                                   const std::filesystem::path& path, int64_t most_bytes);

}  // namespace shoal
