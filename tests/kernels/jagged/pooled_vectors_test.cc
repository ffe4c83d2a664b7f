#include "kernels/jagged/pooled_vectors.h"

#include <cmath>
#include <limits>

#include "kernels/jagged/jagged.h"
#include "tests/support/device_test.h"

namespace shoal {
namespace {

constexpr DType kWireTypes[] = {DType::kFp32, DType::kBf16, DType::kFp16};
constexpr double kInfinity = std::numeric_limits<double>::infinity();

class PooledVectorsTest : public DeviceTest {
 protected:
  // Whole numbers of 64ths, whose small sums are exact in every type.
  Table ExactTable(int64_t rows, int64_t cols) {
    Table table = {rows, cols};
    for (double& value : table.values) value = static_cast<double>(RandomBetween(-60, 60)) / 64;
    return table;
  }

  void* NewMessage(int64_t values) { return Upload(std::vector<float>(values + 1)); }
  void Flatten(const Matrix& row, void* message, DType wire, bool to_message) {
    const auto width = static_cast<int32_t>(row.cols);
    stream().Launch(PermutePooled{Upload(std::vector<PooledBlock>{{0, 0, 0, width}}), 1, message,
                                  wire, row, to_message});
  }
  void* Encode(const Table& row, DType wire) {
    void* message = NewMessage(row.cols);
    Flatten(Upload(row, DType::kFp32), message, wire, /*to_message=*/true);
    return message;
  }
  Table Decode(void* message, int64_t values, DType wire) {
    const Matrix row = Poisoned(1, values, DType::kFp32);
    Flatten(row, message, wire, /*to_message=*/false);
    return Download(row);
  }

  void CheckPartialSums(int32_t unit, DType wire, DType type);
};
SHOAL_ON_EACH_DEVICE(PooledVectorsTest);

TEST_P(PooledVectorsTest, BlocksGoToTheirColumnsAndBack) {
  constexpr int64_t kRows = 70;
  // Two senders: one with a single aligned block, one with two blocks at odd places.
  const std::vector<PooledBlock> blocks = {
      {0, 16, 8, 16}, {kRows * 16, 8, 5, 3}, {kRows * 16 + 3, 8, 0, 5}};
  for (const DType wire : kWireTypes) {
    for (const DType type : kTypes) {
      const Table message = ExactTable(1, kRows * 24);
      Table expected = {kRows, 24};
      for (const auto& [offset, stride, column, width] : blocks) {
        for (int64_t i = 0; i < kRows * width; ++i) {
          expected(i / width, column + i % width) =
              message.values[offset + i / width * stride + i % width] / 4;
        }
      }
      const Matrix matrix = Poisoned(kRows, 24, type);
      void* returned = NewMessage(message.cols);
      stream().Launch(
          PermutePooled{Upload(blocks), 3, Encode(message, wire), wire, matrix, false, 0.25});
      stream().Launch(PermutePooled{Upload(blocks), 3, returned, wire, matrix, true, 4});
      EXPECT_TRUE(AllClose(Download(matrix), expected, 0));
      EXPECT_TRUE(AllClose(Decode(returned, message.cols, wire), message, 0));
    }
  }
}

TEST_P(PooledVectorsTest, AGroupOfBlocksIsAddedUpAndSharesItsGradient) {
  constexpr int64_t kRows = 70;
  // Six senders of 16 columns. Five are added up, and of the last, two pieces of three.
  std::vector<PooledBlock> blocks;
  for (const int64_t sender : {3, 0, 4, 1, 2}) blocks.push_back({sender * kRows * 16, 16, 8, 16});
  for (const int64_t first : {1, 8}) blocks.push_back({5 * kRows * 16 + first, 16, 0, 3});
  const int32_t* groups = Upload(std::vector<int32_t>{0, 5, 7});
  for (const DType wire : kWireTypes) {
    for (const DType type : kTypes) {
      Table message = ExactTable(1, 6 * kRows * 16);
      for (double& value : message.values) value = std::round(value * 16) / 16;
      const Table gradient = ExactTable(kRows, 24);
      Table sums = {kRows, 24};
      Table returned = {1, message.cols};
      for (const auto& [offset, stride, column, width] : blocks) {
        for (int64_t i = 0; i < kRows * width; ++i) {
          const int64_t place = offset + i / width * stride + i % width;
          sums(i / width, column + i % width) += message.values[place];
          returned.values[place] = gradient(i / width, column + i % width);
        }
      }
      const Matrix matrix = Upload(Table{kRows, 24}, type);
      void* back = NewMessage(message.cols);
      stream().Launch(
          PermutePooled{Upload(blocks), 2, Encode(message, wire), wire, matrix, false, 1, groups});
      stream().Launch(
          PermutePooled{Upload(blocks), 2, back, wire, Upload(gradient, type), true, 1, groups});
      EXPECT_TRUE(AllClose(Download(matrix), sums, 0));
      EXPECT_TRUE(AllClose(Decode(back, message.cols, wire), returned, 0));
    }
  }
}

TEST_P(PooledVectorsTest, Fp16RoundsToEvenAndKeepsWhatIsNotFinite) {
  const Table sent = {
      1, 8, {1 + 0x1p-11, 1 + 0x3p-11, 0x3p-25, -65519, 65520, -1e30, kInfinity, NAN}};
  void* message = Encode(sent, DType::kFp16);
  const std::vector<uint16_t> bits = Download(static_cast<uint16_t*>(message), 7);
  EXPECT_THAT(bits, testing::ElementsAre(0x3c00, 0x3c02, 2, 0xfbff, 0x7c00, 0xfc00, 0x7c00));
  EXPECT_THAT(Decode(message, 8, DType::kFp16).values,
              testing::ElementsAre(1, 1 + 0x1p-9, 0x1p-23, -65504, kInfinity, -kInfinity, kInfinity,
                                   testing::IsNan()));
}

// Two blocks side by side, with three sources and one, whose bags are in a mixed order.
void PooledVectorsTest::CheckPartialSums(int32_t unit, DType wire, DType type) {
  constexpr int32_t kRows = 100;
  const std::vector<PartialBlock> blocks = {{0, kRows, 0, 3 * unit, 0, 3},
                                            {0, kRows, 3 * unit, 2 * unit, 3, 4}};
  const std::vector<int32_t> first_bags = {2 * kRows, 0, 3 * kRows, kRows};
  const PartialLayout layout = {Upload(blocks), 2, kRows, Upload(first_bags), unit};
  std::vector<int32_t> lengths(size_t{4} * kRows);
  for (int32_t& length : lengths) length = static_cast<int32_t>(RandomBetween(0, 1) * 7);

  const Table message = ExactTable(1, int64_t{11} * kRows * unit);
  const Table gradient = ExactTable(kRows, int64_t{5} * unit);
  Table sums = {kRows, gradient.cols};
  Table returned = {1, message.cols};
  for (int32_t bag = 0, place = 0; bag < std::ssize(lengths); ++bag) {
    const PartialBlock& block = blocks[bag / kRows == 1 ? 1 : 0];
    for (int32_t k = 0; k < block.width && lengths[bag] > 0; ++k, ++place) {
      sums(bag % kRows, block.column + k) += message.values[place] / 2;
      returned.values[place] = 2 * gradient(bag % kRows, block.column + k);
    }
  }

  int32_t* sizes = Upload(std::vector<int32_t>(lengths.size(), -1));
  int32_t* places = Upload(std::vector<int32_t>(lengths.size() + 1));
  stream().Launch(MeasurePartialSums{layout, Upload(lengths), Upload(first_bags), sizes});
  stream().Launch(CompleteCumsum{sizes, std::ssize(lengths), places});
  const Matrix matrix = Poisoned(kRows, sums.cols, type);
  stream().Launch(
      MovePartialSums{layout, places, Encode(message, wire), wire, matrix, false, true, 0.5});
  EXPECT_TRUE(AllClose(Download(matrix), sums, 0));
  void* back = NewMessage(message.cols);
  stream().Launch(
      MovePartialSums{layout, places, back, wire, Upload(gradient, type), true, true, 2});
  EXPECT_TRUE(AllClose(Decode(back, message.cols, wire), returned, 0));
}

TEST_P(PooledVectorsTest, OnlyBagsWithIdsHavePartialSums) {
  for (const DType wire : kWireTypes) {
    for (const DType type : kTypes) {
      for (const int32_t unit : {1, 4, 8}) CheckPartialSums(unit, wire, type);
    }
  }
}

}  // namespace
}  // namespace shoal
