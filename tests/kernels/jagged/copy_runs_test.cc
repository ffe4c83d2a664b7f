#include "kernels/jagged/copy_runs.h"

#include <bit>

#include "tests/support/device_test.h"

namespace shoal {
namespace {

using CopyRunsTest = DeviceTest;
SHOAL_ON_EACH_DEVICE(CopyRunsTest);

TEST_P(CopyRunsTest, EachRunWritesItsOwnWordsAndNoOthers) {
  constexpr int32_t kUntouched = -7;
  std::vector<int64_t> wide(2 * size_t{WordRun::kMostWords});
  for (int64_t& value : wide) value = RandomBetween(0, (int64_t{1} << 31) - 1);
  const std::vector<int32_t> narrow(wide.rbegin(), wide.rend());
  const int64_t* from_wide = Upload(wide);
  const int32_t* from_narrow = Upload(narrow);

  const std::vector<int32_t> sizes = {1, 255, WordRun::kMostWords, 257, 0, 1000, 3};
  std::vector<int32_t> expected(3 * (sizes.size() + 6000), kUntouched);
  int32_t* to = Upload(expected);
  std::vector<WordRun> runs;
  int64_t place = 0;
  for (const WordRun::Source source : {WordRun::kWords, WordRun::kLowHalves, WordRun::kOnes}) {
    for (const int32_t words : sizes) {
      const int64_t first = RandomBetween(0, WordRun::kMostWords);
      const void* from[] = {from_narrow + first, from_wide + first, nullptr};
      runs.push_back({from[source], to + ++place, words, source});
      for (int64_t i = first; i < first + words; ++i) {
        const int32_t choices[] = {narrow[i], static_cast<int32_t>(wide[i]),
                                   std::bit_cast<int32_t>(1.0F)};
        expected[place++] = choices[source];
      }
    }
  }
  stream().Launch(CopyRuns{Upload(runs), static_cast<int32_t>(runs.size())});
  EXPECT_EQ(Download(to, std::ssize(expected)), expected);
}

}  // namespace
}  // namespace shoal
