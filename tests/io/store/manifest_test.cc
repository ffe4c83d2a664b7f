#include <random>

#include "absl/strings/str_replace.h"
#include "io/store/limits.h"
#include "tests/fuzz/reseal.h"
#include "tests/io/store/store_helpers.h"

namespace shoal {
namespace {

Manifest Sample() {
  return {.kind = Manifest::Kind::kExport,
          .config = "output: \"caf\xe9\"\r\n\tseed: 1\n",
          .model = R"({"a":{"seed":18446744073709551615,"é":"\n"},"z":[1,2.5,null,true]})",
          .state_digest = "digest",
          .run = R"({"loss":8.5,"steps":1})",
          .table_type = "int4",
          .dense_type = "bf16",
          .files = {{"a", 200, 128, {1, ~uint64_t{0}}}, {"b", 100, 128, {3}}},
          .tensors = {{"t", DType::kFp32, 5, 4, {{"a", {0, 0, 2, 4}}, {"b", {2, 0, 3, 4}}}},
                      {"u", DType::kByte, 1, 7, {{"a", {0, 0, 1, 7}}}}}};
}

absl::Status ParseEdited(std::string_view from, std::string_view to) {
  return ParseManifest(Resealed(Replaced(FormatManifest(Sample()), from, to))).status();
}

TEST(Manifest, ComesBackWhole) {
  const Manifest sample = Sample();
  const Manifest back = Must(ParseManifest(FormatManifest(sample)));
  const auto fields = [](const Manifest& m) {
    return std::tie(m.kind, m.config, m.model, m.run, m.state_digest, m.table_type, m.dense_type,
                    m.files.at(0).checksums);
  };
  EXPECT_TRUE(fields(back) == fields(sample));
  EXPECT_EQ(FormatFiles(back), FormatFiles(sample));
  EXPECT_THAT(back.shoal_version, testing::MatchesRegex("[0-9]+\\.[0-9]+\\.[0-9]+"));
}

TEST(Manifest, OpensReformattedButNotEdited) {
  const std::string text = FormatManifest(Sample());
  Must(ParseManifest("\xef\xbb\xbf" + absl::StrReplaceAll(text, {{"\n", "\r\n"}, {"  ", "\t"}})));
  Must(ParseManifest(Replaced(text, R"("steps": 1)", R"("st\u0065ps":10e-1)")));
  Must(ParseManifest(Replaced(text, R"("bytes":100,"checksums":["0000000000000003"])",
                              R"("checksums":["0000000000000003"],"bytes":100)")));
  EXPECT_THAT(ParseManifest(Replaced(text, R"("steps": 1)", R"("steps": 2)")).status(),
              IsBadInput("damaged or edited"));
}

TEST(Manifest, IgnoresNewKeysAndRefusesNewNeeds) {
  Must(ParseEdited("{", R"({"note": {"of": ["a later version"]},)"));
  Must(ParseEdited(R"("start")", R"("note": 1, "start")"));
  EXPECT_THAT(ParseEdited(R"("version": 1)", R"("version": 2)"), IsBadInput("version 2", "later"));
  EXPECT_THAT(ParseEdited(R"("requires": [])", R"("requires": ["sparse_layers"])"),
              IsBadInput("'sparse_layers'", "later Shoal"));
  EXPECT_THAT(ParseEdited(R"("shoal")", R"("other")"), IsBadInput("not a manifest of Shoal's"));
}

TEST(Manifest, NamesItsBaseByAPlainFolderName) {
  const auto with_base = [](const std::string& folder) {
    Manifest delta = Sample();
    delta.base = {folder, "00000000000000ab", {{"caf\xe9", 7}}};
    return ParseManifest(FormatManifest(delta));
  };
  const Manifest::Base base = Must(with_base("day 1\xff")).base.value();
  EXPECT_EQ(base.folder, "day 1\xff");
  EXPECT_EQ(base.checksum, "00000000000000ab");
  EXPECT_EQ(base.key_counts.at("caf\xe9"), 7);
  for (const char* path : {"", ".", "..", "../day1", "/day1", "days/1"}) {
    EXPECT_THAT(with_base(path).status(), IsBadInput("base.folder must be the plain name"));
  }
}

TEST(Manifest, RefusesAbsurdValuesEvenUnderARightChecksum) {
  const std::array<const char*, 3> cases[] = {
      {R"("export")", R"("other")", "kind must be checkpoint or export"},
      {R"("model")", R"("model": 1, "x")", "model must be an object"},
      {R"("run")", R"("run": 1, "x")", "run must be an object"},
      {R"("bytes")", R"("byte")", "files[0] lacks the key 'bytes'"},
      {R"("steps": 1)", R"("steps": 1, "steps": 1)", "'steps' appears twice"},
      {R"("steps": 1)", R"("steps": 1e999)", "too large for a double"},
      {R"("steps": 1)", R"("steps": 1x)", "not JSON at byte"},
      {R"("bytes":100)", R"("bytes":0)", "files[1].bytes must be a whole number from 8"},
      {R"("bytes":100)", R"("bytes":1e15)", "files[1] has 1 checksums for 7812500000000"},
      {R"("bytes":100)", R"("bytes":55)", "'t' does not fit in b"},
      {R"("chunk_bytes":128)", R"("chunk_bytes":0)", "chunk_bytes must be a whole number"},
      {R"("chunk_bytes":128)", R"("chunk_bytes":129)", "chunk_bytes must be a multiple"},
      {R"("chunk_bytes":128)", R"("chunk_bytes":1e12)", "chunk_bytes must be a multiple"},
      {"0000000000000003", "3", "files[1].checksums[0] must be 16"},
      {R"("name":"b")", R"("name":"a")", "the file a twice"},
      {R"("name":"u")", R"("name":"t")", "'t' is listed twice"},
      {R"("file":"b")", R"("file":"c")", "in c, which is not listed"},
      {R"("file":"b")", R"("file":"a")", "two pieces in a"},
      {"U8", "I64", "tensors[1].dtype must be"},
      {"[5,4]", "[9007199254740991,4]", "tensors[0].shape is too large"},
      {"[5,4]", "[5,67108865]", "tensors[0].shape is too large"},
      {"[5,4]", "[6,4]", "no piece for row 5, column 0"},
      {"[2,4]", "[2,3]", "no piece for row 0, column 3"},
      {"[2,4]", "[0,4]", "pieces[0] is empty"},
      {"[2,0]", "[1,0]", "overlap at row 1, column 0"},
      {"[2,0]", "[9007199254740991,0]", "tensors[0].pieces[1] reaches outside"}};
  for (const auto& [from, to, cause] : cases) EXPECT_THAT(ParseEdited(from, to), IsBadInput(cause));

  for (const char* name : {"", ".", "..", "../b", "/b", "a/b", R"(..\\b)", R"(b\u0000)",
                           "\uFFFD2fb", "manifest.json"}) {
    EXPECT_THAT(ParseEdited(R"("name":"b")", Cat(R"("name":")", name, "\"")),
                IsBadInput("files[1].name must be the plain name"));
  }
}

TEST(Manifest, RefusesTextThatWouldTakeMuchMemory) {
  const auto parse = [](const std::string& text) { return ParseManifest(text).status(); };
  EXPECT_THAT(parse(std::string(1'000'000, '[')), IsBadInput("nests deeper than 32"));
  EXPECT_THAT(parse(std::string(17 << 20, '\n') + "?"), IsBadInput("without a quote"));
  EXPECT_THAT(parse(R"("\")" + std::string(17 << 20, 'x')), IsBadInput("without a quote"));
  std::string members = "{";
  for (int64_t i = 0; i <= kMaxJsonMembers; ++i) members += Cat("\"", i, "\":0,");
  EXPECT_THAT(parse(members), IsBadInput("more than 1000000 keys"));
  std::string wide = "[";
  for (int64_t i = 0; i < kMaxJsonNodes; ++i) wide += R"("",)";
  EXPECT_THAT(parse(wide), IsBadInput("more than 16000000 keys and values"));
}

TEST(Manifest, AcceptsPiecesExactlyIfTheyCoverEachCellOnce) {
  std::mt19937 random(1);
  int tilings = 0;
  for (int round = 0; round < 20'000; ++round) {
    Manifest manifest = {.tensors = {{"t", DType::kByte, 2, 3}}};
    std::array<int, 6> covers = {};
    for (int i = 0; i <= round % 4; ++i) {
      const auto below = [&](int64_t limit) { return static_cast<int64_t>(random() % limit); };
      Region region = {below(2), below(3)};
      region.rows = 1 + below(2 - region.first_row);
      region.cols = 1 + below(3 - region.first_col);
      for (int64_t cell = 0; cell < region.rows * region.cols; ++cell) {
        ++covers[(region.first_row + cell / region.cols) * 3 + region.first_col +
                 cell % region.cols];
      }
      manifest.files.push_back({Cat(i), 100});
      manifest.tensors[0].pieces.push_back({Cat(i), region});
    }
    const bool tiles = std::count(covers.begin(), covers.end(), 1) == 6;
    ASSERT_EQ(CheckPieces(manifest).ok(), tiles) << FormatFiles(manifest);
    tilings += tiles;
  }
  EXPECT_GT(tilings, 100);
}

TEST(Manifest, HoldsAThousandTablesOn128Ranks) {
  Manifest whole;
  for (int64_t rank = 0; rank < 128; ++rank) {
    const std::string file = Cat("rank-", 10000 + rank, ".safetensors");
    Manifest part = {.files = {{file, 1 << 20, 1 << 20, {0}}}};
    for (int i = 0; i < 3000; ++i) {
      part.tensors.push_back(
          {Cat("tables.", i), DType::kFp16, 256, 8, {{file, {2 * rank, 0, 2, 8}}}});
    }
    MergeFiles(part, whole);
  }
  const Manifest back = Must(ParseManifest(FormatManifest(whole)));
  ASSERT_EQ(back.tensors.size(), 3000);
  EXPECT_EQ(back.tensors.back().pieces.at(127).region.first_row, 254);
}

}  // namespace
}  // namespace shoal
