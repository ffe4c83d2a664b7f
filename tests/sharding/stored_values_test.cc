// What a table holds: initial values, Read and Write, and resuming from them.
#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

#include "tests/sharding/tables_fixture.h"

namespace shoal {
namespace {

class StoredValuesTest : public TablesFixture {
 protected:
  void CheckResume(DType dtype, bool as_stored);
};
SHOAL_ON_EACH_DEVICE(StoredValuesTest);

TEST_P(StoredValuesTest, InitialValuesAreUniformAndFollowSeedAndNameAlone) {
  const auto initial = [&](uint64_t seed, const std::string& name, DType dtype, int blocks) {
    Reset();
    options_.seed = seed;
    if (blocks > 1) AddTable(7, 3, TestOptimizer("sgd"));
    TableSpec& table = AddTable(500, 24, TestOptimizer(blocks > 1 ? "adam" : "sgd"), dtype);
    table.name = name;
    table.init_range = 0.25;
    table.column_blocks = blocks;
    Build(1);
    return Read(blocks > 1 ? 1 : 0);
  };
  const Table fp32 = initial(1, "users", DType::kFp32, 1);
  int quarters[4] = {};
  for (const double value : fp32.values) {
    ASSERT_LE(std::abs(value), 0.25);
    ++quarters[std::min(static_cast<int>(value * 8 + 2), 3)];
  }
  for (const int count : quarters) EXPECT_NEAR(count, 3000, 250);
  EXPECT_TRUE(AllClose(initial(1, "users", DType::kFp32, 3), fp32, 0));
  EXPECT_FALSE(AllClose(initial(2, "users", DType::kFp32, 1), fp32, 0.5));
  EXPECT_FALSE(AllClose(initial(1, "items", DType::kFp32, 1), fp32, 0.5));
  for (const DType dtype : kStorageTypes) {
    EXPECT_TRUE(AllClose(initial(1, "users", dtype, 3), fp32, 0.015)) << Describe(dtype);
  }
}

TEST_P(StoredValuesTest, WriteRoundsSixteenBitValuesToNearestWithTiesToEven) {
  AddTable(1, 8, TestOptimizer("sgd"), DType::kFp16);
  AddTable(1, 5, TestOptimizer("sgd"), DType::kBf16);
  Build(1);
  WriteWeights(0, {1,
                   8,
                   {1 + 0x1p-11, 1 + 0x3p-11, -1 - 0x1.1p-11, 65504, 0x1p-25, 0x3p-25, -0x1.1p-25,
                    0x3ff.cp-24}});
  const std::vector<double> fp16 = {1, 1 + 0x1p-9, -1 - 0x1p-10, 65504,
                                    0, 0x1p-23,    -0x1p-24,     0x1p-14};
  EXPECT_EQ(Read(0).values, fp16);
  WriteWeights(1, {1, 5, {1 + 0x1p-8, 1 + 0x3p-8, -1 - 0x1.1p-8, 0x1p100, 0x1.ffp0}});
  std::vector<double> bf16 = {1, 1 + 0x1p-6, -1 - 0x1p-7, 0x1p100, 2};
  EXPECT_EQ(Read(1).values, bf16);
  bf16.insert(bf16.begin(), fp16.begin(), fp16.end());
  EXPECT_EQ(Forward({{{{0}}}, {{{0}}}}).values, bf16);
}

TEST_P(StoredValuesTest, WritePacksEachInt8BlockAsAnEightBitRow) {
  constexpr int kWidth = 13;
  AddTable(40, 3 * kWidth, TestOptimizer("sgd"), DType::kInt8).column_blocks = 3;
  Build(1);
  Table weights = RandomTable(40, 3 * kWidth);
  for (int64_t i = 0; i < std::ssize(weights.values); ++i) {
    weights.values[i] *= std::pow(10, i / kWidth % 12 - 9);
  }
  std::fill_n(&weights(0, 0), kWidth, 0);
  std::fill_n(&weights(0, kWidth), kWidth, 0.3);
  WriteWeights(0, weights);

  const std::vector<float> values(weights.values.begin(), weights.values.end());
  for (size_t first = 0; first < values.size(); first += kWidth) {
    const auto [low, high] = std::ranges::minmax(std::span(&values[first], kWidth));
    for (size_t i = first; i < first + kWidth; ++i) {
      const float code = std::nearbyint((values[i] - low) * (255 / (high - low + 1e-8F)));
      weights.values[i] = std::fma(code, (high - low) / 255, low);
    }
  }
  EXPECT_TRUE(AllClose(Read(0), weights, 0));
}

TEST_P(StoredValuesTest, ReadAndWriteReachOnlyTheRowsAndThePartNamed) {
  for (const char* rule : {"adam", "partial_rowwise_lamb"}) {
    AddTable(6, 10, TestOptimizer(rule), DType::kFp16).column_blocks = 2;
  }
  Build(6);
  CheckStep(RandomBags(6, 9));
  auto expected = ReadAll();
  auto changed = expected.begin();
  for (const int t : {0, 1}) {
    for (const Part part : PartsOf(options_.tables[t])) {
      const int cols = part == Part::kRowState ? 2 : 10;
      std::vector<float> rows(3L * cols);
      std::iota(rows.begin(), rows.end(), static_cast<float>(changed - expected.begin()));
      Must(tables_->Write(t, part, 2, rows));
      std::ranges::copy(rows, (changed++)->begin() + 2L * cols);
      EXPECT_EQ(ReadAll(), expected);
      EXPECT_EQ(Must(tables_->Read(t, part, 2, 3)), rows);
    }
  }
}

TEST_P(StoredValuesTest, WriteRefusesAllRowsIfOneCannotBeStored) {
  for (const DType dtype : kStorageTypes) AddTable(3, 4, TestOptimizer("sgd"), dtype);
  Build(1);
  const auto before = ReadAll();
  const auto write = [&](int table, float last_but_one, float last) {
    std::vector<float> values(10, 0.5);
    values.insert(values.end(), {last_but_one, last});
    return tables_->Write(table, Part::kWeights, 0, values);
  };
  for (int t = 0; t < std::ssize(kStorageTypes); ++t) {
    EXPECT_THAT(write(t, 0, std::nanf("")), IsBadInput()) << t;
    EXPECT_THAT(write(t, -std::numeric_limits<float>::infinity(), 0), IsBadInput()) << t;
  }
  EXPECT_THAT(write(1, 0, 1e5), IsBadInput());
  EXPECT_THAT(write(2, 0, std::numeric_limits<float>::max()), IsBadInput());
  // Each is finite, but the int8 scale is not.
  EXPECT_THAT(write(3, -3e38F, 3e38F), IsBadInput());
  EXPECT_EQ(ReadAll(), before);
}

void StoredValuesTest::CheckResume(DType dtype, bool as_stored) {
  SCOPED_TRACE(Describe(dtype));
  Reset();
  for (const Optimizer& optimizer : EveryOptimizer()) {
    AddTable(20, 24, optimizer, dtype).column_blocks = 2;
  }
  Build(10);
  for (int step = 0; step < 3; ++step) {
    const TestBags bags = RandomBags(10, 5);
    Step(bags, RandomGradient(bags));
  }
  const std::unique_ptr<EmbeddingTables> original = std::move(tables_);
  Build(10);
  for (int t = 0; t < std::ssize(options_.tables); ++t) {
    for (const Part part : PartsOf(options_.tables[t])) {
      Must(tables_->Write(t, part, 0, Must(original->Read(t, part, 0, 20))));
    }
    if (as_stored) Must(tables_->WriteStored(t, 0, Must(original->ReadStored(t, 0, 20))));
  }
  tables_->set_steps(original->steps());

  const TestBags bags = RandomBags(10, 5);
  const Table gradient = RandomGradient(bags);
  for (int step = 0; step < 3; ++step) {
    Step(bags, gradient);
    Must(original->Forward(UploadIds(bags), PoisonedVectors(bags, DType::kFp32), DType::kFp32));
    Must(original->Backward(UploadVectors(gradient, DType::kFp32), DType::kFp32, kLrFactor));
  }
  for (int t = 0; t < std::ssize(options_.tables); ++t) {
    for (const Part part : PartsOf(options_.tables[t])) {
      EXPECT_TRUE(Must(tables_->Read(t, part, 0, 20)) == Must(original->Read(t, part, 0, 20)))
          << Describe(options_.tables[t].optimizer) << ", part " << static_cast<int>(part);
    }
  }
}

TEST_P(StoredValuesTest, ARunResumesBitForBitFromItsPartsAndItsStepCount) {
  for (const DType dtype : {DType::kFp32, DType::kFp16, DType::kBf16}) CheckResume(dtype, false);
}

TEST_P(StoredValuesTest, EveryTypeResumesBitForBitFromItsStoredBytes) {
  for (const DType dtype : kStorageTypes) CheckResume(dtype, true);
}

TEST_P(StoredValuesTest, StoredBytesHaveTheirDocumentedLayoutAndAreChecked) {
  AddTable(2, 3, TestOptimizer("sgd"), DType::kInt8);
  AddTable(2, 1, TestOptimizer("sgd"), DType::kFp16);
  Build(1);
  // Codes 0, 255 and 2, a byte of padding, the scale 0.5 and the bias -1.
  const uint8_t row[] = {0, 255, 2, 0, 0, 0, 0, 0x3f, 0, 0, 0x80, 0xbf};
  const auto bytes = std::as_bytes(std::span(row));
  Must(tables_->WriteStored(0, 1, bytes));
  EXPECT_THAT(Must(tables_->Read(0, Part::kWeights, 1, 1)), testing::ElementsAre(-1, 126.5, 0));
  EXPECT_THAT(Must(tables_->ReadStored(0, 1, 1)), testing::ElementsAreArray(bytes));

  const auto before = ReadAll();
  const uint16_t one_and_infinity[] = {0x3c00, 0x7c00};
  EXPECT_THAT(tables_->WriteStored(1, 0, std::as_bytes(std::span(one_and_infinity))),
              IsBadInput("row 1"));
  EXPECT_THAT(tables_->WriteStored(0, 0, bytes.first(11)), IsBadInput("not rows of 12"));
  EXPECT_THAT(tables_->WriteStored(0, 2, bytes), IsBadInput("has 2 rows"));
  EXPECT_EQ(ReadAll(), before);
}

}  // namespace
}  // namespace shoal
