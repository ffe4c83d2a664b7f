// Reads the fuzzers' seeds, which pyarrow wrote: 12 rows, in groups of 5.
#include <memory>
#include <string>
#include <vector>

#include "io/formats/data_file.h"
#include "tests/support/status_matchers.h"

namespace shoal {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::Not;

struct BytesSeen : ReadLog {
  void Note(const std::string& /*path*/, int64_t /*offset*/, std::string_view read) override {
    bytes += read;
  }
  std::string bytes;
};

std::unique_ptr<BlockFile> OpenSeed(const char* name, std::shared_ptr<ReadLog> log = nullptr) {
  static const DataSpec spec = {.labelled = false, .kept = {"user", "price"}};
  const std::string path = Cat(SHOAL_SOURCE_DIR "/tests/fuzz/data/", name);
  return Must(OpenBlockFile(spec, Must(DetectFormat(spec, path)), path, {.log = std::move(log)}));
}

std::vector<std::string> RowsFrom(BlockFile& file, int64_t first) {
  std::vector<std::string> rows;
  while (first + std::ssize(rows) < file.records()) {
    const BlockFile::Block next = Must(file.Next());
    SampleBlock block;
    Must(next.load(block));
    for (int64_t i = 0; i < next.records; ++i) {
      rows.push_back(Cat(block.kept[0][i], " ", block.kept[1][i]));
    }
  }
  return rows;
}

TEST(ColumnarFile, StartsAtTheGroupOfAnyRecord) {
  const std::vector<std::string> all = {"u0 0",  "u1 1.25",  "u2 2.5",  "u3 ",
                                        "u0 5",  "u1 6.25",  "u2 7.5",  "u3 8.75",
                                        "u0 10", "u1 11.25", "u2 12.5", "u3 13.75"};
  for (const char* name :
       {"parquet/groups.parquet", "orc/plain.orc", "arrow/file.arrow", "arrow/stream.arrows"}) {
    SCOPED_TRACE(name);
    EXPECT_THAT(OpenSeed(name)->Cuts().value(), ElementsAre(5, 10));
    for (int64_t record = 0; record < 12; ++record) {
      const std::unique_ptr<BlockFile> file = OpenSeed(name);
      const int64_t first = Must(file->SkipTowards(record));
      ASSERT_EQ(first, record / 5 * 5);
      EXPECT_EQ(RowsFrom(*file, first), std::vector(all.begin() + first, all.end()));
    }
  }
}

TEST(ColumnarFile, ReadsNeitherUnusedColumnsNorSkippedBatchesOfArrow) {
  const auto bytes_of = [](double price) {
    return std::string(reinterpret_cast<char*>(&price), 8);
  };
  for (const char* name : {"arrow/file.arrow", "arrow/stream.arrows"}) {
    SCOPED_TRACE(name);
    const auto seen = std::make_shared<BytesSeen>();
    const std::unique_ptr<BlockFile> file = OpenSeed(name, seen);
    RowsFrom(*file, Must(file->SkipTowards(5)));
    EXPECT_THAT(seen->bytes, HasSubstr(bytes_of(6.25)));
    EXPECT_THAT(seen->bytes, Not(HasSubstr(bytes_of(1.25))));
    EXPECT_THAT(seen->bytes, Not(HasSubstr("UNUSED")));
  }
}

}  // namespace
}  // namespace shoal
