#include <filesystem>
#include <fstream>
#include <random>

#include "io/files/checksum.h"
#include "io/formats/converted/converted_file.h"
#include "io/formats/converted/converted_writer.h"
#include "io/formats/converted/shuffle.h"
#include "io/formats/row_modulus.h"
#include "tests/io/data/read_helpers.h"

namespace shoal {
namespace {

DataSpec ConvertibleSpec() {
  return {.labels = {{"y"}},
          .weight = "w",
          .numeric = {{"n", NumericTransform::kNone}},
          .features = {{"one", "", "a", 1000, IdMapping::kIndex},
                       {"huge", "scores", "b", (int64_t{1} << 45) + 1, IdMapping::kHash}},
          .skip_bad_rows = true};
}

// Row i has the numeric value i + 1. With `bad_every`, some rows are bad.
std::string NumberedLog(int rows, int bad_every = 0) {
  std::mt19937 random(rows);
  std::string text = "y,w,n,one,huge,scores\n";
  for (int row = 0; row < rows; ++row) {
    std::string ids;
    std::string scores;
    for (int i = static_cast<int>(random() % 4); i > 0; --i) {
      ids += Cat(random(), "|");
      scores += Cat(random() % 9, "|");
    }
    const bool bad = bad_every > 0 && row % bad_every == 1;
    text += Cat(bad ? 7 : random() % 2, ",2,", row + 1, ",", random() % 1000, ",", ids, ",", scores,
                "\n");
  }
  return text;
}

std::string BytesOfFile(const std::string& path) {
  std::ifstream file(path, std::ios::binary);
  return {std::istreambuf_iterator<char>(file), {}};
}

struct ByteCounter : ReadLog {
  void Note(const std::string& /*path*/, int64_t /*offset*/, std::string_view read) override {
    bytes += std::ssize(read);
    ++reads;
  }
  int64_t bytes = 0;
  int64_t reads = 0;
};

// The rows grow along the file, so that a record's number says little about its offset.
TEST(ConvertedData, SkipsToTheBlockOfAnyRecordInFewReads) {
  constexpr int kRows = 30'000;
  constexpr int kBlock = 10;
  const DataSpec spec = ConvertibleSpec();
  std::string text = "y,w,n,one,huge,scores\n";
  for (int row = 0; row < kRows; ++row) {
    std::string ids;
    for (int i = row < kRows * 9 / 10 ? row % 2 : 60; i > 0; --i) ids += "1|";
    text += Cat("1,2,", row + 1, ",3,", ids, ",", ids, "\n");
  }
  const TempDir dir;
  const std::string path = ConvertLog(dir, spec, text, kBlock);
  for (int record = 0; record < kRows; record += record < 60 ? 1 : 787) {
    for (const int wanted : {record, kRows - 1 - record}) {
      const auto counter = std::make_shared<ByteCounter>();
      const auto file = Must(OpenConvertedFile(spec, path, {.log = counter}));
      const int64_t first = Must(file->SkipTowards(wanted));
      ASSERT_EQ(first, wanted / kBlock * kBlock);
      EXPECT_LT(counter->reads, 70) << wanted;  // Of 3,000 blocks.
      EXPECT_LT(counter->bytes, 1 << 20) << wanted;
      SampleBlock block;
      Must(Must(file->Next()).load(block));
      EXPECT_EQ(block.numeric[0][0], first + 1);
    }
  }
}

TEST(ConvertedData, ReadsAsItsSourceInAnyOrderSliceAndPart) {
  const DataSpec spec = ConvertibleSpec();
  std::mt19937 random(5);
  const auto upto = [&](int most) { return 1 + static_cast<int>(random() % most); };
  for (int round = 0; round < 40; ++round) {
    const TempDir dir;
    const std::string path =
        ConvertLog(dir, spec, NumberedLog(100 + upto(400), upto(40)), upto(90));
    ReadOptions options = {.batch = upto(70),
                           .ranks = upto(3),
                           .shuffle = round % 3 == 0 ? 0 : upto(300),
                           .seed = random(),
                           .first_record = upto(9) - 1,
                           .threads = upto(3),
                           .holdout = {{round % 2 * 0.3}, round % 4 == 1}};
    options.files.assign(2, dir.Path("log.csv"));
    const std::vector<Sample> expected = Must(ReadAll(spec, options));
    options.files[round % 2] = options.files[round / 2 % 2] = path;
    EXPECT_EQ(Must(ReadAll(spec, options)), expected) << "round " << round;
  }
}

// Such runs of ids go from their blocks straight into the batch.
TEST(ConvertedData, LongRunsReadAsTheirSourceBeforeAndAfterText) {
  DataSpec spec = ConvertibleSpec();
  spec.features.push_back({"huge", "scores", "c", 5000, IdMapping::kHash});
  const TempDir dir;
  const std::string path = ConvertLog(dir, spec, NumberedLog(1000, 450), 300);
  const std::string text = dir.Path("log.csv");
  for (const int batch : {256, 700, 2500}) {
    EXPECT_EQ(Must(ReadAll(spec, {.files = {path, text, path}, .batch = batch})),
              Must(ReadAll(spec, {.files = {text, text, text}, .batch = batch})))
        << batch;
  }
}

TEST(ConvertedData, EveryChangedOrMissingByteIsNoticed) {
  const DataSpec spec = ConvertibleSpec();
  const TempDir dir;
  const std::string whole = BytesOfFile(ConvertLog(dir, spec, NumberedLog(6, 5), 4));
  for (size_t i = 0; i < whole.size(); ++i) {
    std::string changed = whole;
    changed[i] ^= static_cast<char>(1 << i % 8);
    for (const std::string& bytes : {changed, whole.substr(0, i)}) {
      EXPECT_THAT(ReadAll(spec, {.files = {dir.Write("bad.shoal", bytes)}, .batch = 8}).status(),
                  IsBadInput("bad.shoal"))
          << "byte " << i;
    }
  }
}

TEST(ConvertedData, ALaterVersionIsNamed) {
  const DataSpec spec = ConvertibleSpec();
  const TempDir dir;
  std::string bytes = BytesOfFile(ConvertLog(dir, spec, NumberedLog(3), 4));
  bytes[offsetof(ConvertedPreamble, version)] = 3;
  constexpr size_t kAt = offsetof(ConvertedPreamble, checksum);
  const uint64_t checksum = Checksum(bytes.substr(0, kAt));
  bytes.replace(kAt, sizeof(checksum), BytesOf(&checksum, 1));
  EXPECT_THAT(ReadText(spec, bytes).status(), IsBadInput("version 3", "a later Shoal"));
}

TEST(ConvertedData, ARankReadsOnlyItsOwnBlocks) {
  const DataSpec spec = ConvertibleSpec();
  const TempDir dir;
  std::string bytes = BytesOfFile(ConvertLog(dir, spec, NumberedLog(20), 10));
  bytes.back() ^= 1;
  ReadOptions options = {.files = {dir.Write("bad.shoal", bytes)}, .batch = 20, .ranks = 2};
  EXPECT_EQ(Must(Must(OpenBatchReader(TestDevice(), spec, options))->Next())->real_samples, 10);
  options.rank = 1;
  EXPECT_THAT(Must(OpenBatchReader(TestDevice(), spec, options))->Next().status(),
              IsBadInput("rows 11 to 20, column 'huge'", "checksum"));
}

TEST(ConvertedData, IsShuffledAsAWholeInLittleMemory) {
  constexpr int kRows = 4000;
  constexpr int kParts = 4;
  const DataSpec spec = ConvertibleSpec();
  const auto by_number = [](const Sample& a, const Sample& b) { return a.numeric < b.numeric; };
  // One window; one round of piles; piles of piles.
  for (const int64_t most_bytes : {1 << 20, 30'000, 1'000}) {
    std::vector<std::vector<Sample>> orders;
    for (const int threads : {1, 2}) {
      const TempDir dir;
      const std::string path = ConvertLog(dir, spec, NumberedLog(kRows, 1000), 512);
      const std::vector<Sample> before = Must(ReadAll(spec, {.files = {path}, .batch = 512}));
      Must(ShuffleConvertedFile(spec, path,
                                {.seed = 1, .threads = threads, .most_bytes = most_bytes}));
      orders.push_back(Must(ReadAll(spec, {.files = {path}, .batch = 512})));
      EXPECT_EQ(std::distance(std::filesystem::directory_iterator(dir.Path("")), {}), 2);

      std::vector<Sample> sorted[] = {before, orders.back()};
      for (auto& samples : sorted) std::sort(samples.begin(), samples.end(), by_number);
      EXPECT_EQ(sorted[0], sorted[1]);
    }
    EXPECT_EQ(orders[0], orders[1]);
    // Each quarter of the result has about as many from each quarter of the source.
    int counts[kParts][kParts] = {};
    for (int i = 0; i < kRows; ++i) {
      const int from = std::max(0, static_cast<int>(orders[0][i].numeric[0]) - 1);
      ++counts[from * kParts / kRows][i * kParts / kRows];
    }
    for (const auto& row : counts) {
      for (const int count : row) EXPECT_NEAR(count, 250, 70) << most_bytes;
    }
  }
}

TEST(RowModulus, IsTheRemainder) {
  std::mt19937_64 random(1);
  for (int round = 0; round < 100'000; ++round) {
    const uint64_t rows = std::max<uint64_t>(1, random() >> (1 + round % 63));
    for (const uint64_t value : {random(), ~uint64_t{0}, rows, rows - 1, random() / rows * rows}) {
      ASSERT_EQ(RowModulus(static_cast<int64_t>(rows)).Of(value), value % rows);
    }
  }
}

}  // namespace
}  // namespace shoal
