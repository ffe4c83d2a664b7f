// Bad ids, bad lengths and gradients that are not finite never reach a table.
#include <cmath>
#include <limits>

#include "tests/sharding/tables_fixture.h"

namespace shoal {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

class BadBatchTest : public TablesFixture {
 protected:
  void BuildTwoTables() {
    AddTable(100, 8, TestOptimizer("adam"));
    AddTable(10, 8, TestOptimizer("approx_rowwise_adagrad"), DType::kInt8);
    Build(2);
  }

  // Runs a step that must change nothing. Returns its vectors, and leaves its error in `error_`.
  Table RefusedStep(const EmbeddingTables::Ids& ids, const TestBags& bags) {
    const auto before = ReadAll();
    void* vectors = PoisonedVectors(bags, DType::kFp32);
    Must(tables_->Forward(ids, vectors, DType::kFp32));
    Must(tables_->Backward(UploadVectors(RandomGradient(bags), DType::kFp32), DType::kFp32));
    error_ = tables_->Synchronize();
    EXPECT_EQ(ReadAll(), before);
    return DownloadVectors(vectors, bags, DType::kFp32);
  }

  // Sample i reads row i of every table, and the last row is also read 40 times more.
  TestBags OneRowASample(int rows) {
    std::vector<TestBag> bags;
    for (int row = 0; row < rows; ++row) bags.push_back({{row}});
    bags.emplace_back(40, TestId{rows - 1});
    return {options_.features.size(), bags};
  }

  absl::Status error_;
};
SHOAL_ON_EACH_DEVICE(BadBatchTest);

TEST_P(BadBatchTest, AnIdOutOfRangeIsNamedAndNothingIsWritten) {
  constexpr int64_t kLowest = std::numeric_limits<int64_t>::min();
  for (const bool pooled : {true, false}) {
    Reset();
    options_.pooled = pooled;
    BuildTwoTables();
    for (const int64_t id :
         {int64_t{10}, int64_t{-1}, int64_t{1} << 32, (int64_t{1} << 53) + 1, kLowest}) {
      for (const IdType type : {IdType::kInt32, IdType::kInt64}) {
        if (type == IdType::kInt32 && id != static_cast<int32_t>(id)) continue;
        id_type_ = type;
        const TestBags bags = {{{{10}}, {{99}}}, {{{9}}, {{id}, {3}, {11}}}};
        EXPECT_TRUE(AllClose(RefusedStep(UploadIds(bags), bags), reference_->Lookup(bags), 1e-6));
        EXPECT_THAT(error_, IsBadInput("'t1' has 10 rows", "sample 1", Cat("id ", id)));
      }
    }
    CheckStep(RandomBags(2, 3));
  }
}

TEST_P(BadBatchTest, ABadIdInAFrozenTableAlsoStopsTheOthers) {
  AddTable(10, 8, TestOptimizer("sgd"));
  AddTable(10, 8, TestOptimizer("sgd")).trainable = false;
  Build(1);
  const TestBags bags = {{{{1}}}, {{{10}}}};
  RefusedStep(UploadIds(bags), bags);
  EXPECT_THAT(error_, IsBadInput("'t1'", "id 10"));
}

TEST_P(BadBatchTest, TheWeightOfABadIdHasNoGradient) {
  id_weights_ = true;
  BuildTwoTables();
  const TestBags bags = {{{{1 << 30}}, {{99}}}, {{{9}}, {{-5}, {3}}}};
  const Table gradient = RandomGradient(bags);
  float* result = Upload(std::vector(5, std::nanf("")));
  Must(tables_->Forward(UploadIds(bags), PoisonedVectors(bags, DType::kFp32), DType::kFp32));
  Must(tables_->WeightGradient(UploadVectors(gradient, DType::kFp32), DType::kFp32, result));
  EXPECT_THAT(tables_->Synchronize(), IsBadInput("'t0'"));
  const std::vector<float> values = Download(result, 5);
  EXPECT_TRUE(AllClose({5, 1, {values.begin(), values.end()}},
                       reference_->WeightGradient(bags, gradient), 1e-5));
}

TEST_P(BadBatchTest, TheNextForwardReportsABadIdAndDoesNothingElse) {
  BuildTwoTables();
  const TestBags bad = {{{{100}}, {}}, {{}, {}}};
  const TestBags good = RandomBags(2, 3);
  Must(tables_->Forward(UploadIds(bad), PoisonedVectors(bad, DType::kFp32), DType::kFp32,
                        /*for_backward=*/false));
  void* vectors = PoisonedVectors(good, DType::kFp32);
  EXPECT_THAT(tables_->Forward(UploadIds(good), vectors, DType::kFp32), IsBadInput("id 100"));
  Must(tables_->Synchronize());
  EXPECT_THAT(DownloadVectors(vectors, good, DType::kFp32).values, testing::Each(testing::IsNan()));
  CheckStep(good);
}

TEST_P(BadBatchTest, BadLengthsLeaveVectorsAndTablesUnwritten) {
  constexpr int32_t kMost = std::numeric_limits<int32_t>::max();
  const TestBags bags = {{{{1}}, {{2}}}, {{{3}}, {{4}}}};
  for (const bool pooled : {true, false}) {
    Reset();
    options_.pooled = pooled;
    BuildTwoTables();
    CheckStep(bags);
    // Too few, none, too many, negative with the right sum, and the right sum modulo 2^32.
    for (const auto& lengths : std::vector<std::vector<int32_t>>{{1, 1, 1, 0},
                                                                 {0, 0, 0, 0},
                                                                 {1, 1, 1, 2},
                                                                 {1, 1 << 30, 1, 1},
                                                                 {3, -1, 1, 1},
                                                                 {-1000, 1002, 1, 1},
                                                                 {kMost, kMost, 5, 1}}) {
      SCOPED_TRACE(testing::PrintToString(lengths));
      EmbeddingTables::Ids ids = UploadIds(bags);
      ids.lengths = Upload(lengths);
      EXPECT_THAT(RefusedStep(ids, bags).values, testing::Each(testing::IsNan()));
      EXPECT_THAT(error_, IsBadInput("length"));
    }
    CheckStep(bags);
  }
}

TEST_P(BadBatchTest, AnUpdateThatIsNotFiniteIsDroppedForItsBlockAlone) {
  for (const int width : {3, 64, 520}) {
    Reset();
    for (const Optimizer& optimizer : EveryOptimizer()) {
      if (SparseRules()[optimizer.rule].gradient_only) continue;
      for (const DType dtype : kStorageTypes) {
        AddTable(4, 2 * width, optimizer, dtype).column_blocks = 2;
      }
    }
    Build(5);
    const TestBags bags = OneRowASample(4);
    CheckStep(bags);
    Table gradient = RandomGradient(bags);
    for (int64_t first = 0; first < gradient.cols; first += 2L * width) {
      gradient(0, first) = std::nan("");
      gradient(1, first + 2L * width - 1) = kInfinity;
      gradient(4, first + width - 1) = -kInfinity;
    }
    CheckStep(bags, gradient, width == 64 ? DType::kBf16 : DType::kFp32);
    EXPECT_EQ(Must(tables_->DroppedUpdates()), 3 * std::ssize(options_.tables));
    CheckStep(bags);
  }
}

TEST_P(BadBatchTest, AStateThatOverflowsDropsTheUpdateThoughTheWeightsAreFinite) {
  for (const char* rule : {"adagrad", "rowwise_adagrad", "adam", "partial_rowwise_adam", "ftrl"}) {
    AddTable(2, 8, TestOptimizer(rule));
  }
  Build(3);
  const TestBags bags = OneRowASample(2);
  Table gradient = RandomGradient(bags);
  for (int col = 5; col < gradient.cols; col += 8) gradient(0, col) = 1e30;
  CheckStep(bags, gradient);
  EXPECT_EQ(Must(tables_->DroppedUpdates()), 5);
}

TEST_P(BadBatchTest, AWeightBeyondItsStorageTypeDropsTheUpdate) {
  for (const DType dtype : kStorageTypes) {
    AddTable(2, 2, TestOptimizer("sgd"), dtype).optimizer.hyper.lr = 1 / kLrFactor;
  }
  Build(1);
  const TestBags bags(4, {{{0}}});
  CheckStep(bags, {1, 8, {1e6, 1, 1e6, 1, 1e6, 1, 1e6, 1}});
  EXPECT_EQ(Must(tables_->DroppedUpdates()), 1);

  // The sum overflows fp32, fp16 could round up to infinity, so could bf16, and the int8 scale is
  // not finite.
  WriteWeights(0, {1, 2, {3e38, 0}});
  WriteWeights(1, {1, 2, {65504, 0}});
  const auto before = ReadAll();
  Step(bags, {1, 8, {-3e38, 1, -20, 1, 3.4e38, 1, 3e38, -3e38}});
  EXPECT_EQ(ReadAll(), before);
  EXPECT_EQ(Must(tables_->DroppedUpdates()), 5);
}

TEST_P(BadBatchTest, MaxGradientTamesInfinityButDoesNotHideNan) {
  AddTable(3, 8, TestOptimizer("sgd")).optimizer.hyper.max_gradient = 0.5;
  Build(4);
  const TestBags bags = OneRowASample(3);
  Table gradient = RandomGradient(bags);
  gradient(0, 2) = kInfinity;
  gradient(1, 2) = gradient(3, 2) = std::nan("");
  CheckStep(bags, gradient);
  EXPECT_EQ(Must(tables_->DroppedUpdates()), 2);
}

}  // namespace
}  // namespace shoal
