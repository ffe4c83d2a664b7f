// Order, slices, threads and buffers, and synthetic data.
#include <cmath>
#include <map>
#include <numeric>
#include <random>
#include <set>

#include "tests/io/data/read_helpers.h"

namespace shoal {
namespace {

using testing::ElementsAre;

DataSpec NumberedSpec() {
  return {.labels = {{"y"}},
          .numeric = {{"n", NumericTransform::kNone}},
          .features = {{"bag", "", "bag", 1 << 20, IdMapping::kIndex}}};
}

// Row n holds n, and a bag of n % 3 copies of it.
std::vector<std::string> WriteNumbered(const TempDir& dir, const std::vector<int>& sizes) {
  std::vector<std::string> files;
  int n = 0;
  for (const int size : sizes) {
    std::string text = "y,n,bag\n";
    for (const int end = n + size; n < end; ++n) {
      text += Cat(n % 2, ",", n, ",", Repeat(Cat(n, "|"), n % 3), "\n");
    }
    files.push_back(dir.Write(Cat("part", files.size()), text));
  }
  return files;
}

std::vector<int> ReadOrder(const ReadOptions& options) {
  std::vector<int> order;
  for (const Sample& sample : Must(ReadAll(NumberedSpec(), options))) {
    const int n = static_cast<int>(sample.numeric[0]);
    EXPECT_EQ(sample, (Sample{float(n % 2), {float(n)}, {std::vector<int64_t>(n % 3, n)}}));
    order.push_back(n);
  }
  return order;
}

std::vector<int> Iota(int count) {
  std::vector<int> values(count);
  std::iota(values.begin(), values.end(), 0);
  return values;
}

TEST(Order, APassFromAnyRecordIsTheRestOfTheWholePass) {
  const TempDir dir;
  const std::vector<std::string> files = WriteNumbered(dir, {130, 0, 57});
  std::mt19937 random(1);
  for (int trial = 0; trial < 100; ++trial) {
    const auto draw = [&](int past) { return static_cast<int64_t>(random() % past); };
    ReadOptions options = {.files = files, .batch = 1 + draw(40), .shuffle = draw(70), .epoch = 1};
    std::vector<int> rest = ReadOrder(options);
    options.first_record = draw(200);
    options.batch = 1 + draw(40);
    rest.erase(rest.begin(), rest.begin() + std::min(options.first_record, std::ssize(rest)));
    ASSERT_EQ(ReadOrder(options), rest) << "trial " << trial;
  }
}

TEST(Order, UsesEachRowOnceOnUnevenRanks) {
  const TempDir dir;
  EXPECT_EQ(ReadOrder({.files = WriteNumbered(dir, {1000, 57, 0}), .batch = 96, .ranks = 3}),
            Iota(1057));
  for (const int batch : {1, 2, 96}) {
    EXPECT_EQ(ReadOrder({.files = WriteNumbered(dir, {2}), .batch = batch, .ranks = 4}), Iota(2));
  }
}

TEST(Order, PermutesWindowsWhateverTheBatchRanksAndThreads) {
  std::mt19937 random(2);
  const auto draw = [&](int low, int high) { return low + static_cast<int>(random() % high); };
  for (int round = 0; round < 40; ++round) {
    const TempDir dir;
    const std::vector<int> sizes = {draw(0, 3), draw(1, 300), draw(0, 40)};
    const int total = sizes[0] + sizes[1] + sizes[2];
    const int window = draw(1, round % 2 ? 10 : 400);
    ReadOptions options{.files = WriteNumbered(dir, {total}), .batch = 64, .shuffle = window};
    std::vector<int> order = ReadOrder(options);

    options.files = WriteNumbered(dir, sizes);
    options.batch = draw(1, 100);
    options.ranks = draw(1, 5);
    options.threads = draw(1, 4);
    ASSERT_EQ(ReadOrder(options), order) << round;

    ASSERT_EQ(std::ssize(order), total);
    for (int begin = 0; begin < total; begin += window) {
      std::sort(order.begin() + begin, order.begin() + std::min(begin + window, total));
    }
    ASSERT_EQ(order, Iota(total)) << round;
  }
}

TEST(Order, DependsOnSeedAndEpoch) {
  const TempDir dir;
  const auto files = WriteNumbered(dir, {50});
  std::set<std::vector<int>> orders = {Iota(50)};
  for (const uint64_t seed : {0, 1}) {
    for (const int epoch : {0, 1}) {
      orders.insert(ReadOrder(
          {.files = files, .batch = 8, .shuffle = INT64_MAX, .seed = seed, .epoch = epoch}));
    }
  }
  EXPECT_EQ(orders.size(), 5U);
}

// A run that resumes on another build must meet its rows in the same order.
TEST(Order, IsTheSameOnEveryBuild) {
  const TempDir dir;
  EXPECT_THAT(
      ReadOrder(
          {.files = WriteNumbered(dir, {10}), .batch = 4, .shuffle = 6, .seed = 7, .epoch = 1}),
      ElementsAre(5, 4, 0, 3, 2, 1, 7, 8, 6, 9));
}

TEST(Order, MakesEveryPermutationEquallyLikely) {
  const TempDir dir;
  const std::vector<int> order =
      ReadOrder({.files = WriteNumbered(dir, {18'000}), .batch = 1000, .shuffle = 3});
  std::map<std::pair<int, int>, int> counts;
  for (size_t i = 0; i < order.size(); i += 3) ++counts[{order[i] % 3, order[i + 1] % 3}];
  EXPECT_EQ(counts.size(), 6U);
  for (const auto& [permutation, count] : counts) EXPECT_NEAR(count, 1000, 100);
}

TEST(Errors, NameTheFirstBadRowInBatchOrder) {
  const TempDir dir;
  ReadOptions options{.files = WriteNumbered(dir, {2000}), .batch = 16, .shuffle = 2000};
  const auto is_bad = [](int n) { return n % 50 == 7; };
  const std::vector<int> order = ReadOrder(options);
  const int first_bad = *std::find_if(order.begin(), order.end(), is_bad);

  std::string text = "y,n,bag,note\n";
  for (int n = 0; n < 2000; ++n) text += Cat(is_bad(n) ? 2 : 1, ",0,,\"two\nlines\"\n");
  options.files = {dir.Write("bad.csv", text)};
  for (options.threads = 1; options.threads <= 8; ++options.threads) {
    EXPECT_THAT(ReadAll(NumberedSpec(), options).status(),
                IsBadInput(Cat("bad.csv, line ", 2 + 2 * first_bad, ",")));
  }
}

TEST(Errors, StayWithTheRankThatOwnsTheRow) {
  const TempDir dir;
  ReadOptions options{.files = {dir.Write("a", "y,n,bag\n1,0,\n2,0,\n")}, .batch = 2, .ranks = 2};
  EXPECT_EQ(Must(Must(OpenBatchReader(TestDevice(), NumberedSpec(), options))->Next())->samples, 1);
  options.rank = 1;
  const auto reader = Must(OpenBatchReader(TestDevice(), NumberedSpec(), options));
  for (int i = 0; i < 2; ++i) EXPECT_THAT(reader->Next().status(), IsBadInput("line 3"));
}

TEST(Batches, MayAllBeHeldAndOutliveTheReader) {
  const TempDir dir;
  const ReadOptions options{.files = WriteNumbered(dir, {100}), .batch = 1, .threads = 2};
  auto reader = Must(OpenBatchReader(TestDevice(), NumberedSpec(), options));
  std::vector<std::shared_ptr<const Batch>> held;
  for (int i = 0; i < 60; ++i) held.push_back(Must(reader->Next()));
  reader.reset();
  for (int i = 0; i < 60; ++i) EXPECT_EQ(held[i]->numeric.data()[0], i);
}

TEST(Batches, OnASharedShelfServeTheNextReader) {
  const TempDir dir;
  ReadOptions options{
      .files = WriteNumbered(dir, {3}), .batch = 2, .shelf = std::make_shared<BatchShelf>()};
  for (const int first : {0, 2}) {
    options.first_record = first;
    const auto reader = Must(OpenBatchReader(TestDevice(), NumberedSpec(), options));
    std::vector<std::shared_ptr<Batch>> held;
    while (auto batch = Must(reader->Next())) held.push_back(std::move(batch));
    EXPECT_EQ(held.front()->numeric.data()[0], first);
    EXPECT_EQ(held.back()->sample_weights.data()[1], 0);
    // The first reader leaves this mark on its batches.
    EXPECT_EQ(held.front()->ids_per_feature.capacity() >= 1000, first == 2);
    for (const auto& batch : held) batch->ids_per_feature.reserve(1000);
  }
}

TEST(Batches, ReportProgress) {
  const TempDir dir;
  const ReadOptions options{
      .files = WriteNumbered(dir, {60'000, 20'000}), .batch = 1000, .shuffle = 25'000};
  const auto reader = Must(OpenBatchReader(TestDevice(), NumberedSpec(), options));
  double previous = 0;
  for (int batches = 1; Must(reader->Next()) != nullptr; ++batches) {
    EXPECT_GT(reader->progress(), previous);
    previous = reader->progress();
    EXPECT_NEAR(previous, batches / 80.0, 0.1);
  }
  EXPECT_EQ(previous, 1);
  EXPECT_EQ(Must(reader->Next()), nullptr);
}

DataSpec Synthetic(int64_t records, int64_t rows, IdDistribution ids = IdDistribution::kZipf) {
  return {.format = DataFormat::kSynthetic,
          .labels = {{"label"}},
          .numeric = {{"I1"}, {"I2"}},
          .features = {{"a", "", "a", rows}, {"b", "", "b", rows}},
          .synthetic = {records, ids, {{"a", 3}}}};
}

TEST(Synthetic, DependsOnTheSeedAlone) {
  const DataSpec spec = Synthetic(100, 1000);
  const std::vector<Sample> samples = Must(ReadAll(spec, {.batch = 100}));
  ASSERT_EQ(samples.size(), 100U);
  EXPECT_THAT(samples[0].bags, ElementsAre(testing::SizeIs(3), testing::SizeIs(1)));
  EXPECT_NE(samples[0].numeric[0], samples[0].numeric[1]);
  EXPECT_EQ(Must(ReadAll(spec, {.batch = 7, .ranks = 3, .epoch = 5, .threads = 2})), samples);
  EXPECT_NE(Must(ReadAll(spec, {.batch = 100, .seed = 1})), samples);
}

TEST(Synthetic, FollowsItsDistributions) {
  constexpr int kRecords = 20'000;
  constexpr int64_t kRows = 11;
  for (const IdDistribution ids : {IdDistribution::kZipf, IdDistribution::kUniform}) {
    std::map<int64_t, double> shares;
    double positives = 0;
    double mean = 0;
    for (const Sample& sample : Must(ReadAll(Synthetic(kRecords, kRows, ids), {.batch = 512}))) {
      for (const int64_t id : sample.bags[0]) shares[id] += 1.0 / (3 * kRecords);
      positives += sample.label / kRecords;
      mean += sample.numeric[0] / kRecords;
    }
    EXPECT_NEAR(positives, 0.25, 0.015);
    EXPECT_NEAR(mean, 0.5, 0.01);
    for (int64_t rank = 0; rank < kRows; ++rank) {
      const double zipf = std::log((rank + 2.0) / (rank + 1)) / std::log(kRows + 1);
      EXPECT_NEAR(shares[rank * 2654435761 % kRows],
                  ids == IdDistribution::kZipf ? zipf : 1.0 / kRows, 0.01);
    }
  }
}

TEST(Synthetic, ScattersHugeTablesWithoutOverflow) {
  // Every multiple of the multiplier stays one modulo these rows, unless the product wrapped.
  constexpr int64_t kRows = 2654435761 * int64_t{1000};
  const DataSpec spec = Synthetic(100, kRows, IdDistribution::kUniform);
  for (const Sample& sample : Must(ReadAll(spec, {.batch = 100}))) {
    EXPECT_EQ(sample.bags[1][0] % 2654435761, 0);
    EXPECT_LT(sample.bags[1][0], kRows);
  }
}

TEST(Synthetic, RefusesTooManyIds) {
  EXPECT_THAT(ReadAll(Synthetic(1, 10), {.batch = kMaxIdsPerBatch / 4 + 1}).status(),
              IsBadInput("lower train.batch"));
}

TEST(Batches, AreRecycledAndReadOnlyALittleAhead) {
  const auto reader =
      Must(OpenBatchReader(TestDevice(), Synthetic(INT64_MAX, 10), {.batch = 4, .threads = 2}));
  std::set<const float*> buffers;
  for (int i = 0; i < 500; ++i) buffers.insert(Must(reader->Next())->labels.data());
  EXPECT_LE(buffers.size(), 5U);
}

}  // namespace
}  // namespace shoal
