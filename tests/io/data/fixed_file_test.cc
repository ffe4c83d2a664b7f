#include "io/formats/fixed/fixed_file.h"

#include <filesystem>
#include <numeric>

#include "tests/support/status_matchers.h"
#include "tests/support/temp_dir.h"

namespace shoal {
namespace {

TEST(FixedFile, StartsAtAnyRecordAndKeepsItsFileOpen) {
  constexpr int kRecords = 10'000;
  std::vector<int32_t> ids(kRecords);
  std::iota(ids.begin(), ids.end(), 0);
  const DataSpec spec = {.features = {{"id", "", "a", kRecords, IdMapping::kIndex}},
                         .labelled = false};
  const TempDir dir;
  for (const int start : {0, 1, 4097, kRecords - 1}) {
    const std::string path = dir.Write(
        "ids", std::string(reinterpret_cast<const char*>(ids.data()), kRecords * sizeof(int32_t)));
    const auto file = Must(OpenFixedFile(spec, {.name = path,
                                                .records = kRecords,
                                                .arrays = {{.path = path, .width = 1}},
                                                .columns = {{.name = "id"}}}));
    std::filesystem::remove(path);
    ASSERT_EQ(Must(file->SkipTowards(start)), start);
    std::vector<int32_t> read;
    while (start + std::ssize(read) < kRecords) {
      SampleBlock block;
      Must(Must(file->Next()).load(block));
      const std::vector<uint32_t>& rows = block.features[0].low_words;
      read.insert(read.end(), rows.begin(), rows.end());
    }
    EXPECT_EQ(read, std::vector(ids.begin() + start, ids.end()));
  }
}

}  // namespace
}  // namespace shoal
