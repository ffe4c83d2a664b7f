// Splits, lanes, and going on from their positions.
#include <zlib.h>

#include <map>
#include <numeric>
#include <random>
#include <set>

#include "io/batches/lanes/lane_plan.h"
#include "io/batches/lanes/lane_slots.h"
#include "io/batches/lanes/lane_sorter.h"
#include "io/dataset/read_ranges.h"
#include "tests/io/data/read_helpers.h"

namespace shoal {
namespace {

using testing::ElementsAre;
using GlobalBatch = std::vector<int>;

DataSpec LaneSpec() {
  return {.labels = {{"y"}},
          .numeric = {{"n", NumericTransform::kNone}},
          .features = {{"bag", "", "bag", 1 << 20, IdMapping::kIndex},
                       {"bag", "weights", "wide", int64_t{1} << 40, IdMapping::kIndex}}};
}

// Row n holds n, and a bag of n % 3 copies of it. Some notes span lines.
std::string NumberedRows(int first, int count, const char* line_end) {
  std::string text = Cat("y,n,bag,weights,note", line_end);
  for (int n = first; n < first + count; ++n) {
    text += Cat(n % 2, ",", n, ",", Repeat(Cat(n, "|"), n % 3), ",", Repeat("0.5|", n % 3), ",",
                n % 7 == 0 ? Cat("\"a, \"\"b\"\"", line_end, line_end, "c\"") : "", line_end);
  }
  return text;
}

struct LanePass {
  std::vector<GlobalBatch> batches;
  std::vector<PassPosition> after;  // By batch.
};

// Plays the part of all ranks.
absl::StatusOr<LanePass> ReadLanes(const DataSpec& spec, ReadOptions options) {
  std::vector<std::unique_ptr<BatchReader>> readers(options.ranks);
  for (options.rank = 0; options.rank < options.ranks; ++options.rank) {
    SHOAL_ASSIGN_OR_RETURN(readers[options.rank], OpenBatchReader(TestDevice(), spec, options));
  }
  LanePass pass;
  for (int64_t number = options.start.batch + 1;; ++number) {
    GlobalBatch rows;
    PassPosition position = {number, std::vector<LanePosition>(options.plan->lanes)};
    bool ended = true;
    for (const auto& reader : readers) {
      SHOAL_ASSIGN_OR_RETURN(const std::shared_ptr<const Batch> slice, reader->Next());
      const auto own = reader->positions();
      for (size_t lane = 0; lane < own.size(); ++lane) {
        position.lanes[lane] = own[lane].value_or(position.lanes[lane]);
      }
      if (slice == nullptr) continue;
      ended = false;
      const std::vector<Sample> samples = Unpack(*slice, spec);
      for (const Sample& sample : std::span(samples).first(slice->real_samples)) {
        const int n = rows.emplace_back(static_cast<int>(sample.numeric[0]));
        const std::vector<int64_t> bag(n % 3, n);
        std::vector<float> weights(n % 3, 1);
        weights.resize(2 * weights.size(), 0.5);
        EXPECT_EQ(sample, (Sample{float(n % 2), {float(n)}, {bag, bag}, 1, weights}));
      }
    }
    if (ended) return pass;
    pass.batches.push_back(std::move(rows));
    pass.after.push_back(std::move(position));
  }
}

std::vector<int> AllRows(const LanePass& pass) {
  std::vector<int> rows;
  for (const GlobalBatch& batch : pass.batches) rows.insert(rows.end(), batch.begin(), batch.end());
  return rows;
}

ReadOptions InLanes(std::vector<std::string> files, const LaneRequest& request, int64_t batch) {
  auto plan = std::make_shared<LanePlan>(Must(PlanLanes(LaneSpec(), files, request)));
  return {.files = std::move(files), .batch = batch, .plan = std::move(plan)};
}

TEST(Lanes, UseEachRowOnceWhateverTheRanksAndThreadsAndGoOnFromAnyBatch) {
  std::mt19937 random(1);
  const auto draw = [&](int past) { return static_cast<int>(random() % past); };
  int late_starts = 0;
  for (int trial = 0; trial < 40; ++trial) {
    SCOPED_TRACE(trial);
    const TempDir dir;
    std::vector<std::string> files;
    int total = 0;
    for (int left = 1 + draw(5); left > 0; --left) {
      const int count = files.empty() ? 100 + draw(1200) : draw(3) * draw(200);
      const std::string text = Cat(draw(4) == 0 ? "\xef\xbb\xbf" : "",
                                   NumberedRows(total, count, draw(3) == 0 ? "\r\n" : "\n"));
      files.push_back(dir.Write(Cat("part", files.size()), draw(3) == 0 ? Gzip(text) : text));
      total += count;
    }
    ReadOptions options = InLanes(files, {.lanes = 1 + draw(7)}, 1 + draw(trial % 4 ? 90 : 6));
    options.shuffle = std::array<int64_t, 3>{0, draw(300), INT64_MAX}[draw(3)];
    options.window_bytes = draw(2) == 0 ? INT64_MAX : 1 + draw(20'000);
    options.holdout.rule.share = draw(3) * 0.3;
    const LanePass pass = Must(ReadLanes(LaneSpec(), options));

    std::vector<int> rows = AllRows(pass);
    if (options.holdout.rule.share > 0) {
      ReadOptions held_out = options;
      held_out.holdout.reads_held_out = true;
      held_out.shuffle = 0;
      const std::vector<int> others = AllRows(Must(ReadLanes(LaneSpec(), held_out)));
      EXPECT_NEAR(others.size(), total * options.holdout.rule.share, 2 * std::sqrt(total));
      rows.insert(rows.end(), others.begin(), others.end());
    }
    std::vector<int> expected(total);
    std::iota(expected.begin(), expected.end(), 0);
    std::ranges::sort(rows);
    ASSERT_EQ(rows, expected);

    options.ranks = 2 + draw(3);
    options.threads = 1 + draw(4);
    ASSERT_EQ(Must(ReadLanes(LaneSpec(), options)).batches, pass.batches);

    const int stop = draw(pass.batches.size());
    options.start = pass.after[stop];
    options.ranks = 1 + draw(4);
    for (LanePosition& lane : options.start.lanes) {
      late_starts += lane.place.split > 0 || lane.place.byte > 100 ? 1 : 0;
      if (trial % 2 == 0) lane.place.byte = 0;
    }
    ASSERT_EQ(Must(ReadLanes(LaneSpec(), options)).batches,
              std::vector(pass.batches.begin() + stop + 1, pass.batches.end()));
  }
  EXPECT_GT(late_starts, 10);
}

// A run that resumes on another build must meet its rows in the same order.
TEST(Lanes, HaveTheSameOrderOnEveryBuild) {
  const TempDir dir;
  ReadOptions options = InLanes({dir.Write("a", NumberedRows(0, 300, "\n"))}, {.lanes = 3}, 8);
  options.shuffle = INT64_MAX;
  options.window_bytes = 2000;
  options.holdout.rule.share = 0.25;
  const LanePass pass = Must(ReadLanes(LaneSpec(), options));
  EXPECT_THAT(pass.batches.at(9), ElementsAre(30, 29, 27, 176, 173, 279, 275, 274));
}

TEST(Lanes, NameTheLineOfABadRowInTheWholeFile) {
  const TempDir dir;
  for (const char* line_end : {"\n", "\r\n"}) {
    const std::string before = NumberedRows(0, 900, line_end);
    const int64_t line = std::ranges::count(before, '\n') + 1;
    const std::string after = NumberedRows(900, 100, line_end).substr(20);
    for (const auto& [row, cause] :
         {std::pair("2,1,,,", ", column 'y'"), std::pair("1,1,,,\xff", ": byte 0xff")}) {
      const std::string path = dir.Write("a.csv", Cat(before, row, after));
      ReadOptions options = {.files = {path}, .batch = 40, .shuffle = 100};
      options.plan = std::make_shared<LanePlan>(
          LanePlan{.lanes = 2,
                   .splits = {{0, 0, 0, 1}, {0, 1, std::ssize(before) / 2, 1}},
                   .file_bytes = {Must(StatInputFile(path)).bytes}});
      EXPECT_THAT(ReadLanes(LaneSpec(), options).status(),
                  IsBadInput(Cat("a.csv, line ", line, cause)));
    }
  }
}

TEST(Lanes, RefuseACutInsideACellThatLooksLikeRows) {
  const TempDir dir;
  const std::string rows = Repeat("0,0,,,\n", 100);
  const std::string path = dir.Write(
      "a.csv", Cat("y,n,bag,weights,note\n", rows, "0,0,,,\"\n", rows, rows, "\"\n", rows));
  EXPECT_THAT(ReadLanes(LaneSpec(), {.files = {path},
                                     .batch = 8,
                                     .plan = std::make_shared<LanePlan>(LanePlan{
                                         .lanes = 2,
                                         .splits = {{0, 0, 0, 1}, {0, 1, 1000, 1}},
                                         .file_bytes = {Must(StatInputFile(path)).bytes}})})
                  .status(),
              IsBadInput("a.csv, line 102", "closing quote is missing", "data.lanes"));
}

TEST(Lanes, ThatAreContiguousCanBeSortedBackIntoTheOrderOfTheData) {
  const TempDir dir;
  const ReadOptions options = InLanes({dir.Write("a", NumberedRows(0, 900, "\n")),
                                       dir.Write("b", Gzip(NumberedRows(900, 300, "\n"))),
                                       dir.Write("c", NumberedRows(1200, 300, "\n"))},
                                      {.lanes = 5, .contiguous = true}, 64);
  ASSERT_EQ(options.plan->lanes, 5);
  const auto result_of = [](int n) { return Cat(n, std::string(5000, ' ')); };  // They spill.
  std::string sorted;
  LaneSorter sorter([&](std::string_view results) {
    sorted += results;
    return absl::OkStatus();
  });
  const auto reader = Must(OpenBatchReader(TestDevice(), LaneSpec(), options));
  while (const auto batch = Must(reader->Next())) {
    const float* n = batch->numeric.data();
    for (const auto [lane, samples] : reader->notes().lanes) {
      for (int64_t i = 0; i < samples; ++i) Must(sorter.Add(lane, result_of(*n++)));
    }
  }
  Must(sorter.Finish([] {}));
  std::string expected;
  for (int n = 0; n < 1500; ++n) expected += result_of(n);
  EXPECT_TRUE(sorted == expected);
}

FileSurvey TextOf(int64_t bytes, bool can_cut) {
  FileSurvey file = {.bytes = bytes, .records = bytes / 250, .extent = bytes};
  if (!can_cut) file.cuts.emplace();
  return file;
}

TEST(Dealing, GivesSmallDataOneLaneAndLargeDataMore) {
  const auto lanes = [](int64_t bytes, int files, bool can_cut) {
    return DealSplits(std::vector(files, TextOf(bytes, can_cut)), {}).lanes;
  };
  EXPECT_EQ(lanes(6'000'000, 10, true), 1);
  EXPECT_EQ(lanes(100'000'000, 1, true), 16);
  EXPECT_EQ(lanes(100'000'000, 3, false), 3);
  EXPECT_EQ(lanes(50'000'000'000, 24, true), 128);
}

TEST(Dealing, MovesAllLanesThroughTheDataTogether) {
  std::mt19937 random(1);
  std::vector<FileSurvey> files(30);
  for (FileSurvey& file : files) file = TextOf(random() % 400'000'000, /*can_cut=*/true);
  const LanePlan plan = DealSplits(files, {});
  std::vector<int64_t> loads(plan.lanes);
  for (const Split& split : plan.splits) {
    loads[split.lane] += split.records;
    ASSERT_LE(std::ranges::max(loads) - std::ranges::min(loads), 33'000'000 / 250);
  }
  // The shares are then equal, and no rank of four needs a lane of another.
  const LaneSlots slots(plan, 8192);
  for (int rank = 0; rank < 4; ++rank) {
    EXPECT_EQ(slots.LanesOf(rank, 4), std::pair(int64_t{4} * rank, int64_t{4} * rank + 4));
  }
}

TEST(ReadRanges, JoinIntoTheChecksumOfTheWholeInAnyOrder) {
  std::mt19937 random(1);
  std::string bytes(100'000, '\0');
  for (char& byte : bytes) byte = static_cast<char>(random());
  std::vector<std::pair<size_t, size_t>> reads = {{0, 70}, {5000, 333}};  // Read twice.
  for (size_t at = 0; at < bytes.size(); at += reads.back().second) {
    reads.emplace_back(at, 1 + random() % 60);
  }
  std::ranges::shuffle(reads, random);
  RangeLog log;
  for (const auto& [at, size] : reads) log.Note("a", at, std::string_view(bytes).substr(at, size));
  std::map<std::string, DataFile> news;
  log.TakeNews(news);
  int64_t covered = 0;
  for (const SummedRange& range : news["a"].ranges) {
    ASSERT_LE(range.begin, covered);
    covered = range.end;
    EXPECT_EQ(range.crc, crc32(0, reinterpret_cast<const Bytef*>(&bytes[range.begin]),
                               range.end - range.begin));
  }
  EXPECT_EQ(covered, std::ssize(bytes));
  EXPECT_LE(news["a"].ranges.size(), 3U);
}

}  // namespace
}  // namespace shoal
