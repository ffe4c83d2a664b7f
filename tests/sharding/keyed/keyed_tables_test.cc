// A keyed table holds the keys of a dictionary, and computes the bits of a plain table that has a
// row for every key.
#include <gmock/gmock.h>

#include <array>
#include <numeric>

#include "tests/sharding/keyed/key_dictionary.h"
#include "tests/sharding/tables_fixture.h"

namespace shoal {
namespace {

std::map<uint64_t, int64_t> IdleStepsOf(const HeldKeys& held) {
  std::map<uint64_t, int64_t> idle;
  for (size_t i = 0; i < held.keys.size(); ++i) idle[held.keys[i]] = held.idle_steps[i];
  return idle;
}

std::vector<uint64_t> KeysFrom(uint64_t first, size_t count) {
  std::vector<uint64_t> keys(count);
  std::iota(keys.begin(), keys.end(), first);
  return keys;
}

class KeyedTablesTest : public TablesFixture {
 protected:
  TableSpec& AddKeyed(int64_t rows, int dim = 4, const char* rule = "rowwise_adagrad",
                      DType dtype = DType::kFp32) {
    TableSpec& table =
        AddTable(rows, dim, TestOptimizer(rule), dtype, {Pooling::kSum, Pooling::kMean});
    table.keyed = true;
    return table;
  }

  void Start(int64_t samples) {
    BuildWithoutReference(samples);
    dictionaries_ = std::vector<KeyDictionary>(options_.tables.begin(), options_.tables.end());
  }

  // The plain tables have a row for each key below `vocabulary`, and one of zeros after those.
  void StartWithPlainTwins(int64_t samples, int64_t vocabulary) {
    const std::vector<TableSpec> keyed = options_.tables;
    for (TableSpec& table : options_.tables) {
      table.rows = vocabulary + 1;
      table.keyed = false;
      table.min_count = 1;
      table.ttl_steps.reset();
      table.placement = Placement::kDevice;
    }
    BuildWithoutReference(samples);
    initial_.clear();
    for (int t = 0; t < std::ssize(keyed); ++t) {
      initial_.push_back(Must(tables_->ReadStored(t, 0, vocabulary + 1)));
    }
    plain_ = std::move(tables_);
    vocabulary_ = vocabulary;
    options_.tables = keyed;
    Start(samples);
  }

  // Popular keys recur, and the rest come from a window that moves through the vocabulary.
  TestBags DriftingBags(int64_t samples, int64_t first, int64_t window) {
    TestBags bags = RandomBags(samples, 3);
    for (auto& feature : bags) {
      for (TestBag& bag : feature) {
        for (TestId& id : bag) {
          const int64_t drawn = RandomBetween(0, window - 1);
          id.id = (RandomBetween(0, 3) == 0 ? drawn >> RandomBetween(3, 9) : first + drawn) %
                  vocabulary_;
        }
      }
    }
    return bags;
  }

  // One step of a model whose tables all get `keys`, in one bag.
  void TrainOn(const std::vector<uint64_t>& keys) {
    TestBags bags(options_.features.size(), std::vector<TestBag>(1));
    for (size_t feature = 0; feature < bags.size(); feature += 2) {
      for (const uint64_t key : keys) bags[feature][0].push_back({static_cast<int64_t>(key)});
    }
    Step(bags, RandomGradient(bags));
    for (int t = 0; t < std::ssize(dictionaries_); ++t) Follow(t, bags);
    FreeUploads();
  }

  // Takes the dictionary through the step that the table has made, and compares the two.
  std::vector<uint64_t> Follow(int table, const TestBags& bags) {
    std::vector<uint64_t> keys;
    for (size_t feature = 0; feature < bags.size(); ++feature) {
      if (options_.features[feature].table != table) continue;
      for (const TestBag& bag : bags[feature]) {
        for (const TestId& id : bag) keys.push_back(id.id);
      }
    }
    const HeldKeys held = Must(tables_->ReadKeys(table));
    KeyDictionary& dictionary = dictionaries_[table];
    const std::vector<uint64_t> admitted =
        dictionary.Train(keys, {held.keys.begin(), held.keys.end()});
    EXPECT_TRUE(IdleStepsOf(held) == dictionary.IdleSteps());
    EXPECT_EQ(std::set(held.rows.begin(), held.rows.end()).size(), held.rows.size());
    const KeyCounts counts = Must(tables_->CountKeys(table));
    EXPECT_EQ(counts.keys, dictionary.counts().keys);
    EXPECT_EQ(counts.admitted, dictionary.counts().admitted);
    EXPECT_EQ(counts.evicted, dictionary.counts().evicted);
    // A key that was counted too high and then refused leaves no trace.
    EXPECT_GE(counts.refused, dictionary.counts().refused);
    if (options_.tables[table].min_count == 1) {
      EXPECT_EQ(counts.refused, dictionary.counts().refused);
    }
    return admitted;
  }

  void CompareStep(const TestBags& bags, bool trains, bool has_backward = true) {
    const Table gradient = RandomGradient(bags);
    const auto run = [&](const TestBags& own) {
      const Table vectors = Forward(own, DType::kFp32, trains);
      if (trains && has_backward) {
        Must(tables_->Backward(UploadVectors(gradient, DType::kFp32), DType::kFp32));
      }
      Must(tables_->Synchronize());
      return vectors.values;
    };
    const std::vector<double> vectors = run(bags);
    for (int t = 0; t < std::ssize(dictionaries_); ++t) {
      const std::vector<float> zeros(options_.tables[t].dim);
      Must(plain_->Write(t, Part::kWeights, vocabulary_, zeros));
      if (!trains) continue;
      for (const uint64_t key : Follow(t, bags)) RestartPlainRow(t, static_cast<int64_t>(key));
    }
    TestBags rows = bags;
    for (size_t feature = 0; feature < rows.size(); ++feature) {
      const KeyDictionary& dictionary = dictionaries_[options_.features[feature].table];
      for (TestBag& bag : rows[feature]) {
        for (TestId& id : bag) id.id = dictionary.Holds(id.id) ? id.id : vocabulary_;
      }
    }
    std::swap(tables_, plain_);
    EXPECT_TRUE(run(rows) == vectors);
    std::swap(tables_, plain_);
    FreeUploads();
  }

  void CompareRows() {
    for (int t = 0; t < std::ssize(options_.tables); ++t) {
      const HeldKeys held = Must(tables_->ReadKeys(t));
      for (const Part part : PartsOf(options_.tables[t])) {
        const Table own = Read(t, part);
        const std::vector<float> plain = Must(plain_->Read(t, part, 0, vocabulary_));
        for (size_t i = 0; i < held.keys.size(); ++i) {
          ASSERT_TRUE(
              std::ranges::equal(std::span(own.values).subspan(held.rows[i] * own.cols, own.cols),
                                 std::span(plain).subspan(held.keys[i] * own.cols, own.cols)))
              << "table " << t << ", key " << held.keys[i];
        }
      }
    }
  }

  std::vector<KeyDictionary> dictionaries_;

 private:
  void RestartPlainRow(int table, int64_t row) {
    if (seen_.insert({table, row}).second) return;
    const TableSpec& spec = options_.tables[table];
    const size_t bytes = initial_[table].size() / (vocabulary_ + 1);
    Must(plain_->WriteStored(table, row, std::span(initial_[table]).subspan(row * bytes, bytes)));
    for (const Part part : PartsOf(spec)) {
      const std::vector<float> zeros(part == Part::kRowState ? spec.column_blocks : spec.dim);
      if (part != Part::kWeights) Must(plain_->Write(table, part, row, zeros));
    }
  }

  std::unique_ptr<EmbeddingTables> plain_;
  std::vector<std::vector<std::byte>> initial_;
  std::set<std::pair<int, int64_t>> seen_;
  int64_t vocabulary_ = 0;
};
SHOAL_ON_EACH_DEVICE(KeyedTablesTest);

class KeyedPlacementTest : public KeyedTablesTest {
 protected:
  void RunEveryRuleAndType(Placement placement, double cache_fraction = 0) {
    id_weights_ = true;
    for (const ReferenceRule& rule : ReferenceRules()) {
      if (rule.apply == nullptr) continue;
      for (const DType type : kStorageTypes) {
        const int blocks = static_cast<int>(RandomBetween(1, 2));
        const int dim = blocks * std::array{3, 4, 40}[RandomBetween(0, 2)];
        TableSpec& table =
            AddKeyed(RandomBetween(1, 60), dim, std::string(rule.name).c_str(), type);
        table.column_blocks = blocks;
        table.min_count = RandomBetween(1, 2);
        if (RandomBetween(0, 1) == 0) table.ttl_steps = RandomBetween(1, 6);
        table.placement = placement;
        table.cache_fraction = cache_fraction;
      }
    }
    StartWithPlainTwins(4, 100);
    for (int step = 0; step < 20; ++step) {
      CompareStep(DriftingBags(4, 9L * step, 30), step % 5 != 4, step % 7 != 3);
    }
    CompareRows();
  }
};
SHOAL_ON_EACH_DEVICE(KeyedPlacementTest);

TEST_P(KeyedPlacementTest, OnTheDevice) { RunEveryRuleAndType(Placement::kDevice); }
TEST_P(KeyedPlacementTest, InManagedMemory) { RunEveryRuleAndType(Placement::kManaged); }
TEST_P(KeyedPlacementTest, InHostMemory) { RunEveryRuleAndType(Placement::kHost); }
TEST_P(KeyedPlacementTest, BehindASmallCache) { RunEveryRuleAndType(Placement::kCached, 0.2); }
TEST_P(KeyedPlacementTest, BehindAWholeCache) { RunEveryRuleAndType(Placement::kCached, 1); }

TEST_P(KeyedTablesTest, ReadingBetweenForwardAndBackwardLosesNoCachedUpdate) {
  TableSpec& table = AddKeyed(1, 1, "sgd");
  table.placement = Placement::kCached;
  table.cache_fraction = 1;
  BuildWithoutReference(1);
  const TestBags bags = {{{{7}}}, {{}}};
  Forward(bags);
  const Table before = Read(0);
  Must(tables_->Backward(UploadVectors({1, 2, {1, 1}}, DType::kFp32), DType::kFp32));
  EXPECT_LT(Read(0)(0, 0), before(0, 0));
}

TEST_P(KeyedTablesTest, SeveralPartitionsAdmitEvictAndExpire) {
  AddKeyed(13'000);
  AddKeyed(9000, 4, "adam", DType::kBf16).ttl_steps = 7;
  AddKeyed(8200).min_count = 3;
  AddKeyed(4096).ttl_steps = 2;
  StartWithPlainTwins(700, 60'000);
  for (int step = 0; step < 36; ++step)
    CompareStep(DriftingBags(700, 900L * step, 1500 + step % 6 * 400), true);
  CompareRows();
  EXPECT_GT(dictionaries_[0].counts().evicted, 10'000);
  EXPECT_GT(dictionaries_[2].counts().admitted, 8200);
  EXPECT_LT(dictionaries_[2].admitted_early(), dictionaries_[2].counts().admitted / 20);
  EXPECT_EQ(dictionaries_[3].counts().evicted, 0);
}

TEST_P(KeyedTablesTest, KeysThatAllFallIntoOnePartition) {
  AddKeyed(20'000).ttl_steps = 9;
  Start(1);
  std::vector<uint64_t> keys;
  for (uint64_t key = 0; keys.size() < 30'000; ++key) {
    if (dictionaries_[0].PartitionOf(key) == 1) keys.push_back(key);
  }
  for (int step = 0; step < 10; ++step) TrainOn({&keys[step * 2000L], &keys[step * 2000L + 6000]});
  EXPECT_EQ(dictionaries_[0].counts().keys, 4096);
  EXPECT_GT(dictionaries_[0].counts().evicted, 4000);
}

TEST_P(KeyedTablesTest, OneKeyAMillionTimes) {
  AddKeyed(10, 1).min_count = 1'500'000;
  Start(1);
  const std::vector<uint64_t> keys(1'000'000, UINT64_MAX);
  TrainOn(keys);
  EXPECT_EQ(Must(tables_->CountKeys(0)), KeyCounts());
  TrainOn(keys);
  EXPECT_EQ(Must(tables_->CountKeys(0)), (KeyCounts{.keys = 1, .admitted = 1}));
}

TEST_P(KeyedTablesTest, MoreNewKeysInABatchThanRows) {
  AddKeyed(1, 1);
  AddKeyed(8191, 1);
  Start(1);
  for (int step = 0; step < 5; ++step) TrainOn(KeysFrom(step * 50'000L, 50'000));
  // The rows of step 1 are safe until step 5.
  EXPECT_EQ(Must(tables_->CountKeys(1)),
            (KeyCounts{.keys = 8191,
                       .admitted = 2 * 8191L,
                       .evicted = 8191,
                       .refused = 250'000 - 2 * 8191L,
                       .returned = Must(tables_->CountKeys(1)).returned}));
  EXPECT_THAT(Must(tables_->ReadKeys(0)).keys, testing::ElementsAre(200'000));
}

TEST_P(KeyedTablesTest, CountsTheEvictedKeysThatComeBack) {
  AddKeyed(5000);
  Start(1);
  for (int step = 0; step < 12; ++step) TrainOn(KeysFrom(step * 1000L, 1000));
  EXPECT_LT(Must(tables_->CountKeys(0)).returned, 3);
  TrainOn(KeysFrom(6000, 1000));  // These were evicted last.
  EXPECT_GT(Must(tables_->CountKeys(0)).returned, 700);
}

TEST_P(KeyedTablesTest, AFrozenTableKeepsItsKeys) {
  AddKeyed(2).trainable = false;
  AddTable(9, 4, TestOptimizer("sgd"));
  BuildWithoutReference(1);
  const std::vector<int64_t> rows =
      Must(tables_->WriteKeys(0, std::array<uint64_t, 1>{7}, std::array{0U}));
  Must(tables_->Write(0, Part::kWeights, rows[0], std::array{1.0F, 2.0F, 3.0F, 4.0F}));
  const TestBags bags = {{{{7}, {8}}}, {{{7}, {8}}}, {{}}};
  Step(bags, RandomGradient(bags));
  EXPECT_THAT(Forward(bags).values, testing::ElementsAre(1, 2, 3, 4, 0.5, 1, 1.5, 2, 0, 0, 0, 0));
  EXPECT_EQ(Must(tables_->CountKeys(0)), KeyCounts{.keys = 1});
}

TEST_P(KeyedTablesTest, RestoredKeysGoOnAsTheDictionaryDoes) {
  AddKeyed(9000).min_count = 2;
  options_.tables[0].ttl_steps = 8;
  Start(1);
  for (int step = 0; step < 14; ++step) {
    TrainOn(KeysFrom(step * 1500L, 3000));
    const HeldKeys held = Must(tables_->ReadKeys(0));
    const IdSketch sketch = Must(tables_->ReadSketch(0));
    Must(tables_->WriteKeys(0, {}, {}));
    Must(tables_->WriteSketch(0, {}));
    EXPECT_EQ(Must(tables_->CountKeys(0)).keys, 0);
    EXPECT_THAT(Must(tables_->ReadSketch(0)).places, testing::IsEmpty());
    Must(tables_->WriteKeys(0, held.keys, held.idle_steps));
    Must(tables_->WriteSketch(0, sketch));
  }
  EXPECT_GT(dictionaries_[0].counts().evicted, 0);
}

TEST_P(KeyedTablesTest, ASmallerTableKeepsTheYoungestKeys) {
  AddKeyed(3).ttl_steps = 50;
  BuildWithoutReference(1);
  const std::vector<uint64_t> keys = {9, 4, 7, 5, 1, 2};
  const std::vector<int64_t> rows =
      Must(tables_->WriteKeys(0, keys, std::array{6U, 3U, 6U, 6U, 0U, 50U}));
  EXPECT_THAT(rows, testing::ElementsAre(2, 1, -1, -1, 0, -1));
  EXPECT_THAT(tables_->WriteKeys(0, std::array<uint64_t, 2>{3, 3}, std::array{0U, 0U}).status(),
              IsBadInput("the key 3 is given twice"));
  EXPECT_EQ(Must(tables_->CountKeys(0)).keys, 3);
}

TEST_P(KeyedTablesTest, CountsCarryOverToOtherRowsAndAnotherMinCount) {
  AddKeyed(10'000).min_count = 3;
  Start(1);
  const std::vector<uint64_t> keys = KeysFrom(0, 2000);
  TrainOn(keys);
  TrainOn(keys);
  const IdSketch sketch = Must(tables_->ReadSketch(0));
  for (const auto& [rows, min_count] : {std::pair(4500, 3), {33'333, 3}, {10'000, 4}}) {
    options_.tables[0].rows = rows;
    options_.tables[0].min_count = min_count;
    Start(1);
    Must(tables_->WriteSketch(0, sketch));
    for (int count = 3; count <= min_count; ++count) {
      EXPECT_LT(dictionaries_[0].counts().keys, 100);
      TrainOn(keys);
    }
    EXPECT_EQ(dictionaries_[0].counts().keys, 2000);
  }
}

TEST_P(KeyedTablesTest, MisuseIsRefused) {
  AddTable(5, 4, TestOptimizer("sgd"));
  BuildWithoutReference(1);
  EXPECT_THAT(tables_->ReadKeys(0).status(), IsBadInput("'t0' is not keyed"));
  options_.tables[0].ttl_steps = 5;
  EXPECT_THAT(EmbeddingTables::Create(options_).status(), IsBadInput("keyed and trainable"));
  options_.tables[0].keyed = true;
  BuildWithoutReference(1);
  EXPECT_THAT(tables_->WriteSketch(0, {.rows = 5, .places = {5}, .words = {1, 1, 1, 1}}),
              IsBadInput("rising places below 5"));
  options_.tables[0].optimizer = TestOptimizer("dense_gradient");
  EXPECT_THAT(EmbeddingTables::Create(options_).status(), IsBadInput("another rule"));
}

}  // namespace
}  // namespace shoal
