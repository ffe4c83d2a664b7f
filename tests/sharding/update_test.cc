// The fused updates against float64.
#include <algorithm>
#include <array>
#include <cstdlib>

#include "tests/sharding/tables_fixture.h"

namespace shoal {
namespace {

class TableUpdateTest : public TablesFixture {
 protected:
  // Three steps in which row 1 of each feature's table has a run of more than one piece.
  void CheckThreeSteps() {
    constexpr int kSamples = 7;
    Build(kSamples);
    for (const DType type : {DType::kFp32, DType::kBf16, DType::kFp32}) {
      TestBags bags = RandomBags(kSamples, 3);
      for (auto& feature : bags) {
        feature[3].clear();
        for (const int sample : {0, 2, 6}) feature[sample].insert(feature[sample].end(), 11, {1});
      }
      CheckStep(bags, type);
    }
  }

  void CheckEveryRuleAndType(const std::vector<int>& dims) {
    for (const Optimizer& optimizer : EveryOptimizer()) {
      id_weights_ = !id_weights_;
      for (const DType dtype : kStorageTypes) {
        Reset();
        for (const int dim : dims) AddTable(5, dim, optimizer, dtype);
        CheckThreeSteps();
        if (HasFailure()) return;
      }
    }
  }

  void AddRandomTable(int dim_step) {
    const std::vector<Optimizer> optimizers = EveryOptimizer();
    std::vector<Pooling> poolings(RandomBetween(1, 3));
    for (Pooling& pooling : poolings) pooling = static_cast<Pooling>(RandomBetween(0, 1));
    const auto blocks = static_cast<int>(std::max<int64_t>(RandomBetween(-1, 4), 1));
    const auto dim = static_cast<int>(blocks * dim_step * RandomBetween(1, 12));
    const int64_t rows = RandomBetween(1, 600);
    const Optimizer& optimizer = optimizers[RandomBetween(0, std::ssize(optimizers) - 1)];
    TableSpec& table = AddTable(rows, dim, optimizer, kStorageTypes[RandomBetween(0, 3)], poolings);
    table.column_blocks = blocks;
    table.trainable = RandomBetween(0, 5) > 0;
    table.optimizer.hyper.lr *= static_cast<float>(RandomBetween(1, 4)) / 2;
    if (RandomBetween(0, 3) == 0) table.optimizer.hyper.max_gradient = 0.6F;
  }
};
SHOAL_ON_EACH_DEVICE(TableUpdateTest);

TEST(SparseRulesTest, EveryRuleHasAReferenceWithTheSameState) {
  EXPECT_EQ(SparseRules().size(), ReferenceRules().size());
  for (int index = 0; index < std::ssize(SparseRules()); ++index) {
    const RuleInfo& rule = SparseRules()[index];
    SCOPED_TRACE(rule.name);
    const ReferenceRule& reference = ReferenceRuleOf({.rule = index});
    EXPECT_EQ(SparseRule(rule.name), index);
    EXPECT_EQ(rule.per_occurrence, reference.per_occurrence);
    EXPECT_EQ(rule.gradient_only, reference.apply == nullptr);
    if (rule.gradient_only) continue;
    EXPECT_EQ(rule.element_states, reference.has_m + reference.has_v);
    EXPECT_EQ(rule.row_states, reference.has_s ? 1 : 0);
  }
  EXPECT_EQ(SparseRule("adamw"), -1);
}

TEST_P(TableUpdateTest, EveryRuleAndTypeMatchesFloat64AtAlignedWidths) {
  CheckEveryRuleAndType({4, 16, 20, 64, 68, 128, 132, 512, 516, 4096, 4});
}

TEST_P(TableUpdateTest, EveryRuleAndTypeMatchesFloat64AtUnalignedWidths) {
  CheckEveryRuleAndType({8, 1, 32, 33, 511, 513, 4095});
}

TEST_P(TableUpdateTest, MeansNormsAndScalesArePerColumnBlock) {
  for (const Optimizer& optimizer : EveryOptimizer()) {
    Reset();
    for (const DType dtype : kStorageTypes) {
      for (const auto& [dim, blocks] : {std::pair{6, 6}, {15, 3}, {128, 4}, {1035, 3}, {1040, 2}}) {
        AddTable(4, dim, optimizer, dtype, {Pooling::kMean}).column_blocks = blocks;
      }
    }
    CheckThreeSteps();
  }
}

TEST_P(TableUpdateTest, MaxGradientClampsEachPooledGradientBeforeWeightsAndSums) {
  id_weights_ = true;
  for (Optimizer optimizer : EveryOptimizer()) {
    AddTable(5, 12, optimizer);
    optimizer.hyper.max_gradient = 0.25;
    AddTable(5, 12, optimizer, DType::kFp32, {Pooling::kSum, Pooling::kMean});
  }
  CheckThreeSteps();
}

TEST_P(TableUpdateTest, AZeroNormMakesTheRatioOne) {
  for (Optimizer optimizer : EveryOptimizer()) {
    AddTable(3, 8, optimizer);
    optimizer.hyper.weight_decay = 0;
    AddTable(3, 8, optimizer);
  }
  Build(3);
  // Row 0 has zero weights, row 1 a zero gradient, and row 2 both.
  Table weights = {3, 8};
  std::fill_n(&weights(1, 0), 8, 0.5);
  for (int t = 0; t < std::ssize(options_.tables); ++t) WriteWeights(t, weights);
  const TestBags bags(options_.features.size(), {{{0}}, {{1}}, {{2}}});
  for (int step = 0; step < 2; ++step) {
    Table gradient = RandomGradient(bags);
    std::fill_n(&gradient(1, 0), 2 * gradient.cols, 0);
    CheckStep(bags, gradient);
  }
}

TEST_P(TableUpdateTest, FtrlGivesExactZerosWithinL1InEveryTypeButInt8) {
  for (const DType dtype : {DType::kFp32, DType::kFp16, DType::kBf16}) {
    AddTable(1, 4, TestOptimizer("ftrl"), dtype).init_range = 0;
  }
  Build(1);
  const TestBags bags(3, {{{0}}});
  Table gradient = {1, 12};
  for (int col = 0; col < 12; ++col) gradient(0, col) = std::array{0.25, -0.25, 4.0, -4.0}[col % 4];
  CheckStep(bags, gradient);
  for (int t = 0; t < 3; ++t) {
    EXPECT_THAT(Read(t).values, testing::ElementsAre(0, 0, testing::Lt(0), testing::Gt(0)));
  }
}

TEST_P(TableUpdateTest, FtrlKeepsItsWeightsAsTheRateFallsToZero) {
  AddTable(3, 8, TestOptimizer("ftrl"));
  Build(3);
  const TestBags bags = {{{{0}}, {{1}}, {{2}}}};
  const auto step = [&](float lr_factor) {
    Forward(bags);
    const void* gradient = UploadVectors(RandomGradient(bags), DType::kFp32);
    Must(tables_->Backward(gradient, DType::kFp32, lr_factor));
    Must(tables_->Synchronize());
  };
  const auto initial = ReadAll();
  step(0);
  EXPECT_EQ(ReadAll(), initial);
  step(1);
  const Table trained = Read(0);
  EXPECT_GT(std::ranges::max(trained.values), 0.05);
  step(1e-6F);
  EXPECT_TRUE(AllClose(Read(0), trained, 1e-5));
  EXPECT_EQ(Must(tables_->DroppedUpdates()), 0);
}

TEST_P(TableUpdateTest, RulesFollowTheStepCountFarIntoARun) {
  for (const Optimizer& optimizer : EveryOptimizer()) {
    Hyperparameters& hyper = AddTable(5, 8, optimizer).optimizer.hyper;
    hyper.beta1 = Hyperparameters().beta1;
    hyper.beta2 = Hyperparameters().beta2;
  }
  Build(4);
  for (const int64_t steps : {int64_t{0}, int64_t{999}, (int64_t{1} << 32) + 1}) {
    tables_->set_steps(steps);
    CheckStep(RandomBags(4, 3));
  }
}

TEST_P(TableUpdateTest, RandomModelsMatchFloat64AsBatchesGrowAndShrink) {
  for (int trial = 0; trial < 40 && !HasFailure(); ++trial) {
    SCOPED_TRACE(Cat("trial ", trial));
    Reset();
    options_.seed = trial;
    for (int64_t n = RandomBetween(1, 6); n > 0; --n) AddRandomTable(trial % 3 == 0 ? 1 : 4);
    Build(RandomBetween(1, 200));
    for (const int longest : {2, 0, 30, 4}) {
      id_weights_ = RandomBetween(0, 1) == 0;
      id_type_ = RandomBetween(0, 1) == 0 ? IdType::kInt32 : IdType::kInt64;
      const int64_t samples = RandomBetween(1, 2 * options_.max_samples);
      const DType type = kTypes[RandomBetween(0, 1)];
      CheckStep(RandomBags(std::min(samples, options_.max_samples), longest), type);
    }
  }
}

TEST_P(TableUpdateTest, FrozenAndUnreadTablesNeverChange) {
  for (const DType dtype : kStorageTypes) {
    TableSpec& table = AddTable(9, 8, {.rule = -1}, dtype);
    table.trainable = false;
  }
  AddTable(9, 8, TestOptimizer("adam"), DType::kFp32, /*poolings=*/{});
  id_weights_ = true;
  CheckThreeSteps();
}

TEST_P(TableUpdateTest, TheDenseGradientMarksTheRowsOfTheLastBatchOnly) {
  id_weights_ = true;
  AddTable(4, 6, TestOptimizer("dense_gradient"), DType::kFp32, {Pooling::kSum, Pooling::kMean})
      .column_blocks = 2;
  Build(2);
  CheckStep({{{{0}, {1, 2}}, {{1}}}, {{{1}, {3}}, {}}});
  // A row whose gradient is zero has still occurred.
  CheckStep({{{{2, 0}}, {}}, {{}, {{3}}}});
  EXPECT_THAT(Download(Must(tables_->GradientOf(0)).marks, 8),
              testing::ElementsAre(0, 0, 0, 0, 1, 1, 1, 1));
  CheckStep(RandomBags(2, 0));
}

TEST_P(TableUpdateTest, OneId100000TimesIsOneUpdateWithTheSameBitsEveryRun) {
  const TestBags bags(2, std::vector<TestBag>(1000, TestBag(50, {7})));
  Table gradient = RandomTable(1000, 64);
  for (double& value : gradient.values) value /= 3;  // So that the order of the sum shows.
  std::vector<std::vector<double>> first;
  for (int run = 0; run < 5; ++run) {
    Reset();
    AddTable(10, 32, TestOptimizer("adagrad"), DType::kFp32, {Pooling::kSum, Pooling::kMean});
    Build(1000);
    for (int step = 0; step < 2; ++step) {
      run == 0 ? CheckStep(bags, gradient) : Step(bags, gradient);
    }
    if (run == 0) first = ReadAll();
    EXPECT_EQ(ReadAll(), first);
  }
}

TEST_P(TableUpdateTest, RunsAtTheEdgesOfPiecesSumWholeWhateverTheirNeighbours) {
  constexpr int kSamples = 33 * 1024 + 1;
  Table gradient = RandomTable(kSamples, 4);
  for (double& value : gradient.values) value /= 3;
  for (const int length : {31, 32, 33, 64, 65, 1024, 1025, 1057, 32768, 32769, kSamples}) {
    SCOPED_TRACE(Cat("a run of ", length));
    std::vector<float> alone;
    for (const int neighbours : {0, 13}) {
      Reset();
      AddTable(3, 4, TestOptimizer("sgd"));
      Build(kSamples);
      TestBags bags(1, std::vector<TestBag>(kSamples));
      for (int i = 0; i < length; ++i) bags[0][i] = {{1}};
      for (int i = 0; i < neighbours; ++i) bags[0][i].insert(bags[0][i].begin(), {{0}, {2}});
      CheckStep(bags, gradient);
      const std::vector<float> row = Must(tables_->Read(0, Part::kWeights, 1, 1));
      if (neighbours == 0) alone = row;
      EXPECT_EQ(row, alone);
    }
  }
}

// A GPU's grids are capped, so that here each thread comes round to further tasks, runs and pieces.
TEST_P(TableUpdateTest, MoreWorkThanAGridHoldsIsAllDone) {
  constexpr int64_t kRows = 15'000;
  AddTable(kRows, 516, TestOptimizer("rowwise_adagrad"));
  Build(kRows);
  TestBags bags(1);
  for (int64_t row = 0; row < kRows; ++row)
    bags[0].push_back(TestBag(row % 2 == 0 ? 1 : 31, {row}));
  CheckStep(bags);

  Reset();
  constexpr int64_t kLongRuns = 40'000;
  AddTable(kLongRuns, 4, TestOptimizer("adagrad"));
  Build(kLongRuns);
  bags = TestBags(1, std::vector<TestBag>(kLongRuns));
  for (int64_t i = 0; i < kLongRuns * 33; ++i) bags[0][i / 33].push_back({i % kLongRuns});
  CheckStep(bags);
}

TEST_P(TableUpdateTest, RowsPastElement2To31AreReadAndUpdated) {
  if (std::getenv("SHOAL_LARGE_TESTS") == nullptr) GTEST_SKIP() << "9 GB: set SHOAL_LARGE_TESTS";
  constexpr int64_t kRows = 70'000'000;
  AddTable(3, 32, TestOptimizer("rowwise_adagrad"));
  ReferenceTables last_rows(options_);
  options_.tables[0].rows = kRows;
  BuildWithoutReference(2);
  const auto read = [&](Part part) {
    const std::vector<float> values = Must(tables_->Read(0, part, kRows - 3, 3));
    return Table{3, std::ssize(values) / 3, {values.begin(), values.end()}};
  };
  Must(tables_->Write(0, Part::kWeights, kRows - 3, std::vector(32, 0.5F)));
  ReferenceTable& expected = last_rows.table(0);
  expected.w = read(Part::kWeights);
  EXPECT_EQ(expected.w(0, 31), 0.5);
  EXPECT_NE(expected.w(2, 31), 0);

  const TestBags bags = {{{{kRows - 3}, {kRows - 1}}, TestBag(40, {kRows - 1})}};
  const TestBags within_last_rows = {{{{0}, {2}}, TestBag(40, {2})}};
  int64_t step = 0;
  for (const IdType type : {IdType::kInt64, IdType::kInt32}) {
    id_type_ = type;
    EXPECT_TRUE(AllClose(Forward(bags), last_rows.Lookup(within_last_rows), 1e-5));
    const Table gradient = RandomTable(2, 32);
    Step(bags, gradient);
    last_rows.Update(within_last_rows, gradient, kLrFactor, ++step);
    EXPECT_TRUE(AllClose(read(Part::kWeights), expected.w, 1e-5));
    EXPECT_TRUE(AllClose(read(Part::kRowState), expected.s, 1e-5));
  }
}

}  // namespace
}  // namespace shoal
