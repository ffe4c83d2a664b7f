#include <sys/stat.h>

#include "io/files/checksum.h"
#include "tests/io/store/store_helpers.h"

namespace shoal {
namespace {

namespace fs = std::filesystem;

class Damage : public testing::Test {
 protected:
  // Replaces file "0", and makes the manifest agree with its size and checksums.
  void Forge(const std::string& bytes) {
    Manifest manifest = Must(ParseManifest(Contents(manifest_path_)));
    manifest.files[0] = {"0", std::ssize(bytes), kDefaultChunkBytes, {Checksum(bytes)}};
    dir_.Write("saved/0", bytes);
    dir_.Write("saved/manifest.json", FormatManifest(manifest));
  }

  static std::string File(std::string json, uint64_t length = 0, size_t data_bytes = 28) {
    json.resize(RoundUp(std::ssize(json), 8), ' ');
    if (length == 0) length = json.size();
    return std::string(reinterpret_cast<char*>(&length), 8) + json + std::string(data_bytes, 'x');
  }

  static constexpr char kHeader[] = R"({"a":{"dtype":"F32","shape":[2,3],"data_offsets":[0,24]},)"
                                    R"("b":{"dtype":"U8","shape":[1,4],"data_offsets":[24,28]}})";
  const TempDir dir_;
  const std::string folder_ =
      Save(dir_,
           {{{"a", DType::kFp32, 5, 3, {0, 0, 2, 3}}, Whole("b", DType::kByte, 1, 4)},
            {{"a", DType::kFp32, 5, 3, {2, 0, 3, 3}}}},
           64);
  const std::string manifest_path_ = folder_ + "/manifest.json";
};

TEST_F(Damage, AnyFlippedBitIsNamed) {
  for (const char* name : {"0", "1", "manifest.json"}) {
    const std::string path = Cat(folder_, "/", name);
    const std::string bytes = Contents(path);
    std::fstream file(path);
    for (int64_t i = 0; i < std::ssize(bytes); ++i) {
      for (int bit = 0; bit < 8; ++bit) {
        file.seekp(i).put(static_cast<char>(bytes[i] ^ 1 << bit)).flush();
        ASSERT_THAT(OpenAndVerify(folder_), IsBadInput(path, "damaged")) << i << " " << bit;
      }
      ASSERT_THAT(ReadEverything(folder_), IsBadInput(path)) << i;
      file.seekp(i).put(bytes[i]).flush();
    }
  }
  Must(ReadEverything(folder_));
}

TEST_F(Damage, AFileThatIsMissingResizedOrNoFileIsNamedOnOpening) {
  for (const char* name : {"1", "manifest.json"}) {
    const std::string path = Cat(folder_, "/", name);
    const std::string bytes = Contents(path);
    const auto open = [&] { return TensorStore::Open(folder_).status(); };
    for (const size_t size : {bytes.size() + 1, bytes.size() - 2, size_t{0}, size_t{10} << 30}) {
      fs::resize_file(path, size);
      EXPECT_THAT(open(), IsBadInput(path)) << size;
    }
    fs::remove(path);
    EXPECT_THAT(open(), IsBadInput(path, "missing"));
    ASSERT_EQ(mkfifo(path.c_str(), 0600), 0);
    EXPECT_THAT(open(), IsBadInput(path, "not a regular file"));
    fs::remove(path);
    fs::create_directory(path);
    EXPECT_THAT(open(), IsBadInput(path, "not a regular file"));
    fs::remove(path);
    fs::create_symlink(name, path);
    EXPECT_THAT(open(), IsBadInput(path, "symbolic links"));
    fs::remove(path);
    fs::create_symlink(dir_.Write(name, bytes), path);
    Must(ReadEverything(folder_));
  }
}

TEST_F(Damage, AFileCutAfterOpeningIsNamed) {
  const auto store = Must(TensorStore::Open(folder_));
  fs::resize_file(folder_ + "/1", 70);
  EXPECT_THAT(store->Verify(), IsBadInput("saved/1", "cut short"));
}

TEST_F(Damage, AnAbsurdHeaderIsRefusedEvenUnderARightChecksum) {
  const auto edit = [](std::string_view from, std::string_view to) {
    return File(Replaced(kHeader, from, to));
  };
  Forge(edit("{", R"({"__metadata__":{"by":"another tool"},)"));
  Must(OpenAndVerify(folder_));

  const std::pair<std::string, const char*> cases[] = {
      {File(kHeader, 10'000'000'000), "claims 10000000000 bytes"},
      {File(kHeader, -1), "claims 18446744073709551615 bytes"},
      {File(kHeader, 500), "claims 500 bytes"},
      {File(kHeader, 40), "cut short"},
      {File(kHeader, 0, 29), "take 28 bytes, and 29 follow"},
      {File(kHeader, 0, 27), "take 28 bytes, and 27 follow"},
      {edit("{", " {"), "does not start with"},
      {edit("[2,3]", std::string(100'000, '[')), "nests deeper"},
      {edit(R"("b")", R"("a")"), "'a' appears twice"},
      {edit(R"("b")", "\"\xff\""), "not JSON"},
      {edit("F32", "F64"), "a.dtype must be F32, BF16, F16, U8, U32 or U64"},
      {edit("[2,3]", "[6]"), "a.shape must be a list of two"},
      {edit("[2,3]", "[-2,-3]"), "a.shape[0] must be a whole number"},
      {edit("[2,3]", "[4611686018427387906,3]"), "a.shape[0] must be a whole number"},
      {edit("[2,3]", "[4398046511104,4194304]"), "a.shape is too large"},
      {edit("[0,24]", "[24,0]"), "spans -24 bytes"},
      {edit("[0,24]", "[2,26]"), "not aligned"},
      {edit("[24,28]", "[20,24]"), "'b' overlaps"},
      {edit("[24,28]", "[25,29]"), "'b' comes after a gap"},
      {edit("[2,3]", "[3,2]"), "F32 3 x 2, and the manifest says F32 2 x 3"},
      {edit(R"("U8","shape":[1,4])", R"("F32","shape":[1,1])"), "manifest says U8 1 x 4"},
      {edit(R"("b")", R"("c")"), "'c', which the manifest does not put there"},
      {File(Replaced(kHeader, R"("b")", R"("__metadata__")"), 0, 24), "lacks tensor 'b'"}};
  for (const auto& [bytes, cause] : cases) {
    Forge(bytes);
    EXPECT_THAT(OpenAndVerify(folder_), IsBadInput("saved/0: bad header", cause));
    EXPECT_THAT(ReadEverything(folder_), IsBadInput("saved/0: bad header", cause));
    const auto store = Must(TensorStore::Open(folder_));
    EXPECT_THAT(store->Map(*store->Find("b")).status(), IsBadInput(cause));
  }
}

}  // namespace
}  // namespace shoal
