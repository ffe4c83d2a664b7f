#include "io/store/manifest.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <tuple>
#include <unordered_map>

#include "absl/strings/str_replace.h"
#include "io/characters.h"
#include "io/files/checksum.h"
#include "io/store/json_reader.h"
#include "io/store/limits.h"
#include "io/store/manifest_checks.h"
#include "io/store/safetensors.h"
#include "io/store/stored_text.h"
#include "kernels/runtime/host_device.h"

namespace shoal {
namespace {

nlohmann::json StoredFilesJson(const std::vector<StoredFile>& files) {
  nlohmann::json list = nlohmann::json::array();
  for (const StoredFile& file : files) {
    nlohmann::json checksums = nlohmann::json::array();
    for (const uint64_t checksum : file.checksums) checksums.push_back(FormatChecksum(checksum));
    list.push_back({{"name", EscapeBytes(file.name)},
                    {"bytes", file.bytes},
                    {"chunk_bytes", file.chunk_bytes},
                    {"checksums", std::move(checksums)}});
  }
  return list;
}

nlohmann::json StoredTensorsJson(const std::vector<StoredTensor>& tensors) {
  nlohmann::json list = nlohmann::json::array();
  for (const StoredTensor& tensor : tensors) {
    nlohmann::json pieces = nlohmann::json::array();
    for (const auto& [file, region] : tensor.pieces) {
      pieces.push_back({{"file", EscapeBytes(file)},
                        {"start", {region.first_row, region.first_col}},
                        {"shape", {region.rows, region.cols}}});
    }
    list.push_back({{"name", EscapeBytes(tensor.name)},
                    {"dtype", StoredTypeName(tensor.type)},
                    {"shape", {tensor.rows, tensor.cols}},
                    {"pieces", std::move(pieces)}});
  }
  return list;
}

// A list gets a line for each item, since a line for each number would double a large manifest.
std::string FormatMember(const nlohmann::json& value) {
  if (!value.is_array() || value.empty())
    return absl::StrReplaceAll(value.dump(2), {{"\n", "\n  "}});
  std::string text;
  for (const nlohmann::json& item : value)
    text += Cat(text.empty() ? "[" : ",", "\n    ", item.dump());
  return text + "\n  ]";
}

constexpr std::string_view kKeyedRows = "keyed_rows";
constexpr std::string_view kBaseFeature = "base";
constexpr std::string_view kMaxLength = "max_length";
constexpr std::string_view kKnownFeatures[] = {kBaseFeature, kKeyedRows, kMaxLength};

// What a reader must know, or it would misread the tensors or the model's inputs.
nlohmann::json RequiredFeatures(const Manifest& manifest, const nlohmann::json& model) {
  const auto cuts_bags = [](const nlohmann::json& column) { return column.contains(kMaxLength); };
  const auto holds_keys = [](const StoredTensor& tensor) {
    return tensor.type == DType::kUint64 && tensor.name.ends_with(".keys");
  };
  nlohmann::json features = nlohmann::json::array();
  if (manifest.base) features.push_back(kBaseFeature);
  if (std::ranges::any_of(manifest.tensors, holds_keys)) features.push_back(kKeyedRows);
  const auto columns = model.find("features");
  if (columns != model.end() && std::any_of(columns->begin(), columns->end(), cuts_bags)) {
    features.push_back(kMaxLength);
  }
  return features;
}

nlohmann::json BaseJson(const Manifest::Base& base) {
  nlohmann::json key_counts = nlohmann::json::object();
  for (const auto& [table, count] : base.key_counts) key_counts[EscapeBytes(table)] = count;
  return {{"folder", EscapeBytes(base.folder)},
          {"checksum", base.checksum},
          {"key_counts", std::move(key_counts)}};
}

constexpr char kNotAManifest[] = "it is damaged, or is not a manifest of Shoal's";

std::string ReadBytes(const JsonReader& value) { return UnescapeBytes(value.String()); }

std::string ReadFileName(const JsonReader& value) {
  const std::string_view name = value.String();
  if (!IsStoredFileName(name)) {
    value.Fail(Cat("must be the plain name of a file in the folder, not ", Excerpt(name)));
  }
  return std::string(name);
}

StoredFile ReadFile(const JsonReader& value) {
  StoredFile file = {.name = ReadFileName(value["name"]),
                     .bytes = value["bytes"].Integer(kHeaderLengthBytes),
                     .chunk_bytes = value["chunk_bytes"].Integer(kChunkGranule)};
  if (file.chunk_bytes > kMaxChunkBytes || file.chunk_bytes % kChunkGranule != 0) {
    value["chunk_bytes"].Fail(
        Cat("must be a multiple of ", kChunkGranule, " up to ", kMaxChunkBytes));
  }
  value["checksums"].ForEachItem(
      [&](const JsonReader& item) { file.checksums.push_back(item.Checksum()); });
  const int64_t chunks = CeilDiv(file.bytes, file.chunk_bytes);
  if (std::ssize(file.checksums) != chunks) {
    value.Fail(Cat("has ", file.checksums.size(), " checksums for ", chunks, " chunks"));
  }
  return file;
}

StoredTensor ReadTensor(const JsonReader& value) {
  StoredTensor tensor = {.name = ReadBytes(value["name"]), .type = ReadStoredType(value["dtype"])};
  std::tie(tensor.rows, tensor.cols) = ReadStoredShape(value["shape"], tensor.type);
  value["pieces"].ForEachItem([&](const JsonReader& piece) {
    Region region;
    std::tie(region.first_row, region.first_col) = piece["start"].Pair();
    std::tie(region.rows, region.cols) = piece["shape"].Pair();
    if (region.rows == 0 || region.cols == 0) piece.Fail("is empty");
    if (!IsInside(region, tensor.rows, tensor.cols)) piece.Fail("reaches outside its tensor");
    tensor.pieces.push_back({ReadFileName(piece["file"]), region});
  });
  return tensor;
}

// Only `requires` makes a delta, since any key that it does not announce may be ignored.
std::optional<Manifest::Base> ReadBase(const JsonReader& root) {
  bool required = false;
  root["requires"].ForEachItem(
      [&](const JsonReader& feature) { required |= feature.String() == kBaseFeature; });
  if (!required) return std::nullopt;
  if (root["kind"].String() != "export") root["kind"].Fail("must be export in a delta");
  const JsonReader value = root["base"];
  Manifest::Base base = {ReadBytes(value["folder"]), FormatChecksum(value["checksum"].Checksum())};
  const std::string& name = base.folder;
  if (name.empty() || name == "." || name == ".." ||
      std::ranges::any_of(name, [](char c) { return c == '/' || c == '\0'; })) {
    value["folder"].Fail(Cat("must be the plain name of a folder, not ", Excerpt(name)));
  }
  value["key_counts"].ForEachMember([&](std::string_view table, const JsonReader& count) {
    base.key_counts[UnescapeBytes(table)] = count.Integer();
  });
  return base;
}

void ReadFilesAndTensors(const JsonReader& root, Manifest& manifest) {
  root["files"].ForEachItem(
      [&](const JsonReader& file) { manifest.files.push_back(ReadFile(file)); });
  root["tensors"].ForEachItem(
      [&](const JsonReader& tensor) { manifest.tensors.push_back(ReadTensor(tensor)); });
}

// The keys that every version has. The checksum comes first, so that damage is not taken for news.
absl::Status CheckEnvelope(const JsonReader& root, const absl::Status& status) {
  const bool ours = root["format"].String() == "shoal";
  const std::string_view checksum = root["checksum"].String();
  SHOAL_RETURN_IF_ERROR(WithContext(status, kNotAManifest));
  if (checksum != ManifestChecksum(root.json())) {
    return BadInput("it does not match its checksum, so it was damaged or edited");
  }
  if (!ours) return BadInput("it is not a manifest of Shoal's");
  const int64_t version = root["version"].Integer(1);
  if (version != kManifestVersion) {
    return BadInput("it has version ", version, ", and this build reads version ", kManifestVersion,
                    kNeedsLaterShoal);
  }
  root["requires"].ForEachItem([&](const JsonReader& feature) {
    if (std::ranges::count(kKnownFeatures, feature.String()) > 0) return;
    feature.Fail(
        Cat("is ", Excerpt(feature.String()), ", which this build lacks", kNeedsLaterShoal));
  });
  return status;
}

}  // namespace

std::string FormatManifest(const Manifest& manifest) {
  // The tree sorts its keys, while the text must start with "format", by which it is recognized.
  nlohmann::json root;
  std::string text;
  const auto add = [&](const char* key, nlohmann::json value) {
    text += Cat(text.empty() ? "{" : ",", "\n  \"", key, "\": ", FormatMember(value));
    root[key] = std::move(value);
  };
  // Text that is not JSON becomes null, which no reader accepts.
  nlohmann::json model = ParseJson(manifest.model).value_or(nullptr);
  add("format", "shoal");
  add("version", kManifestVersion);
  add("requires", RequiredFeatures(manifest, model));
  add("kind", manifest.kind == Manifest::Kind::kExport ? "export" : "checkpoint");
  if (manifest.base) add("base", BaseJson(*manifest.base));
  add("shoal_version", SHOAL_VERSION);
  add("state_digest", EscapeBytes(manifest.state_digest));
  add("table_type", EscapeBytes(manifest.table_type));
  add("dense_type", EscapeBytes(manifest.dense_type));
  add("config", EscapeBytes(manifest.config));
  add("model", std::move(model));
  add("run", ParseJson(manifest.run).value_or(nullptr));
  add("files", StoredFilesJson(manifest.files));
  add("tensors", StoredTensorsJson(manifest.tensors));
  add("checksum", ManifestChecksum(root));
  return text += "\n}\n";
}

std::string FormatFiles(const Manifest& part) {
  return nlohmann::json{{"files", StoredFilesJson(part.files)},
                        {"tensors", StoredTensorsJson(part.tensors)}}
      .dump();
}

void MergeFiles(const Manifest& part, Manifest& whole) {
  whole.files.insert(whole.files.end(), part.files.begin(), part.files.end());
  std::unordered_map<std::string, size_t> places;
  for (size_t i = 0; i < whole.tensors.size(); ++i) places.emplace(whole.tensors[i].name, i);
  for (const StoredTensor& tensor : part.tensors) {
    const auto [place, is_new] = places.emplace(tensor.name, whole.tensors.size());
    if (is_new) {
      whole.tensors.push_back(tensor);
      continue;
    }
    StoredTensor& known = whole.tensors[place->second];
    SHOAL_CHECK(known.type == tensor.type && known.rows == tensor.rows &&
                known.cols == tensor.cols);
    known.pieces.insert(known.pieces.end(), tensor.pieces.begin(), tensor.pieces.end());
  }
}

// Unknown keys are ignored: a writer names in "requires" what may not be.
absl::StatusOr<Manifest> ParseManifest(std::string_view text) {
  const absl::StatusOr<nlohmann::json> json = ParseJson(text);
  SHOAL_RETURN_IF_ERROR(WithContext(json.status(), kNotAManifest));
  absl::Status status;
  const JsonReader root(*json, status);
  SHOAL_RETURN_IF_ERROR(CheckEnvelope(root, status));
  const std::string_view kind = root["kind"].String();
  if (kind != "checkpoint" && kind != "export") root["kind"].Fail("must be checkpoint or export");
  Manifest manifest = {
      .kind = kind == "export" ? Manifest::Kind::kExport : Manifest::Kind::kCheckpoint,
      .config = ReadBytes(root["config"]),
      .model = root["model"].ObjectText(),
      .state_digest = ReadBytes(root["state_digest"]),
      .run = root["run"].ObjectText(),
      .table_type = ReadBytes(root["table_type"]),
      .dense_type = ReadBytes(root["dense_type"]),
      .shoal_version = ReadBytes(root["shoal_version"]),
      .checksum = std::string(root["checksum"].String()),
      .base = ReadBase(root)};
  ReadFilesAndTensors(root, manifest);
  SHOAL_RETURN_IF_ERROR(status);
  SHOAL_RETURN_IF_ERROR(CheckPieces(manifest));
  return manifest;
}

absl::StatusOr<Manifest> ParseFiles(std::string_view text) {
  SHOAL_ASSIGN_OR_RETURN(const nlohmann::json json, ParseJson(text));
  absl::Status status;
  Manifest part;
  ReadFilesAndTensors(JsonReader(json, status), part);
  SHOAL_RETURN_IF_ERROR(status);
  return part;
}

}  // namespace shoal
