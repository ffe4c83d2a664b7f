#include "sharding/local_tables.h"

#include <algorithm>
#include <cstdlib>

#include "tests/sharding/reference_tables.h"

namespace shoal {
namespace {

Optimizer Sparse(std::string_view name) {
  const auto rule = std::ranges::find(SparseRules(), name, &RuleInfo::name);
  return {static_cast<int>(rule - SparseRules().begin()), {.lr = 0.05F, .eps = 1e-3F}};
}

class LocalTablesTest : public DeviceTest {
 protected:
  void TearDown() override { Reset(); }
  void Reset() {
    batch_ = {};
    tables_ = nullptr;
    spec_ = {};
    width_ = 0;
  }

  // Adds a table, with a feature for each pooling.
  void AddTable(int64_t rows, int dim, const Optimizer& optimizer,
                const std::vector<Pooling>& poolings = {Pooling::kSum}) {
    const auto index = static_cast<int>(spec_.tables.size());
    spec_.tables.push_back({Cat("t", index), rows, dim, 1, optimizer});
    spec_.shards.push_back({.table = index, .rows = rows, .cols = dim});
    for (const Pooling pooling : poolings) {
      spec_.features.push_back({index, pooling, width_});
      width_ += dim;
    }
  }

  void Build(int64_t samples) {
    spec_.samples = samples;
    spec_.pooled_stride = PaddedWidth(width_);
    tables_ = Must(LocalTables::Create(device(), stream(), spec_));
  }

  Matrix WeightsOf(int table) {
    const std::vector<NamedTensor> tensors = tables_->Tensors();
    return std::ranges::find(tensors, Cat("tables.t", table, ".weight"), &NamedTensor::name)
        ->values;
  }

  ReferenceTables NewReference() {
    std::vector<Table> weights;
    for (int t = 0; t < std::ssize(spec_.tables); ++t) weights.push_back(Download(WeightsOf(t)));
    return {spec_, weights};
  }

  // Skewed, so that runs of every length occur.
  TestBags RandomBags(int longest) {
    TestBags bags;
    for (const LocalTablesSpec::Feature& feature : spec_.features) {
      for (TestBag& bag : bags.emplace_back(spec_.samples)) {
        bag.resize(RandomBetween(0, longest));
        for (auto& [id, weight] : bag) {
          id = RandomBetween(0, spec_.tables[feature.shard].rows - 1) >> RandomBetween(0, 9);
          if (spec_.id_weights) weight = static_cast<float>(RandomBetween(-4, 8)) / 4;
        }
      }
    }
    return bags;
  }

  void Prepare(const TestBags& bags) {
    std::vector<int32_t> lengths;
    std::vector<int64_t> ids;
    std::vector<float> weights;
    for (const auto& feature : bags) {
      for (const TestBag& bag : feature) {
        lengths.push_back(static_cast<int32_t>(bag.size()));
        for (const auto& [id, weight] : bag) {
          ids.push_back(id);
          if (spec_.id_weights) weights.push_back(weight);
        }
      }
    }
    Must(tables_->Reserve(batch_, std::ssize(ids)));
    stream().Copy(batch_.lengths, lengths.data(), std::ssize(lengths));
    stream().Copy(batch_.ids, ids.data(), std::ssize(ids));
    stream().Copy(batch_.id_weights, weights.data(), std::ssize(weights));
    tables_->Prepare(stream(), batch_, /*for_update=*/true);
    Must(stream().Synchronize());
  }

  Table Lookup(DType type = DType::kFp32) {
    const Matrix pooled = Poisoned(spec_.samples, width_, type);
    tables_->Lookup(stream(), batch_, pooled);
    return Download(pooled);
  }

  void Update(const Table& gradient, DType type = DType::kFp32, int32_t skip = 0) {
    tables_->Update(stream(), batch_, Upload(gradient, type), Upload<StepValues>({{1, kLrFactor}}),
                    Upload<int32_t>({skip}));
  }

  void CheckStep(ReferenceTables& reference, const TestBags& bags, DType type) {
    Prepare(bags);
    EXPECT_TRUE(tables_->CheckIds(stream(), batch_).ok());
    EXPECT_TRUE(AllClose(Lookup(type), reference.Lookup(bags, width_), 10 * ToleranceOf(type)));
    const Table gradient = RandomTable(spec_.samples, width_);
    Update(gradient, type);
    reference.Update(bags, gradient, kLrFactor);
    for (int t = 0; t < std::ssize(spec_.tables); ++t) {
      EXPECT_TRUE(AllClose(Download(WeightsOf(t)), reference.weights(t), 1e-4))
          << SparseRules()[spec_.tables[t].optimizer.rule].name << ", dim " << spec_.tables[t].dim;
    }
  }

  static constexpr float kLrFactor = 0.5;
  LocalTablesSpec spec_;
  int width_ = 0;
  std::unique_ptr<LocalTables> tables_;
  IdBatch batch_;
};
SHOAL_ON_EACH_DEVICE(LocalTablesTest);

TEST_P(LocalTablesTest, EveryRuleAndLayoutMatchesFloat64) {
  for (const RuleInfo& rule : SparseRules()) {
    for (const DType type : kTypes) {
      for (const auto& dims : {std::vector{4, 16, 20, 64, 68, 128, 132, 512, 516, 4096},
                               std::vector{8, 1, 32, 33, 511, 513, 4095}}) {
        Reset();
        for (const int dim : dims) AddTable(50, dim, Sparse(rule.name));
        Build(40);
        ReferenceTables reference = NewReference();
        for (int step = 0; step < 2; ++step) CheckStep(reference, RandomBags(5), type);
      }
    }
  }
}

TEST_P(LocalTablesTest, RandomModelsMatchFloat64AsBatchesGrowAndShrink) {
  for (int trial = 0; trial < 25; ++trial) {
    SCOPED_TRACE(trial);
    Reset();
    spec_.id_weights = trial % 2 == 0;
    for (int64_t tables = RandomBetween(1, 5); tables > 0; --tables) {
      std::vector<Pooling> poolings(RandomBetween(1, 3));
      for (Pooling& pooling : poolings) pooling = static_cast<Pooling>(RandomBetween(0, 1));
      const auto dim = static_cast<int>(RandomBetween(1, 24) * (trial % 3 == 0 ? 1 : 4));
      const RuleInfo& rule = SparseRules()[RandomBetween(0, std::ssize(SparseRules()) - 1)];
      AddTable(RandomBetween(1, 2000), dim, Sparse(rule.name), poolings);
    }
    Build(RandomBetween(1, 300));
    ReferenceTables reference = NewReference();
    for (const int longest : {2, 0, 30, 4}) {
      CheckStep(reference, RandomBags(longest), kTypes[RandomBetween(0, 1)]);
    }
  }
}

TEST_P(LocalTablesTest, OddDimsAtBatch8192WriteEveryElement) {
  for (const int dim : {1, 3, 17, 130, 1280}) AddTable(1000, dim, Sparse("rowwise_adagrad"));
  Build(8192);
  ReferenceTables reference = NewReference();
  CheckStep(reference, RandomBags(2), DType::kFp32);
}

TEST_P(LocalTablesTest, OneId100000TimesIsOneUpdateWithTheSameBitsEveryRun) {
  const TestBags bags(2, std::vector<TestBag>(1000, TestBag(50, {7})));
  Table gradient = RandomTable(1000, 64);
  for (double& value : gradient.values) value /= 3;  // So that the order of the sum shows.
  std::vector<double> first;
  for (int run = 0; run < 5; ++run) {
    Reset();
    AddTable(10, 32, Sparse("adagrad"), {Pooling::kSum, Pooling::kMean});
    Build(1000);
    ReferenceTables reference = NewReference();
    for (int step = 0; step < 2; ++step) {
      Prepare(bags);
      Update(gradient);
      reference.Update(bags, gradient, kLrFactor);
    }
    const Table weights = Download(WeightsOf(0));
    EXPECT_TRUE(AllClose(weights, reference.weights(0), 1e-5));
    if (run == 0) first = weights.values;
    EXPECT_EQ(weights.values, first);
  }
}

TEST_P(LocalTablesTest, RunsAtTheEdgesOfPiecesSumWholeWhateverTheirNeighbours) {
  constexpr int kSamples = 33 * 1024 + 1;
  Table gradient = RandomTable(kSamples, 4);
  for (double& value : gradient.values) value /= 3;
  for (const int length : {31, 32, 33, 64, 65, 1024, 1025, 1057, 32768, 32769, kSamples}) {
    std::vector<double> alone;
    for (const int neighbours : {0, 13}) {
      Reset();
      AddTable(3, 4, Sparse("sgd"));
      Build(kSamples);
      TestBags bags(1, std::vector<TestBag>(kSamples));
      for (int i = 0; i < length; ++i) bags[0][i] = {{1}};
      for (int i = 0; i < neighbours; ++i) bags[0][i].insert(bags[0][i].begin(), {{0}, {2}});
      ReferenceTables reference = NewReference();
      Prepare(bags);
      Update(gradient);
      reference.Update(bags, gradient, kLrFactor);
      EXPECT_TRUE(AllClose(Download(WeightsOf(0)), reference.weights(0), 1e-5)) << length;
      const std::vector<double> row = Download(WeightsOf(0).Block(1, 0, 1, 4)).values;
      if (neighbours == 0) alone = row;
      EXPECT_EQ(row, alone) << length;
    }
  }
}

TEST_P(LocalTablesTest, AnIdOutOfRangeIsNamedAndNothingIsWritten) {
  AddTable(100, 8, Sparse("sgd"));
  AddTable(10, 8, Sparse("sgd"));
  Build(2);
  ReferenceTables reference = NewReference();
  for (const int64_t id : {int64_t{10}, int64_t{-1}, int64_t{1} << 32}) {
    Prepare({{{{10}}, {{99}}}, {{{9}}, {{id}, {3}, {11}}}});
    EXPECT_THAT(tables_->CheckIds(stream(), batch_),
                IsBadInput("'t1' has 10 rows", "sample 1", Cat("id ", id)));
    EXPECT_TRUE(AllClose(Lookup(), reference.Lookup({{{{10}}, {{99}}}, {{{9}}, {{3}}}}, 16), 0));
    Update(RandomTable(2, 16));
    for (const int t : {0, 1}) {
      EXPECT_TRUE(AllClose(Download(WeightsOf(t)), reference.weights(t), 0));
    }
  }
  CheckStep(reference, RandomBags(3), DType::kFp32);
}

TEST_P(LocalTablesTest, TheSkipFlagKeepsWeightsAndState) {
  AddTable(20, 8, Sparse("adagrad"));
  Build(50);
  ReferenceTables reference = NewReference();
  Prepare(RandomBags(5));
  Update(RandomTable(50, 8), DType::kFp32, /*skip=*/1);
  CheckStep(reference, RandomBags(5), DType::kFp32);
}

TEST_P(LocalTablesTest, RowsPastElement2To31AreReadAndUpdated) {
  if (std::getenv("SHOAL_LARGE_TESTS") == nullptr) GTEST_SKIP() << "9 GB: set SHOAL_LARGE_TESTS";
  constexpr int64_t kRows = 70'000'000;
  AddTable(kRows, 32, Sparse("rowwise_adagrad"));
  Build(2);
  const auto last_rows = [&] { return Download(WeightsOf(0).Block(kRows - 3, 0, 3, 32)); };
  ReferenceTables reference(spec_, {last_rows()});
  const TestBags within_last_rows = {{{{0}, {2}}, TestBag(40, {2})}};
  const Table gradient = RandomTable(2, 32);
  Prepare({{{{kRows - 3}, {kRows - 1}}, TestBag(40, {kRows - 1})}});
  EXPECT_NE(reference.weights(0)(2, 31), 0);
  EXPECT_TRUE(AllClose(Lookup(), reference.Lookup(within_last_rows, 32), 1e-5));
  Update(gradient);
  reference.Update(within_last_rows, gradient, kLrFactor);
  EXPECT_TRUE(AllClose(last_rows(), reference.weights(0), 1e-5));
}

}  // namespace
}  // namespace shoal
