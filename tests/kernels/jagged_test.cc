#include "kernels/jagged.h"

#include <numeric>

#include "tests/support/device_test.h"

namespace shoal {
namespace {

class JaggedTest : public DeviceTest {
 protected:
  template <typename T>
  void CheckRandomPermute(int64_t longest) {
    std::vector<T> input;
    std::vector<int64_t> input_offsets = {0};
    for (int64_t segments = RandomBetween(1, 40); segments > 0; --segments) {
      const int64_t length = RandomBetween(0, 2) == 0 ? 0 : RandomBetween(1, longest);
      for (int64_t i = 0; i < length; ++i) input.push_back(RandomBetween(0, int64_t{1} << 62));
      input_offsets.push_back(std::ssize(input));
    }
    std::vector<T> expected;
    std::vector<int64_t> permute;
    std::vector<int64_t> output_offsets = {0};
    for (int64_t segments = RandomBetween(0, 40); segments > 0; --segments) {
      const int64_t from = permute.emplace_back(RandomBetween(0, std::ssize(input_offsets) - 2));
      expected.insert(expected.end(), input.begin() + input_offsets[from],
                      input.begin() + input_offsets[from + 1]);
      output_offsets.push_back(std::ssize(expected));
    }
    T* output = Upload(std::vector<T>(expected.size()));
    stream().Launch(JaggedPermute{Upload(permute), std::ssize(permute), Upload(input_offsets),
                                  Upload(output_offsets), std::ssize(expected), sizeof(T),
                                  Upload(input), output});
    EXPECT_EQ(Download(output, std::ssize(expected)), expected);
  }
};
SHOAL_ON_EACH_DEVICE(JaggedTest);

TEST_P(JaggedTest, CumsumStartsAtZeroAndEndsAtTheTotal) {
  int32_t* offsets = Upload<int32_t>({9, 9, 9, 9});
  stream().Launch(CompleteCumsum{Upload<int32_t>({2, 0, 3}), 3, offsets});
  EXPECT_THAT(Download(offsets, 4), testing::ElementsAre(0, 2, 2, 5));
}

TEST_P(JaggedTest, PermuteGathersWithRepeatsOmissionsAndEmptySegments) {
  for (int trial = 0; trial < 20; ++trial) {
    CheckRandomPermute<uint32_t>(trial % 2 == 0 ? 5 : 20000);
    CheckRandomPermute<uint64_t>(trial % 2 == 0 ? 5 : 20000);
  }
}

TEST_P(JaggedTest, PooledBlocksGoToTheirColumnsAndBack) {
  constexpr int64_t kRows = 70;
  // Two senders: one with a single aligned block, one with two blocks at odd places.
  const std::vector<PooledBlock> blocks = {
      {0, 16, 8, 16}, {kRows * 16, 8, 5, 3}, {kRows * 16 + 3, 8, 0, 5}};
  for (const DType type : kTypes) {
    const Table message = RandomTable(1, kRows * 24);
    Table expected = {kRows, 24};
    for (const PooledBlock& block : blocks) {
      for (int64_t row = 0; row < kRows; ++row) {
        std::copy_n(&message.values[block.message_offset + row * block.message_stride], block.width,
                    &expected(row, block.column));
      }
    }
    const Matrix matrix = Poisoned(kRows, 24, type);
    const Matrix returned = Poisoned(1, message.cols, type);
    stream().Launch(PermutePooled{Upload(blocks), 3, Upload(message, type).data, matrix, false});
    stream().Launch(PermutePooled{Upload(blocks), 3, returned.data, matrix, true});
    EXPECT_TRUE(AllClose(Download(matrix), expected, 0));
    EXPECT_TRUE(AllClose(Download(returned), message, 0));
  }
}

}  // namespace
}  // namespace shoal
