#include "tests/fuzz/data_fuzz.h"

#include <cmath>
#include <cstddef>
#include <cstring>
#include <filesystem>
#include <numeric>

#include "io/batches/lanes/packed_rows.h"
#include "io/files/checksum.h"
#include "io/formats/converted/format.h"
#include "io/formats/file_cursor.h"
#include "io/formats/spec_views.h"
#include "tests/support/temp_dir.h"

namespace shoal {
namespace {

// That of tests/e2e/converted_v1, whose files are seeds.
DataSpec NamedSpec() {
  return {.labels = {{"rating", {.at_least = 4}}},
          .weight = "weight",
          .numeric = {{"price"}, {"price", NumericTransform::kIsMissing}},
          .features = {{.column = "user", .table = "user", .rows = 97},
                       {"items", "scores", "items", 50, IdMapping::kIndex}},
          .missing = {"?"},
          .skip_bad_rows = true};
}

// The same columns, read with each setting that a column can have.
DataSpec SpecOfAllSettings() {
  DataSpec spec = NamedSpec();
  spec.numeric = {{.column = "scores", .width = 2, .missing = {"-1"}, .optional = true}};
  spec.numeric.push_back(spec.numeric.front());
  spec.numeric.back().element = 1;
  spec.features = {{"items", kInlineWeights, "a", 50, IdMapping::kHash, ",", {"0"}, true},
                   {"items", "scores", "b", 50, IdMapping::kModulo, "||", {"NULL"}, true}};
  spec.escaped = true;
  return spec;
}

// That of tests/e2e/converted_v2, if the number is `seconds`.
DataSpec TasksSpec(const char* number) {
  DataSpec spec = NamedSpec();
  spec.labels.front().may_be_missing = true;
  spec.labels.push_back({.column = number, .is_number = true, .may_be_missing = true});
  spec.group = "user";
  return spec;
}

// That of tests/e2e/converted_keys_v1.
DataSpec SpecOfKeyedTables() {
  DataSpec spec = NamedSpec();
  for (IdColumn& feature : spec.features) feature.mapping = IdMapping::kKey;
  return spec;
}

DataSpec NumberedSpec(DataFormat format) {
  DataSpec spec = {.format = format, .labels = {{"label"}}, .skip_bad_rows = true};
  spec.features = {{"C1", "", "a", 97, IdMapping::kHash},
                   {"C2", "", "b", 50, IdMapping::kIndex},
                   {"C2", "", "c", int64_t{1} << 40, IdMapping::kModulo},
                   {"C1", "", "d", 5, IdMapping::kKey}};
  spec.labelled = format == DataFormat::kHugectrRaw;
  if (spec.labelled) spec.numeric = {{"I1"}};
  spec.raw.bags = {2};
  return spec;
}

// Gives an edited file the right size and checksums, so that the checks behind those are reached.
std::string ResealedData(std::string file) {
  ConvertedPreamble preamble = {};
  if (file.size() < sizeof(preamble)) return file;
  std::memcpy(&preamble, file.data(), sizeof(preamble));
  const auto part = [&](size_t offset, size_t bytes) {
    return std::string_view(file).substr(std::min(offset, file.size()), bytes);
  };
  const auto inputs = ParseInputs(part(sizeof(preamble), preamble.inputs_bytes));
  preamble.file_bytes = std::ssize(file);
  preamble.inputs_checksum = Checksum(part(sizeof(preamble), preamble.inputs_bytes));
  preamble.checksum =
      Checksum(BytesOf(&preamble, 1).substr(0, offsetof(ConvertedPreamble, checksum)));
  std::memcpy(file.data(), &preamble, sizeof(preamble));
  if (!inputs.ok()) return file;

  size_t arrays = 1;
  for (const ConvertedInput& input : *inputs) arrays += input.arrays();
  std::vector<uint64_t> words(DirectoryWords(arrays));
  const size_t directory_bytes = words.size() * sizeof(uint64_t);
  for (size_t at = sizeof(preamble) + preamble.inputs_bytes; at + directory_bytes <= file.size();) {
    std::memcpy(words.data(), &file[at], directory_bytes);
    size_t end = at + directory_bytes;
    for (size_t word = 2; word + 1 < words.size(); word += 2) {
      const std::string_view array = part(end, words[word]);
      words[word + 1] = Checksum(array);
      end += array.size();
    }
    words.back() = Checksum(BytesOf(words.data(), words.size() - 1));
    std::memcpy(&file[at], words.data(), directory_bytes);
    at = end;
  }
  return file;
}

void CheckSamples(const DataSpec& spec, const Samples& samples, size_t count) {
  const auto all_finite = [](const std::vector<float>& values) {
    return std::all_of(values.begin(), values.end(), [](float x) { return std::isfinite(x); });
  };
  SHOAL_CHECK(samples.labels.size() == count * spec.labels.size());
  SHOAL_CHECK(samples.weights.size() == count);
  SHOAL_CHECK(samples.groups.size() == (ReadsGroup(spec) ? count : 0));
  SHOAL_CHECK(samples.numeric.size() == count * spec.numeric.size() && all_finite(samples.numeric));
  SHOAL_CHECK(samples.kept.size() == count * spec.kept.size());
  for (const float weight : samples.weights) SHOAL_CHECK(weight >= 0);
  for (size_t i = 0; i < samples.labels.size(); ++i) {
    const LabelColumn& column = spec.labels[i % spec.labels.size()];
    const float label = samples.labels[i];
    SHOAL_CHECK((column.is_number ? std::isfinite(label) : label >= 0 && label <= 1) ||
                (column.may_be_missing && std::isnan(label)));
  }
  for (const BadRow& bad : samples.bad_rows) {
    SHOAL_CHECK(samples.weights.at(bad.sample) == 0 && absl::IsInvalidArgument(bad.cause));
  }
  for (size_t i = 0; i < spec.features.size(); ++i) {
    const FeatureBags& bags = samples.features[i];
    SHOAL_CHECK(bags.lengths.size() == count && all_finite(bags.weights));
    std::vector<int64_t> ids(bags.CountIds());
    bags.CopyIds(ids.data());
    SHOAL_CHECK(std::reduce(bags.lengths.begin(), bags.lengths.end(), size_t{0}) == ids.size());
    SHOAL_CHECK(bags.weights.size() == (spec.features[i].weights_column.empty() ? 0 : ids.size()));
    if (spec.features[i].is_keyed()) continue;
    for (const int64_t id : ids) SHOAL_CHECK(id >= 0 && id < spec.features[i].rows);
  }
}

// Reads from `cut` on, and if `packs`, through packed rows. Returns the number of good rows.
absl::StatusOr<int64_t> ReadPart(const DataSpec& spec, const std::string& path, int64_t cut,
                                 bool packs) {
  constexpr int64_t kMostRecords = 300;  // A few bytes of zstd can hold millions.
  const auto packer = std::make_shared<PackedRows>(spec);
  const auto source = OpenFileCursor(spec, path, {.part = {cut}});
  absl::Status status = source.status();
  Samples samples;
  Samples scratch;
  samples.Reset(spec);
  int64_t records = 0;
  while (status.ok() && !(*source)->ended() && records < kMostRecords) {
    RecordChunk chunk;
    status = (*source)->Read(kMostRecords - records, chunk);
    if (!status.ok() || chunk.records.empty()) continue;
    records += chunk.size();
    if (packs) status = packer->Pack(chunk, scratch);
    if (status.ok()) status = chunk.decoder->Decode(chunk.records, /*is_last=*/false, samples);
  }
  SHOAL_RETURN_IF_ERROR(status);
  CheckSamples(spec, samples, records);
  return records - std::ssize(samples.bad_rows);
}

int64_t ReadFuzzed(const DataSpec& spec, const char* name, std::string_view bytes) {
  static const TempDir dir;
  const std::string path = dir.Write(name, bytes);
  const auto read = [&](int64_t cut) {
    const absl::StatusOr<int64_t> rows = ReadPart(spec, path, cut, /*packs=*/bytes.size() % 2 == 0);
    SHOAL_CHECK(rows.ok() || (absl::IsInvalidArgument(rows.status()) &&
                              rows.status().message().find(dir.Path("data")) == 0));
    return rows.value_or(0);
  };
  const int64_t rows = read(0);
  if (bytes.size() % 3 == 0) read(std::ssize(bytes) % 50);
  std::filesystem::remove(path);
  return rows;
}

}  // namespace

int64_t FuzzDataFile(std::string_view target, std::string_view input) {
  if (target == "npy" || target == "npz") {
    return ReadFuzzed(NumberedSpec(DataFormat::kTorchrecNpy),
                      target == "npy" ? "data_sparse.npy" : "data_sparse_multi_hot.npz", input);
  }
  if (target == "raw") return ReadFuzzed(NumberedSpec(DataFormat::kHugectrRaw), "data", input);
  if (target != "shoal") {
    DataSpec all = SpecOfAllSettings();
    if (input.find("::") != std::string_view::npos) all.delimiter = "::";
    ReadFuzzed(all, Cat("data.", target).c_str(), input);
    ReadFuzzed(SpecOfKeyedTables(), Cat("data.", target).c_str(), input);
    ReadFuzzed(TasksSpec("price"), Cat("data.", target).c_str(), input);
  }
  DataSpec spec = NamedSpec();
  if (target == "shoal") {
    const std::string resealed = ResealedData(std::string(input));
    ReadFuzzed(TasksSpec("seconds"), "data.shoal", resealed);
    return ReadFuzzed(spec, "data.shoal", resealed) +
           ReadFuzzed(SpecOfKeyedTables(), "data.shoal", resealed);
  }
  spec.kept = {"items"};
  if (target == "parquet" || target == "orc" || target == "arrow" || target == "jsonl") {
    return ReadFuzzed(spec, Cat("data.", target).c_str(), input);
  }
  SHOAL_CHECK(target == "text");
  spec.format = DataFormat::kCsv;
  if (input.find(';') != std::string_view::npos)
    spec.encoding = "windows-1252";  // As Excel saves it.
  spec.labelled = input.size() % 4 != 1;
  if (input.size() % 3 == 0)
    spec.columns = {"rating", "weight", "price", "user", "items", "scores"};
  return ReadFuzzed(spec, "data", input);
}

}  // namespace shoal
