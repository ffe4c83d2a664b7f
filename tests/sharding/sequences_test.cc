// Sequences and negatives beside pooled features, on one rank.
#include <gmock/gmock.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <map>
#include <memory>
#include <set>
#include <vector>

#include "sharding/sharded_tables.h"
#include "sharding/tables/table_shard.h"
#include "tests/sharding/tables_fixture.h"

namespace shoal {
namespace {

using IdBags = std::vector<std::vector<std::vector<int64_t>>>;  // [feature][sample]

class SequenceTablesTest : public DeviceTest {
 protected:
  static constexpr int64_t kSamples = 9;
  static constexpr int64_t kLongest = 40;
  static constexpr int64_t kRoom = kSamples * kLongest;  // The rows of every matrix of tokens.

  void TearDown() override { Reset(); }
  void Reset() {
    buffers_.clear();
    tables_ = nullptr;
    spec_ = {.global_batch = kSamples, .seed = 5, .batches_in_flight = 3};
    steps_ = 0;
  }

  TableSpec& AddTable(int64_t rows, int dim, const Optimizer& optimizer,
                      const std::vector<Pooling>& poolings, int negatives = 0) {
    const auto index = static_cast<int>(spec_.tables.size());
    for (const Pooling pooling : poolings) spec_.features.push_back({index, pooling});
    if (negatives > 0) AddNegatives("next", index, negatives);
    return spec_.tables.emplace_back(TableSpec{.name = Cat("t", index),
                                               .rows = rows,
                                               .dim = dim,
                                               .init_range = 1,
                                               .optimizer = optimizer});
  }
  void AddNegatives(const char* name, int table, int count) {
    spec_.negatives.push_back({name,
                               table,
                               {{.rows = count}},
                               Upload(std::vector<uint64_t>(count)),
                               Upload(std::vector<float>(count))});
  }
  int DimOf(size_t feature) const { return spec_.tables[spec_.features[feature].table].dim; }

  // Lays out all matrices in one row of values and one of gradients.
  void Build(DType type = DType::kFp32) {
    int width = 0;
    std::vector<PooledMatrices*> all = {&spec_.destination};
    spec_.tokens.resize(spec_.features.size());
    spec_.weighted.resize(spec_.features.size());
    for (int f = 0; f < std::ssize(spec_.features); ++f) {
      spec_.feature_columns.push_back(width);
      if (spec_.IsSequence(f)) {
        spec_.tokens[f].values = {.rows = kRoom, .cols = DimOf(f)};
        all.push_back(&spec_.tokens[f]);
      } else {
        width += DimOf(f);
      }
    }
    spec_.destination.values = {.rows = kSamples, .cols = width};
    for (NegativeRows& negatives : spec_.negatives) {
      negatives.vectors.values.cols = spec_.tables[negatives.table].dim;
      all.push_back(&negatives.vectors);
    }
    int64_t size = 0;
    for (PooledMatrices* each : all) size += each->values.rows * PaddedWidth(each->values.cols);
    values_ = Poisoned(1, size, type);
    const Matrix gradient = Upload(RandomTable(1, size), type);
    int64_t start = 0;
    for (PooledMatrices* each : all) {
      const Matrix shape = each->values;
      const auto in = [&](const Matrix& row) {
        return Matrix{row.Columns(start, 0).data, type, shape.rows, shape.cols,
                      PaddedWidth(shape.cols)};
      };
      *each = {in(values_), in(gradient)};
      start += shape.rows * PaddedWidth(shape.cols);
    }
    for (const Shard& shard : WholeShards(spec_.tables)) {
      spec_.plan.tables.push_back({.shards = {shard}});
    }
    collectives_ = Must(OpenCollectives(*world_, device()));
    links_ = std::make_unique<Links>(*world_, device(), *collectives_);
    tables_ = Must(ShardedTables::Create(*links_, device(), stream(), spec_));
    buffers_.resize(spec_.batches_in_flight);
  }

  // Half of the ids are 0, which makes a run of several pieces.
  IdBags RandomIds() {
    IdBags bags;
    for (const FeatureSpec& feature : spec_.features) {
      for (std::vector<int64_t>& bag : bags.emplace_back(kSamples)) {
        bag.resize(std::max<int64_t>(0, RandomBetween(-kLongest / 4, kLongest)));
        for (int64_t& id : bag) {
          id = RandomBetween(0, 1) * RandomBetween(0, spec_.tables[feature.table].rows - 1);
        }
      }
    }
    return bags;
  }

  // Prepares the next training step, which may be before the last one has run.
  void Load(const IdBags& bags) {
    Batch batch = {.samples = kSamples};
    std::vector<int32_t> lengths;
    std::vector<int64_t> ids;
    for (const auto& feature : bags) {
      int64_t& count = batch.ids_per_feature.emplace_back();
      for (const std::vector<int64_t>& bag : feature) {
        lengths.push_back(static_cast<int32_t>(bag.size()));
        ids.insert(ids.end(), bag.begin(), bag.end());
        count += std::ssize(bag);
      }
    }
    ASSERT_TRUE(batch.lengths.Assign(device(), stream(), lengths).ok());
    ASSERT_TRUE(batch.ids.Assign(device(), stream(), ids).ok());
    ShardedTables::Buffers& buffers = BuffersOf(++steps_);
    ASSERT_TRUE(tables_->PackIds(stream(), batch, buffers).ok());
    tables_->FinishIds(stream(), buffers, ValuesAt(steps_));
    tables_->FetchRows(stream(), buffers);
    ASSERT_TRUE(stream().Synchronize().ok());
  }
  void Run(int64_t step) {
    ShardedTables::Buffers& buffers = BuffersOf(step);
    buffers.graphs = {};  // They would keep the address of another step's values.
    const StepValues* values = ValuesAt(step);
    tables_->StartLookup(stream(), buffers);
    tables_->FinishLookup(stream(), buffers);
    tables_->StartUpdate(stream(), buffers, values);
    tables_->FinishUpdate(stream(), buffers, values, Upload(std::vector<int32_t>{0}));
    ASSERT_TRUE(stream().Synchronize().ok());
  }
  void Train(const IdBags& bags) {
    Load(bags);
    Run(steps_);
  }

  std::vector<uint64_t> Drawn(size_t task = 0) {
    return Download(spec_.negatives[task].ids, spec_.negatives[task].vectors.values.rows);
  }

  Table Weights(int table) {
    EXPECT_TRUE(tables_->SyncCaches(stream(), Sync::kWriteBack).ok());
    const TableSpec& spec = spec_.tables[table];
    const TableView view = tables_->Shards()[table].second;
    const std::vector<float> values =
        Must(ShardAccess{device(), stream(), spec, view}.Read(TablePart::kWeights, 0, spec.rows));
    return {spec.rows, spec.dim, {values.begin(), values.end()}};
  }

  // To the reference, each token and each negative is a sample with a bag of one id.
  void CheckSteps(double weight_tolerance, double vector_tolerance = 1e-5) {
    EmbeddingTables::Options options = {.tables = spec_.tables, .features = spec_.features};
    for (const NegativeRows& rows : spec_.negatives) options.features.push_back({rows.table});
    ReferenceTables reference(options);
    for (int step = 1; step <= 2; ++step) {
      for (int t = 0; t < std::ssize(spec_.tables); ++t) reference.table(t).w = Weights(t);
      const IdBags ids = RandomIds();
      Train(ids);
      TestBags bags(options.features.size(), std::vector<TestBag>(kRoom));
      Table vectors = ZeroVectors(options, bags);
      Table gradient = vectors;
      int column = 0;
      const auto take = [&](const PooledMatrices& from, int64_t rows, int first, int dim) {
        const Table values = Download(from.values);
        const Table gradients = Download(from.gradient);
        for (int64_t i = 0; i < rows * dim; ++i) {
          vectors(i / dim, column + i % dim) = values(i / dim, first + i % dim);
          gradient(i / dim, column + i % dim) = gradients(i / dim, first + i % dim);
        }
        column += dim;
      };
      for (int f = 0; f < std::ssize(ids); ++f) {
        int64_t tokens = 0;
        for (int64_t sample = 0; sample < kSamples; ++sample) {
          for (const int64_t id : ids[f][sample]) {
            bags[f][spec_.IsSequence(f) ? tokens++ : sample].push_back({id});
          }
        }
        if (!spec_.IsSequence(f)) {
          take(spec_.destination, kSamples, spec_.feature_columns[f], DimOf(f));
          continue;
        }
        take(spec_.tokens[f], tokens, 0, DimOf(f));
        EXPECT_TRUE(std::isnan(Download(spec_.tokens[f].values)(kRoom - 1, 0)));
      }
      for (size_t task = 0; task < spec_.negatives.size(); ++task) {
        int64_t row = 0;
        for (const uint64_t id : Drawn(task)) {
          bags[ids.size() + task][row++].push_back({static_cast<int64_t>(id)});
        }
        const NegativeRows& rows = spec_.negatives[task];
        take(rows.vectors, row, 0, spec_.tables[rows.table].dim);
      }
      EXPECT_TRUE(AllClose(vectors, reference.Lookup(bags), vector_tolerance));
      reference.Update(bags, gradient, 1, step);
      for (int t = 0; t < std::ssize(spec_.tables); ++t) {
        EXPECT_TRUE(AllClose(Weights(t), reference.table(t).w, weight_tolerance)) << "table " << t;
      }
    }
  }

  // One sequence with the keys of these numbers.
  static IdBags KeysFrom(int64_t first, int64_t end) {
    IdBags bags(1, IdBags::value_type(kSamples));
    for (int64_t i = first; i < end; ++i) {
      bags[0][i % kSamples].push_back(static_cast<int64_t>(Mix(i)));
    }
    return bags;
  }

  // Pearson's statistic over `steps` draws must be within five deviations of its mean, or below it.
  void ExpectUniform(const std::set<uint64_t>& in_use, int steps, const IdBags& bags) {
    std::map<uint64_t, double> counts;
    double all = 0;
    for (int step = 0; step < steps; ++step) {
      Train(bags);
      for (const uint64_t id : Drawn()) {
        ASSERT_TRUE(in_use.contains(id)) << id;
        ++counts[id];
        ++all;
      }
    }
    EXPECT_EQ(counts.size(), in_use.size());
    const auto ids = static_cast<double>(in_use.size());
    double statistic = 0;
    for (const auto& [id, count] : counts) statistic += std::pow(count - all / ids, 2) * ids / all;
    EXPECT_LT(statistic, ids + 5 * std::sqrt(2 * ids));
  }

  ShardedTablesSpec spec_ = {.global_batch = kSamples, .seed = 5, .batches_in_flight = 3};
  int64_t steps_ = 0;
  Matrix values_;
  std::unique_ptr<World> world_ = World::Alone();
  std::unique_ptr<Collectives> collectives_;
  std::unique_ptr<Links> links_;

 private:
  ShardedTables::Buffers& BuffersOf(int64_t step) { return buffers_[step % buffers_.size()]; }
  const StepValues* ValuesAt(int64_t step) { return Upload(std::vector<StepValues>{{step}}); }

  std::unique_ptr<ShardedTables> tables_;
  std::vector<ShardedTables::Buffers> buffers_;
};

constexpr Pooling kSequence = Pooling::kNone;

TEST_P(SequenceTablesTest, TokensAndNegativesJoinTheOneUpdateOfEveryRule) {
  for (Optimizer optimizer : EveryOptimizer()) {
    if (SparseRules()[optimizer.rule].gradient_only) continue;
    SCOPED_TRACE(Describe(optimizer));
    Reset();
    AddTable(50, 8, optimizer, {Pooling::kMean, kSequence, Pooling::kSum, kSequence}, 20);
    optimizer.hyper.max_gradient = 0.5;
    AddTable(30, 5, optimizer, {kSequence, Pooling::kSum}, 7);
    Build();
    CheckSteps(1e-4);
  }
}

TEST_P(SequenceTablesTest, EveryStorageTypeAndPlacement) {
  for (const DType dtype : kStorageTypes) {
    Reset();
    for (const Placement placement : {Placement::kDevice, Placement::kHost, Placement::kCached}) {
      TableSpec& table =
          AddTable(200, 16, TestOptimizer("adagrad"), {Pooling::kSum, kSequence}, 20);
      table.dtype = dtype;
      table.column_blocks = 2;
      table.placement = placement;
      table.cache_fraction = placement == Placement::kCached ? 0.2 : 0;
    }
    SCOPED_TRACE(Describe(dtype));
    Build();
    CheckSteps(dtype == DType::kFp32 ? 1e-4 : 0.025);
  }
}

TEST_P(SequenceTablesTest, EveryRowLayoutWithoutAPooledFeature) {
  for (const int dim : {4, 64, 128, 512, 516, 3, 33, 513}) {
    AddTable(20, dim, TestOptimizer("sgd"), {kSequence}).trainable = dim != 128;
  }
  Build(DType::kBf16);
  CheckSteps(1e-4, ToleranceOf(DType::kBf16));
}

TEST_P(SequenceTablesTest, RefusesTokensPastTheLimitOfOffsets) {
  AddTable(20, 8, TestOptimizer("sgd"), {kSequence});
  Build();
  spec_.tokens[0].values.rows = int64_t{1} << 29;
  const auto tables = ShardedTables::Create(*links_, device(), stream(), spec_);
  EXPECT_THAT(tables.status().message(), testing::HasSubstr("the limit is 2^32"));
}

TEST_P(SequenceTablesTest, TheLibraryRefusesASequenceAmongPooledFeatures) {
  AddTable(20, 4, TestOptimizer("sgd"), {Pooling::kSum, kSequence});
  const auto tables = EmbeddingTables::Create(
      {.tables = spec_.tables, .features = spec_.features, .max_samples = 4});
  EXPECT_THAT(tables.status().message(), testing::HasSubstr("needs tables with pooled = false"));
}

TEST_P(SequenceTablesTest, NegativesAreUniformOverAllRowsAndDifferByTask) {
  AddTable(40, 4, TestOptimizer("sgd"), {kSequence}, 64);
  AddNegatives("other", 0, 64);
  Build();
  std::set<uint64_t> rows;
  while (rows.size() < 40) rows.insert(rows.size());
  ExpectUniform(rows, 50, KeysFrom(0, 0));
  EXPECT_NE(Drawn(0), Drawn(1));
}

TEST_P(SequenceTablesTest, NegativesAreUniformOverTheKeysInUse) {
  TableSpec& table = AddTable(9000, 4, TestOptimizer("sgd"), {kSequence}, 16);
  table.keyed = true;
  table.ttl_steps = 2;
  Build();
  Train(KeysFrom(0, 0));
  EXPECT_EQ(Download(spec_.negatives[0].biases, 16),
            std::vector<float>(16, -std::numeric_limits<float>::infinity()));
  EXPECT_EQ(Download(spec_.negatives[0].vectors.values).values, std::vector<double>(64));

  // The key of this very step fills all slots. Being drawn does not keep it from expiring.
  Train(KeysFrom(1000, 1001));
  EXPECT_EQ(Download(spec_.negatives[0].biases, 16), std::vector<float>(16));
  for (int idle = 0; idle <= 2; ++idle) {
    EXPECT_EQ(Drawn(), std::vector<uint64_t>(16, Mix(1000)));
    Train(KeysFrom(0, 0));
  }
  EXPECT_TRUE(std::isinf(Download(spec_.negatives[0].biases, 1)[0]));

  std::set<uint64_t> keys;
  while (keys.size() < 40) keys.insert(Mix(keys.size()));
  ExpectUniform(keys, 150, KeysFrom(0, 40));
}

// The table is full, so each batch evicts rows that the one before has drawn and not yet read.
TEST_P(SequenceTablesTest, LookingAheadAndCachingChangeNoNegative) {
  const auto train = [&](Placement placement, bool ahead) {
    Reset();
    TableSpec& table = AddTable(100, 4, TestOptimizer("sgd"), {kSequence}, 64);
    table.keyed = true;
    table.dtype = DType::kBf16;
    table.placement = placement;
    table.cache_fraction = placement == Placement::kCached ? 0.7 : 0;
    Build();
    const Matrix vectors = spec_.negatives[0].vectors.values;
    // Both runs get the same gradient, which differs from negative to negative.
    std::vector<float> gradient(values_.cols);
    for (size_t i = 0; i < gradient.size(); ++i) gradient[i] = UnitFloat(Mix(i));
    stream().Copy(spec_.destination.gradient.At<float>(0), Upload(gradient), values_.cols);
    std::vector<std::vector<double>> seen;
    if (ahead) Load(KeysFrom(0, 20));
    for (int64_t step = 1; step <= 12; ++step) {
      const int64_t first = 20 * (ahead ? step : step - 1);
      Load(KeysFrom(first, first + 20));
      Run(step);
      seen.push_back(Download(vectors).values);
      for (const uint64_t key : Drawn()) seen.back().push_back(static_cast<double>(key));
    }
    return seen;
  };
  const auto plain = train(Placement::kDevice, /*ahead=*/false);
  EXPECT_EQ(train(Placement::kDevice, /*ahead=*/true), plain);
  EXPECT_EQ(train(Placement::kCached, /*ahead=*/true), plain);
}

SHOAL_ON_EACH_DEVICE(SequenceTablesTest);

}  // namespace
}  // namespace shoal
