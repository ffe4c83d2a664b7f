// The pooled and the unpooled lookup, and the gradients of per-id weights.
#include "tests/sharding/tables_fixture.h"

namespace shoal {
namespace {

using testing::ElementsAre;

class TableLookupTest : public TablesFixture {
 protected:
  // Small enough to follow by hand: a summed and an averaged feature of one table.
  void BuildWorkedExample() {
    id_weights_ = true;
    Optimizer sgd = TestOptimizer("sgd");
    sgd.hyper.lr = 1;
    AddTable(3, 2, sgd, DType::kFp32, {Pooling::kSum, Pooling::kMean});
    Build(2);
    WriteWeights(0, {3, 2, {1, 2, 10, 20, 100, 200}});
  }

  std::vector<float> WeightGradient(const Table& gradient, int64_t count) {
    float* result = Upload(std::vector<float>(count));
    Must(tables_->WeightGradient(UploadVectors(gradient, DType::kFp32), DType::kFp32, result));
    Must(tables_->Synchronize());
    return Download(result, count);
  }

  const TestBags example_ = {{{{0, 2}, {1, 1}}, {}}, {{}, {{2, 1}, {0, 4}}}};
};
SHOAL_ON_EACH_DEVICE(TableLookupTest);

TEST_P(TableLookupTest, APooledExampleByHand) {
  BuildWorkedExample();
  EXPECT_EQ(tables_->width(), 4);
  EXPECT_THAT(Forward(example_).values, ElementsAre(12, 24, 0, 0, 0, 0, 52, 104));
  const Table gradient = {2, 4, {1, 0, 7, 7, 7, 7, 0, 2}};
  EXPECT_THAT(WeightGradient(gradient, 4), ElementsAre(1, 10, 200, 2));
  Must(tables_->Backward(UploadVectors(gradient, DType::kFp32), DType::kFp32));
  EXPECT_THAT(Read(0).values, ElementsAre(-1, -2, 9, 20, 100, 199));
}

TEST_P(TableLookupTest, AnUnpooledExampleByHand) {
  options_.pooled = false;
  BuildWorkedExample();
  EXPECT_EQ(tables_->width(), 2);
  EXPECT_THAT(Forward(example_).values, ElementsAre(2, 4, 10, 20, 100, 200, 4, 8));
  const Table gradient = {4, 2, {1, 0, 0, 1, 1, 1, 0, 2}};
  EXPECT_THAT(WeightGradient(gradient, 4), ElementsAre(1, 20, 300, 4));
  Must(tables_->Backward(UploadVectors(gradient, DType::kFp32), DType::kFp32));
  EXPECT_THAT(Read(0).values, ElementsAre(-1, -6, 10, 19, 99, 199));
}

TEST_P(TableLookupTest, OddDimsAtBatch8192WriteEveryElement) {
  for (const int dim : {1, 3, 17, 130, 1280}) AddTable(1000, dim, TestOptimizer("rowwise_adagrad"));
  Build(8192);
  CheckStep(RandomBags(8192, 2));
}

TEST_P(TableLookupTest, UnpooledStepsMatchFloat64ForEveryRuleAndType) {
  for (const int dim : {1, 20, 129, 516}) {
    Reset();
    options_.pooled = false;
    for (const Optimizer& optimizer : EveryOptimizer()) {
      for (const DType dtype : kStorageTypes) {
        AddTable(4, dim, optimizer, dtype, {Pooling::kMean}).column_blocks = dim == 20 ? 2 : 1;
      }
    }
    AddTable(4, dim, TestOptimizer("adam")).trainable = false;
    AddTable(2, dim, TestOptimizer("adam"), DType::kFp32, std::vector(20, Pooling::kSum))
        .optimizer.hyper.max_gradient = 0.5;
    Build(5);
    for (const int longest : {1, 0, 6, 2}) {
      id_weights_ = longest != 1;
      id_type_ = longest == 2 ? IdType::kInt32 : IdType::kInt64;
      CheckStep(RandomBags(longest == 2 ? 3 : 5, longest), kTypes[RandomBetween(0, 1)]);
    }
  }
}

TEST_P(TableLookupTest, ALookupThatIsNotForBackwardGivesTheSameBitsAndChangesNothing) {
  id_weights_ = true;
  for (const DType dtype : kStorageTypes) AddTable(30, 24, TestOptimizer("adam"), dtype);
  Build(20);
  const TestBags bags = RandomBags(20, 70);
  const Table vectors = Forward(bags, DType::kFp32, /*for_backward=*/false);
  EXPECT_EQ(vectors.values, Forward(bags).values);
  // Backward follows the last Forward, and the ones before leave no trace.
  CheckStep(RandomBags(9, 3));
}

TEST_P(TableLookupTest, ABatchOfNoIdsIsAStepThatChangesNothing) {
  AddTable(5, 8, TestOptimizer("adam"));
  Build(4);
  CheckStep(RandomBags(4, 3));
  CheckStep(RandomBags(4, 0));
  CheckStep(RandomBags(4, 3));
}

}  // namespace
}  // namespace shoal
