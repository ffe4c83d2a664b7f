// Writes an OnnxGraph as an ONNX file.
#include <google/protobuf/io/coded_stream.h>
#include <onnx/onnx_pb.h>

#include <algorithm>

#include "engine/export/onnx/graph.h"
#include "io/files/disk_file.h"
#include "io/json.h"
#include "io/store/manifest.h"
#include "io/store/safetensors.h"
#include "kernels/runtime/dtype.h"

namespace shoal {
namespace {

// Fixed, so that a newer ONNX library writes the same file.
constexpr int kIrVersion = 8;
constexpr int kOpset = 17;

constexpr int64_t kCopyBytes = 8 << 20;

struct Weight {
  onnx::TensorProto tensor;  // Without its values.
  int64_t offset = 0;        // In the safetensors file.
  int64_t bytes = 0;
};

// A part of the ONNX file: `text`, then `bytes` bytes of the safetensors file from `offset` on.
struct Stretch {
  std::string text;
  int64_t offset = 0;
  int64_t bytes = 0;
};

OnnxType TypeOf(DType type) {
  if (SizeOf(type) == 1) return OnnxType::kUint8;
  if (type == DType::kFp32) return OnnxType::kFloat;
  return type == DType::kBf16 ? OnnxType::kBfloat16 : OnnxType::kFloat16;
}

onnx::TensorProto Tensor(const std::string& name, OnnxType type, const std::vector<int64_t>& dims) {
  onnx::TensorProto tensor;
  tensor.set_name(name);
  tensor.set_data_type(static_cast<int>(type));
  for (const int64_t dim : dims) tensor.add_dims(dim);
  return tensor;
}

void SetEntry(onnx::StringStringEntryProto& entry, const std::string& key,
              const std::string& value) {
  entry.set_key(key);
  entry.set_value(value);
}

void SetPort(onnx::ValueInfoProto& proto, const OnnxPort& port) {
  proto.set_name(port.name);
  proto.set_doc_string(port.description);
  onnx::TypeProto::Tensor& type = *proto.mutable_type()->mutable_tensor_type();
  type.set_elem_type(static_cast<int>(port.type));
  type.mutable_shape()->add_dim()->set_dim_param(port.length);
  if (port.width != 0) type.mutable_shape()->add_dim()->set_dim_value(port.width);
}

void SetAttribute(onnx::AttributeProto& proto, const OnnxAttribute& attribute) {
  proto.set_name(attribute.name);
  if (const auto* number = std::get_if<int64_t>(&attribute.value)) {
    proto.set_type(onnx::AttributeProto::INT);
    proto.set_i(*number);
  } else if (const auto* numbers = std::get_if<std::vector<int64_t>>(&attribute.value)) {
    proto.set_type(onnx::AttributeProto::INTS);
    for (const int64_t each : *numbers) proto.add_ints(each);
  } else {
    proto.set_type(onnx::AttributeProto::STRING);
    proto.set_s(std::get<std::string>(attribute.value));
  }
}

onnx::GraphProto GraphWithoutWeights(const OnnxGraph& graph) {
  onnx::GraphProto proto;
  proto.set_name("shoal");
  for (const OnnxPort& port : graph.inputs) SetPort(*proto.add_input(), port);
  for (const OnnxPort& port : graph.outputs) SetPort(*proto.add_output(), port);
  for (const auto& [constant, name] : graph.constants) {
    onnx::TensorProto& tensor = *proto.add_initializer();
    tensor = Tensor(name, constant.type, constant.dims);
    tensor.set_raw_data(constant.bytes);
  }
  for (const OnnxNode& node : graph.nodes) {
    onnx::NodeProto& added = *proto.add_node();
    added.set_name(node.output);
    added.set_op_type(node.op);
    for (const std::string& input : node.inputs) added.add_input(input);
    added.add_output(node.output);
    for (const OnnxAttribute& each : node.attributes) SetAttribute(*added.add_attribute(), each);
  }
  return proto;
}

onnx::ModelProto ModelWithoutGraph(const OnnxGraph& graph) {
  onnx::ModelProto model;
  model.set_ir_version(kIrVersion);
  model.set_producer_name("shoal");
  model.add_opset_import()->set_version(kOpset);
  for (const auto& [key, value] : graph.metadata) SetEntry(*model.add_metadata_props(), key, value);
  return model;
}

// With offsets from the start of the file.
using TensorPlaces = std::vector<HeaderEntry>;

absl::StatusOr<TensorPlaces> ReadTensorPlaces(const DiskFile& tensors, const Manifest& manifest) {
  std::string text(kHeaderLengthBytes, '\0');
  SHOAL_RETURN_IF_ERROR(tensors.Read(0, text, /*direct=*/false));
  SHOAL_ASSIGN_OR_RETURN(const int64_t length, ParseHeaderLength(text, tensors.bytes()));
  text.resize(length);
  SHOAL_RETURN_IF_ERROR(tensors.Read(kHeaderLengthBytes, text, /*direct=*/false));
  SHOAL_ASSIGN_OR_RETURN(TensorPlaces places, ParseHeader(text, tensors.bytes()));
  for (HeaderEntry& entry : places) entry.offset += kHeaderLengthBytes + length;
  for (const StoredTensor& tensor : manifest.tensors) {  // The file lacks those without rows.
    if (tensor.rows == 0) places.push_back({tensor.name, tensor.type, 0, tensor.cols});
  }
  return places;
}

std::vector<Weight> FindWeights(const OnnxGraph& graph, const TensorPlaces& places) {
  std::vector<Weight> weights;
  for (const HeaderEntry& entry : places) {
    const auto value = graph.weights.find(entry.name);
    if (value == graph.weights.end()) continue;
    weights.push_back({Tensor(value->second, TypeOf(entry.type), {entry.rows, entry.cols}),
                       entry.offset, entry.rows * entry.cols * SizeOf(entry.type)});
  }
  SHOAL_CHECK(weights.size() == graph.weights.size());
  return weights;
}

std::string DescribeKeys(const OnnxGraph& graph, const TensorPlaces& places,
                         const std::string& file) {
  Json tables = Json::object();
  for (const auto& [table, tensor] : graph.key_tensors) {
    const auto keys = std::ranges::find(places, tensor, &HeaderEntry::name);
    SHOAL_CHECK(keys != places.end());
    tables[table] = {{"hash", "xxh3_64"},      {"file", file},        {"tensor", tensor},
                     {"offset", keys->offset}, {"count", keys->rows}, {"no_row", kOnnxNoRow}};
  }
  return tables.dump(-1, ' ', false, Json::error_handler_t::replace);
}

// On protobuf's wire, what comes before `bytes` bytes of a message or a string.
std::string FieldStart(int field, int64_t bytes) {
  using Stream = google::protobuf::io::CodedOutputStream;
  constexpr int kLengthDelimited = 2;
  uint8_t start[16];
  uint8_t* end = Stream::WriteTagToArray(field << 3 | kLengthDelimited, start);
  return {start, Stream::WriteVarint64ToArray(bytes, end)};
}

Stretch CopiedInitializer(const Weight& weight) {
  const std::string head = weight.tensor.SerializeAsString() +
                           FieldStart(onnx::TensorProto::kRawDataFieldNumber, weight.bytes);
  return {head, weight.offset, weight.bytes};
}

Stretch ExternalInitializer(Weight weight, const std::string& file) {
  weight.tensor.set_data_location(onnx::TensorProto::EXTERNAL);
  SetEntry(*weight.tensor.add_external_data(), "location", file);
  SetEntry(*weight.tensor.add_external_data(), "offset", Cat(weight.offset));
  SetEntry(*weight.tensor.add_external_data(), "length", Cat(weight.bytes));
  return {weight.tensor.SerializeAsString()};
}

int64_t BytesOf(std::span<const Stretch> stretches) {
  int64_t bytes = 0;
  for (const Stretch& stretch : stretches) bytes += std::ssize(stretch.text) + stretch.bytes;
  return bytes;
}

// A message's fields may come in any order. With the graph last in the model, the weights last in
// the graph and the values last in each weight, protobuf never has to hold a table.
std::vector<Stretch> LayOut(const OnnxGraph& graph, const std::vector<Weight>& weights,
                            const std::string& external_file) {
  std::vector<Stretch> stretches = {{GraphWithoutWeights(graph).SerializeAsString()}};
  for (const Weight& weight : weights) {
    Stretch& added = stretches.emplace_back(external_file.empty() || weight.bytes == 0
                                                ? CopiedInitializer(weight)
                                                : ExternalInitializer(weight, external_file));
    added.text.insert(0,
                      FieldStart(onnx::GraphProto::kInitializerFieldNumber, BytesOf({&added, 1})));
  }
  stretches.front().text.insert(
      0, ModelWithoutGraph(graph).SerializeAsString() +
             FieldStart(onnx::ModelProto::kGraphFieldNumber, BytesOf(stretches)));
  return stretches;
}

absl::Status WriteStretches(std::span<const Stretch> stretches, const DiskFile& from,
                            const DiskFile& to) {
  int64_t written = 0;
  const auto append = [&](std::string_view bytes) {
    return to.Write(std::exchange(written, written + std::ssize(bytes)), bytes);
  };
  std::string buffer;
  for (const Stretch& stretch : stretches) {
    SHOAL_RETURN_IF_ERROR(append(stretch.text));
    for (int64_t done = 0; done < stretch.bytes; done += kCopyBytes) {
      buffer.resize(std::min(kCopyBytes, stretch.bytes - done));
      SHOAL_RETURN_IF_ERROR(from.Read(stretch.offset + done, buffer, /*direct=*/false));
      SHOAL_RETURN_IF_ERROR(append(buffer));
    }
  }
  return to.Sync();
}

}  // namespace

absl::StatusOr<bool> WriteOnnxFile(OnnxGraph graph, const Manifest& manifest,
                                   const std::filesystem::path& tensors,
                                   const std::filesystem::path& path, int64_t most_bytes) {
  SHOAL_ASSIGN_OR_RETURN(const auto from, DiskFile::Open(tensors));
  SHOAL_ASSIGN_OR_RETURN(const TensorPlaces places, ReadTensorPlaces(*from, manifest));
  const std::vector<Weight> weights = FindWeights(graph, places);
  const bool has_keys = !graph.key_tensors.empty();
  if (has_keys) {
    graph.metadata["shoal.keyed_tables"] = DescribeKeys(graph, places, tensors.filename());
  }
  std::vector<Stretch> stretches = LayOut(graph, weights, "");
  const bool external_data = has_keys || BytesOf(stretches) > most_bytes;
  if (external_data) stretches = LayOut(graph, weights, tensors.filename());
  SHOAL_ASSIGN_OR_RETURN(const auto to, DiskFile::Create(path, BytesOf(stretches)));
  SHOAL_RETURN_IF_ERROR(WriteStretches(stretches, *from, *to));
  return external_data;
}

}  // namespace shoal
