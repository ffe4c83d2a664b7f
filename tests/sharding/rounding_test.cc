// Stochastic rounding of narrow tables: unbiased, independent and repeatable.
#include <algorithm>
#include <cmath>
#include <set>

#include "tests/sharding/tables_fixture.h"

namespace shoal {
namespace {

constexpr int kRows = 64;
constexpr int kDim = 66;

TestBags EveryRowOnce(size_t features) {
  std::vector<TestBag> bags;
  for (int row = 0; row < kRows; ++row) bags.push_back({{row}});
  return {features, bags};
}

using TableRoundingTest = TablesFixture;
SHOAL_ON_EACH_DEVICE(TableRoundingTest);

TEST_P(TableRoundingTest, TinyUpdatesAddUpOnAverageAndRepeat) {
  struct Case {
    DType dtype;
    double start;
    double unit;
  };
  constexpr Case kCases[] = {{DType::kFp16, 1.5, 0x1p-10},
                             {DType::kFp16, 100 * 0x1p-24, 0x1p-24},  // Subnormal.
                             {DType::kBf16, 1.5, 0x1p-7},
                             {DType::kInt8, 0.2, 2.0 / 255}};
  constexpr int kSteps = 10'000;
  constexpr double kUnitsPerStep = 1.0 / 1024;
  // Columns 0 and 1 hold ±1 and stand still, or an int8 row would move by its bias alone. The rest
  // take turns to rise and to fall, and half of the rows are negative.
  const auto direction = [](int col) { return col < 2 ? 0 : col % 2 == 0 ? 1 : -1; };
  const TestBags bags = EveryRowOnce(std::size(kCases));
  Table gradient = {kRows, kDim * std::ssize(kCases)};
  for (int64_t i = 0; i < std::ssize(gradient.values); ++i) {
    gradient.values[i] = -direction(static_cast<int>(i % kDim));
  }

  std::vector<std::vector<double>> first_run;
  for (int run = 0; run < 2; ++run) {
    Reset();
    for (const Case& test : kCases) {
      AddTable(kRows, kDim, TestOptimizer("sgd"), test.dtype).optimizer.hyper.lr =
          static_cast<float>(test.unit * kUnitsPerStep);
    }
    Build(kRows);
    for (int t = 0; t < std::ssize(kCases); ++t) {
      Table weights = {kRows, kDim};
      for (int row = 0; row < kRows; ++row) {
        std::fill_n(&weights(row, 0), kDim, row % 2 == 0 ? kCases[t].start : -kCases[t].start);
        weights(row, 0) = -1;
        weights(row, 1) = 1;
      }
      WriteWeights(t, weights);
    }
    const EmbeddingTables::Ids ids = UploadIds(bags);
    void* vectors = PoisonedVectors(bags, DType::kFp32);
    const void* uploaded = UploadVectors(gradient, DType::kFp32);
    for (int step = 0; step < kSteps; ++step) {
      Must(tables_->Forward(ids, vectors, DType::kFp32));
      Must(tables_->Backward(uploaded, DType::kFp32));
    }
    if (run == 0) first_run = ReadAll();
  }
  EXPECT_TRUE(ReadAll() == first_run);

  // A weight moves by a binomial count of units, whose variance is close to its mean.
  constexpr double kExpected = kSteps * kUnitsPerStep;
  constexpr double kGroup = kRows * (kDim - 2) / 4.0;
  for (int t = 0; t < std::ssize(kCases); ++t) {
    SCOPED_TRACE(Cat(Describe(kCases[t].dtype), " from ", kCases[t].start));
    const Table& before = reference_->table(t).w;
    const Table after = Read(t);
    double means[2][2] = {};  // By the sign of the weight, and of its updates.
    double variance = 0;
    for (int row = 0; row < kRows; ++row) {
      for (int col = 2; col < kDim; ++col) {
        const double units = direction(col) * (after(row, col) - before(row, col)) / kCases[t].unit;
        means[row % 2][col % 2] += units / kGroup;
        variance += (units - kExpected) * (units - kExpected) / (4 * kGroup);
      }
    }
    const auto near = testing::DoubleNear(kExpected, 4.5 * std::sqrt(kExpected / kGroup));
    EXPECT_THAT(means, testing::Each(testing::Each(near)));
    EXPECT_NEAR(variance, kExpected, 0.15 * kExpected);
  }
}

TEST_P(TableRoundingTest, EachRowAndColumnHasNoiseOfItsOwn) {
  for (const DType dtype : {DType::kFp16, DType::kBf16, DType::kInt8}) {
    SCOPED_TRACE(Describe(dtype));
    Reset();
    AddTable(kRows, 2 * kDim, TestOptimizer("sgd"), dtype).column_blocks = 2;
    Build(kRows);
    // All blocks are alike, and all but their ends fall half-way between two stored values.
    const double unit = dtype == DType::kFp16 ? 0x1p-10 : 0x1p-7;
    Table weights = {kRows, 2 * kDim};
    Table gradient = weights;
    for (size_t i = 0; i < weights.values.size(); ++i) {
      const size_t col = i % kDim;
      weights.values[i] = col == 0 ? 0 : col == 1 ? 255 * 0x1p-7 : 1.5;
      gradient.values[i] = col < 2 ? 0 : unit / 2 / (kLrFactor * TestOptimizer("sgd").hyper.lr);
    }
    WriteWeights(0, weights);
    Step(EveryRowOnce(1), gradient);
    const Table after = Read(0);
    std::set<std::vector<double>> rows;
    std::set<std::vector<double>> columns;
    for (auto row = after.values.begin(); row != after.values.end(); row += after.cols) {
      rows.emplace(row, row + after.cols);
    }
    for (int col = 0; col < after.cols; ++col) {
      std::vector<double> column(kRows);
      for (int row = 0; row < kRows; ++row) column[row] = after(row, col);
      if (col % kDim >= 2) columns.insert(column);
    }
    EXPECT_EQ(rows.size(), kRows);
    EXPECT_EQ(columns.size(), 2 * (kDim - 2));
  }
}

TEST_P(TableRoundingTest, AValueThatNeedsNoRoundingIsKept) {
  for (const DType dtype : {DType::kFp16, DType::kBf16}) {
    for (const float range : {1e-5F, 1.0F, 6e4F}) {
      AddTable(kRows, kDim, TestOptimizer("sgd"), dtype).init_range = range;
    }
  }
  Build(kRows);
  const auto before = ReadAll();
  const TestBags bags = EveryRowOnce(options_.features.size());
  for (int step = 0; step < 10; ++step) Step(bags, ZeroVectors(options_, bags));
  EXPECT_TRUE(ReadAll() == before);
}

TEST_P(TableRoundingTest, NoiseFollowsSeedAndNameButNotThePlaceInTheModel) {
  const Table weights = RandomTable(kRows, 32);
  const Table gradient = RandomTable(kRows, 32);
  for (const DType dtype : {DType::kFp16, DType::kBf16, DType::kInt8}) {
    SCOPED_TRACE(Describe(dtype));
    const auto train = [&](uint64_t seed, const std::string& name, const std::vector<int>& others) {
      Reset();
      options_.seed = seed;
      for (const int dim : others) AddTable(100, dim, TestOptimizer("sgd"), dtype);
      AddTable(kRows, 32, TestOptimizer("sgd"), dtype).name = name;
      Build(kRows);
      const auto last = static_cast<int>(others.size());
      WriteWeights(last, weights);
      const TestBags bags = EveryRowOnce(options_.features.size());
      Table all = RandomGradient(bags);
      for (int row = 0; row < kRows; ++row) {
        std::copy_n(&gradient.values[row * 32L], 32, &all(row, all.cols - 32));
      }
      for (int step = 0; step < 3; ++step) Step(bags, all);
      return Read(last).values;
    };
    const std::vector<double> alone = train(1, "users", {});
    EXPECT_TRUE(train(1, "users", {32, 8}) == alone);
    // An odd neighbour takes away the alignment that wide loads need.
    EXPECT_TRUE(train(1, "users", {3}) == alone);
    EXPECT_FALSE(train(2, "users", {}) == alone);
    EXPECT_FALSE(train(1, "items", {}) == alone);
  }
}

}  // namespace
}  // namespace shoal
