// No placement and no cache size changes a bit, in whatever order a pipeline's work runs.
#include <array>
#include <cmath>

#include "sharding/tables/local_tables.h"
#include "sharding/tables/table_shard.h"
#include "tests/sharding/tables_fixture.h"

namespace shoal {
namespace {

using Results = std::vector<std::vector<double>>;

struct ScriptedStep {
  TestBags bags;
  Table gradient;
  bool trains = true;
  std::vector<float> loaded;  // Replaces the first weights of table 0 before the step.
};
using Script = std::vector<ScriptedStep>;

class RowCacheTest : public TablesFixture {
 protected:
  static constexpr int kInFlight = 3;

  Script RandomScript(int steps, int64_t samples, int longest) {
    Script script;
    for (int step = 0; step < steps; ++step) {
      const TestBags bags = RandomBags(samples, longest);
      script.push_back({bags, RandomGradient(bags), RandomBetween(0, 4) > 0});
      if (RandomBetween(0, 11) > 0) continue;
      const TableSpec& first = options_.tables[0];
      const Table loaded = RandomTable(RandomBetween(1, first.rows), first.dim);
      script.back().loaded.assign(loaded.values.begin(), loaded.values.end());
    }
    return script;
  }

  // For a model with one feature.
  ScriptedStep StepOn(const std::vector<int64_t>& ids) {
    TestBags bags(1);
    for (const int64_t id : ids) bags[0].push_back({{id}});
    return {bags, RandomGradient(bags)};
  }

  void Place(Placement placement, double cache_fraction = 0) {
    for (TableSpec& table : options_.tables) {
      table.placement = placement;
      table.cache_fraction = cache_fraction;
    }
  }

  // Each step's vectors, and then all that the tables hold.
  Results RunInOrder(const Script& script) {
    BuildWithoutReference(std::ssize(script[0].bags[0]));
    Results results;
    for (const auto& [bags, gradient, trains, loaded] : script) {
      Must(tables_->Write(0, Part::kWeights, 0, loaded));
      results.push_back(Forward(bags, DType::kFp32, trains).values);
      if (trains) Must(tables_->Backward(UploadVectors(gradient, DType::kFp32), DType::kFp32));
      Must(tables_->Synchronize());
      FreeUploads();
    }
    for (const std::vector<double>& part : ReadAll()) results.push_back(part);
    return results;
  }

  Results RunResident(const Script& script) {
    const std::vector<TableSpec> placed = options_.tables;
    Place(Placement::kDevice);
    Results results = RunInOrder(script);
    options_.tables = placed;
    return results;
  }

  std::unique_ptr<LocalTables> BuildPipelined(int64_t samples) {
    LocalTablesSpec spec = {.tables = options_.tables,
                            .shards = WholeShards(options_.tables),
                            .max_samples = samples,
                            .batches_in_flight = kInFlight};
    for (const auto& [table, pooling] : options_.features) {
      spec.features.push_back({table, pooling, spec.vector_stride});
      spec.vector_stride += options_.tables[table].dim;
    }
    return Must(LocalTables::Create(device(), stream(), spec));
  }

  // Like RunInOrder, with the phases of neighbouring steps in a random order that only
  // keeps what a pipeline's streams keep.
  Results RunPipelined(const Script& script) {
    const int64_t samples = std::ssize(script[0].bags[0]);
    const std::unique_ptr<LocalTables> tables = BuildPipelined(samples);
    std::array<IdBatch, kInFlight> batches;
    Results results;
    int64_t trained = 0;
    for (size_t grouped = 0, fetched = 0, looked_up = 0, ended = 0; ended < script.size();) {
      const int64_t phase = RandomBetween(0, 3);
      if (grouped == ended) {
        Must(stream().Synchronize());
        FreeUploads();
      }
      if (phase == 0 && grouped < std::min(script.size(), ended + kInFlight)) {
        if (const std::vector<float>& loaded = script[grouped].loaded; !loaded.empty()) {
          if (ended < grouped) continue;
          Must(tables->SyncCache(stream(), Sync::kWriteBack));
          const ShardAccess shard = {device(), stream(), options_.tables[0], tables->ViewOf(0)};
          Must(shard.Write(Part::kWeights, 0, loaded));
          Must(tables->SyncCache(stream(), Sync::kReload));
        }
        IdBatch& batch = batches[grouped % kInFlight];
        const EmbeddingTables::Ids ids = UploadIds(script[grouped].bags);
        Must(tables->Reserve(batch, samples, ids.count));
        tables->Resolve(stream(), batch, {ids.lengths, ids.ids, ids.type, ids.weights},
                        script[grouped].trains);
        tables->Group(stream(), batch, script[grouped++].trains);
      } else if (phase == 1 && fetched < grouped) {
        tables->Fetch(stream(), batches[fetched++ % kInFlight]);
      } else if (phase == 2 && looked_up < fetched && looked_up == ended) {
        const auto& [bags, gradient, trains, loaded] = script[looked_up];
        void* vectors = PoisonedVectors(bags, DType::kFp32);
        tables->Lookup(stream(), batches[looked_up++ % kInFlight], ShapedLike(gradient, vectors));
        results.push_back(DownloadVectors(vectors, bags, DType::kFp32).values);
      } else if (phase == 3 && ended < looked_up) {
        const auto& [bags, gradient, trains, loaded] = script[ended];
        const IdBatch& batch = batches[ended++ % kInFlight];
        if (!trains) continue;
        tables->Update(stream(), batch, ShapedLike(gradient, UploadVectors(gradient, DType::kFp32)),
                       Upload<StepValues>({{++trained, 1}}), /*skip=*/Upload<int32_t>({0}));
      }
    }
    Must(tables->SyncCache(stream(), Sync::kWriteBack));
    for (int t = 0; t < std::ssize(options_.tables); ++t) {
      const TableSpec& table = options_.tables[t];
      for (const Part part : PartsOf(table)) {
        const ShardAccess shard = {device(), stream(), table, tables->ViewOf(t)};
        const std::vector<float> values = Must(shard.Read(part, 0, table.rows));
        results.emplace_back(values.begin(), values.end());
      }
    }
    if (tables->uses_host()) counts_ = Download(tables->cache_counts(), 1)[0];
    return results;
  }

  CacheCounts counts_;

 private:
  static Matrix ShapedLike(const Table& table, void* data) {
    return {data, DType::kFp32, table.rows, table.cols, table.cols};
  }
};
SHOAL_ON_EACH_DEVICE(RowCacheTest);

TEST_P(RowCacheTest, EveryPlacementGivesTheSameBitsForEveryRuleAndType) {
  for (const ReferenceRule& rule : ReferenceRules()) {
    if (rule.apply == nullptr) continue;
    for (const DType type : kStorageTypes) {
      const int blocks = static_cast<int>(RandomBetween(1, 2));
      const int dim = blocks * std::array{3, 4, 32}[RandomBetween(0, 2)];
      AddTable(RandomBetween(1, 90), dim, TestOptimizer(rule.name), type).column_blocks = blocks;
    }
  }
  AddTable(50, 8, {}).trainable = false;
  const Script script = RandomScript(8, 6, 4);
  const Results expected = RunResident(script);
  for (const auto& [placement, fraction] : {std::pair(Placement::kManaged, 0.0),
                                            {Placement::kHost, 0},
                                            {Placement::kCached, 1e-9},
                                            {Placement::kCached, 0.3},
                                            {Placement::kCached, 1}}) {
    SCOPED_TRACE(Cat("placement ", static_cast<int>(placement), ", fraction ", fraction));
    Place(placement, fraction);
    EXPECT_TRUE(RunInOrder(script) == expected);
    EXPECT_TRUE(RunPipelined(script) == expected);
  }
}

TEST_P(RowCacheTest, ThirtyTwoRowsServeBatchesOfAThousandThatShareHalfWithTheNext) {
  AddTable(3000, 8, TestOptimizer("adam"), DType::kFp16);
  Script script;
  for (int step = 0; step < 12; ++step) {
    std::vector<int64_t> ids(1000);
    // The halves alternate, since a GPU may give all slots to any 32 neighbouring rows.
    for (int i = 0; i < 1000; ++i) ids[i] = i % 500 * 6 + (step + i / 500) % 6;
    script.push_back(StepOn(ids));
  }
  Place(Placement::kCached, 32.0 / 3000);
  const Results expected = RunResident(script);
  EXPECT_TRUE(RunInOrder(script) == expected);
  EXPECT_TRUE(RunPipelined(script) == expected);
  EXPECT_EQ(counts_.ids, 12'000);
  EXPECT_GT(counts_.hits, 0);
  EXPECT_LE(counts_.hits, 11 * 32);
}

// A key's row differs from run to run, so only the steps' vectors are compared.
TEST_P(RowCacheTest, RecycledRowsOfKeyedTablesStartAnewInEverySchedule) {
  for (const DType type : kStorageTypes) {
    AddTable(400, 8, TestOptimizer(type == DType::kFp32 ? "adam" : "rowwise_adagrad"), type);
  }
  Script script = RandomScript(60, 6, 4);
  for (ScriptedStep& step : script) step.loaded.clear();
  for (TableSpec& table : options_.tables) {
    table.rows = 40;
    table.keyed = true;
  }
  options_.tables[1].ttl_steps = 1;
  options_.tables[2].min_count = 2;
  const auto vectors = [&](Results results) {
    results.resize(script.size());
    return results;
  };
  const Results expected = vectors(RunResident(script));
  EXPECT_GT(Must(tables_->CountKeys(0)).evicted, 100);
  for (const auto& [placement, fraction] : {std::pair(Placement::kDevice, 0.0),
                                            {Placement::kHost, 0},
                                            {Placement::kCached, 0.1},
                                            {Placement::kCached, 0.6}}) {
    SCOPED_TRACE(Cat("placement ", static_cast<int>(placement), ", fraction ", fraction));
    Place(placement, fraction);
    EXPECT_TRUE(vectors(RunPipelined(script)) == expected);
  }
}

TEST_P(RowCacheTest, RandomModelsSurviveRandomSchedules) {
  for (int model = 0; model < 24; ++model) {
    SCOPED_TRACE(Cat("model ", model));
    Reset();
    id_weights_ = model % 2 == 0;
    for (int64_t left = RandomBetween(1, 4); left > 0; --left) {
      const char* rule = std::array{"sgd", "rowwise_adagrad", "adam"}[RandomBetween(0, 2)];
      TableSpec& table = AddTable(RandomBetween(1, 200), std::array{4, 5}[RandomBetween(0, 1)],
                                  TestOptimizer(rule), kStorageTypes[RandomBetween(0, 1)],
                                  {Pooling::kSum, Pooling::kMean});
      table.placement = std::array{Placement::kDevice, Placement::kHost, Placement::kCached,
                                   Placement::kCached, Placement::kCached}[RandomBetween(0, 4)];
      table.cache_fraction = std::pow(0.7, RandomBetween(0, 12));
      table.trainable = RandomBetween(0, 7) > 0;
    }
    // The first outlasts the byte that numbers the batches.
    const Script script = RandomScript(model == 0 ? 300 : 30, RandomBetween(1, 8), 5);
    EXPECT_TRUE(RunPipelined(script) == RunResident(script));
  }
}

TEST_P(RowCacheTest, ARowIsSavedRightAfterItsUpdateAndALoadedOneIsRead) {
  AddTable(10, 4, TestOptimizer("adagrad"));
  Place(Placement::kCached, 1);
  Build(2);
  const ScriptedStep step = StepOn({3, 7});
  CheckStep(step.bags, step.gradient);
  Step(step.bags, step.gradient);
  const std::vector<std::byte> saved = Must(tables_->ReadStored(0, 3, 1));
  const Table at_saving = Forward(step.bags);

  Step(step.bags, step.gradient);
  const Table later = Forward(step.bags);
  Must(tables_->WriteStored(0, 3, saved));
  Must(tables_->Write(0, Part::kElementState0, 7, std::vector<float>(4, 9)));
  const Table loaded = Forward(step.bags);
  for (int col = 0; col < 4; ++col) {
    EXPECT_NE(later(0, col), at_saving(0, col));
    EXPECT_EQ(loaded(0, col), at_saving(0, col));
    EXPECT_EQ(loaded(1, col), later(1, col));
  }
  Step(step.bags, step.gradient);
  EXPECT_THAT(Must(tables_->Read(0, Part::kElementState0, 7, 1)), testing::Each(testing::Ge(9)));
}

TEST_P(RowCacheTest, WeightGradientsAndUnpooledVectorsComeFromTheCache) {
  for (const bool pooled : {true, false}) {
    Reset();
    options_.pooled = pooled;
    id_weights_ = true;
    AddTable(60, 12, TestOptimizer("rowwise_adagrad"));
    Place(Placement::kCached, 0.4);
    Build(9);
    for (int step = 0; step < 4; ++step) CheckStep(RandomBags(9, 4));
  }
}

TEST_P(RowCacheTest, ABatchWithABadIdReadsTheCacheAndChangesNothing) {
  AddTable(10, 4, TestOptimizer("sgd"));
  Place(Placement::kCached, 0.5);
  BuildWithoutReference(2);
  const ScriptedStep good = StepOn({1, 2});
  const ScriptedStep bad = StepOn({1, 10});
  Step(good.bags, good.gradient);
  const Table expected = Forward(good.bags);

  void* vectors = PoisonedVectors(bad.bags, DType::kFp32);
  Must(tables_->Forward(UploadIds(bad.bags), vectors, DType::kFp32));
  Must(tables_->Backward(UploadVectors(bad.gradient, DType::kFp32), DType::kFp32));
  EXPECT_THAT(tables_->Synchronize(), IsBadInput("has the id 10"));
  EXPECT_EQ(DownloadVectors(vectors, bad.bags, DType::kFp32)(0, 0), expected(0, 0));
  EXPECT_EQ(Forward(good.bags).values, expected.values);
}

TEST_P(RowCacheTest, FrequentRowsOutlastAScanAndNewFavouritesReplaceThem) {
  AddTable(100'000, 1, TestOptimizer("sgd"));
  Place(Placement::kCached, 100 / 100'000.0);
  Script script;
  const auto add = [&](int steps, const auto& first_id) {
    for (int step = 0; step < steps; ++step) {
      std::vector<int64_t> ids(20);
      for (int i = 0; i < 20; ++i) ids[i] = first_id(step) + i;
      script.push_back(StepOn(ids));
    }
    RunPipelined(script);
    return counts_.hits;
  };
  const auto old_favourites = [](int step) { return step % 4 * 20; };
  add(60, old_favourites);
  const uint64_t after_scan = add(20, [](int step) { return 1000 + 20 * step; });
  EXPECT_EQ(add(4, old_favourites) - after_scan, 80);

  const auto new_favourites = [](int step) { return 5000 + step % 4 * 20; };
  const uint64_t settled = add(80, new_favourites);
  EXPECT_GE(add(4, new_favourites) - settled, 76);
}

TEST_P(RowCacheTest, TheBytesOverTheBusAreCounted) {
  constexpr int kWeightBytes = 8 * 4;
  constexpr int kRowBytes = kWeightBytes + 4;
  AddTable(100, 8, TestOptimizer("rowwise_adagrad"));
  const Script script = {StepOn({1, 2, 2}), StepOn({2, 3, 3})};
  Place(Placement::kHost);
  RunPipelined(script);
  EXPECT_EQ(counts_.read_bytes, 6 * kWeightBytes + 4 * kRowBytes);
  EXPECT_EQ(counts_.written_bytes, 4 * kRowBytes);
  Place(Placement::kCached, 1);
  RunPipelined(script);
  EXPECT_EQ(counts_.hits, 1);
  EXPECT_EQ(counts_.read_bytes, 3 * kRowBytes);
  EXPECT_EQ(counts_.written_bytes, 0);
}

TEST_P(RowCacheTest, ImpossiblePlacementsAreRefused) {
  options_.max_samples = 1;
  AddTable(10, 4, TestOptimizer("sgd"));
  Place(Placement::kCached);
  EXPECT_THAT(EmbeddingTables::Create(options_).status(), IsBadInput("needs a cache_fraction"));
  Place(Placement::kCached, 1.5);
  EXPECT_THAT(EmbeddingTables::Create(options_).status(), IsBadInput("cache_fraction is 1.5"));
  Place(Placement::kHost);
  options_.tables[0].optimizer = TestOptimizer("dense_gradient");
  EXPECT_THAT(EmbeddingTables::Create(options_).status(), IsBadInput("device or managed"));
}

}  // namespace
}  // namespace shoal
