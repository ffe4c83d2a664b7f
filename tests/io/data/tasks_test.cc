// Several labels, the group, and the twins of a wide part.
#include <cmath>
#include <random>

#include "io/batches/lanes/lane_plan.h"
#include "io/batches/training_sample.h"
#include "io/dataset/fingerprints.h"
#include "io/formats/converted/shuffle.h"
#include "tests/io/data/read_helpers.h"

namespace shoal {
namespace {

using testing::ElementsAre;

constexpr uint64_t kGroup42 = 0x1217cb28c0ef2191;  // The hash of 42 in docs/reference/data.md.

LabelColumn BinaryTask(const char* column, LabelRule rule = {}) {
  return {.column = column, .rule = std::move(rule), .may_be_missing = true};
}

LabelColumn NumberTask(const char* column) {
  return {.column = column, .is_number = true, .may_be_missing = true};
}

DataSpec TwoTaskSpec() {
  return {.labels = {BinaryTask("y"), NumberTask("seconds")},
          .group = "user",
          .numeric = {{"n", NumericTransform::kNone}},
          .features = {{"user", "", "user", 7}, {"tags", "scores", "tags", 1000}},
          .skip_bad_rows = true};
}

// Row i has the numeric value i + 1, or is bad. A quarter of each label is missing.
std::string TwoTaskLog(int rows) {
  std::mt19937 random(rows);
  const auto maybe = [&](int64_t value) { return random() % 4 == 0 ? "" : Cat(value); };
  std::string text = "y,seconds,user,n,tags,scores\n";
  for (int row = 0; row < rows; ++row) {
    const std::string tags = Repeat(Cat(random() % 9, "|"), random() % 3);
    const std::string label = maybe(random() % 2);
    const std::string seconds = row % 97 == 5 ? "long" : maybe(row - 50);
    text += Cat(label, ",", seconds, ",", maybe(random() % 30), ",", row + 1, ",", tags, ",", tags,
                "\n");
  }
  return text;
}

DataSpec WithWidePart(DataSpec spec) {
  const std::vector<IdColumn> own = spec.features;
  for (const char* task : {"a", "b"}) {
    for (IdColumn twin : own) {
      twin.table = Cat(task, ".wide.", twin.table);
      spec.features.push_back(twin);
    }
  }
  return spec;
}

std::vector<float> LabelsOfCells(const LabelColumn& label, const std::vector<std::string>& cells) {
  std::string text = "y,other\n";
  for (const std::string& cell : cells) text += Cat(cell, ",x\n");
  std::vector<float> labels;
  for (const Sample& sample : Must(ReadText({.labels = {label}, .missing = {"?", "-1"}}, text))) {
    labels.push_back(sample.label);
  }
  return labels;
}

TEST(TaskLabels, MayBeMissingUnderAnyRule) {
  for (const LabelColumn& label :
       {BinaryTask("y"), NumberTask("y"), BinaryTask("y", {.at_least = 1}),
        BinaryTask("y", {.positive = {"1"}})}) {
    EXPECT_THAT(LabelsOfCells(label, {"1", "", "NA", "nan", "null", "?", "-1.0", "0"}),
                ElementsAre(1, kNoLabel, kNoLabel, kNoLabel, kNoLabel, kNoLabel, kNoLabel, 0));
  }
  EXPECT_THAT(LabelsOfCells(BinaryTask("y", {.positive = {"NA"}}), {"NA", "none", "null"}),
              ElementsAre(1, 0, kNoLabel));
  EXPECT_THAT(LabelsOfCells(NumberTask("y"), {"-2.5", "1e9", "None"}),
              ElementsAre(-2.5, 1e9, kNoLabel));
}

TEST(TaskLabels, OneColumnServesSeveralRules) {
  const DataSpec spec = {.labels = {BinaryTask("stars", {.at_least = 4}), NumberTask("stars"),
                                    BinaryTask("stars", {.positive = {"1", "2"}})}};
  EXPECT_THAT(Must(ReadText(spec, "stars\n5\n2\n")),
              ElementsAre(Sample{.label = 1, .later_labels = {5, 0}},
                          Sample{.label = 0, .later_labels = {2, 1}}));
}

TEST(TaskLabels, ABadValueIsNamedWithItsPlace) {
  const DataSpec spec = {.labels = {BinaryTask("y"), NumberTask("seconds")}};
  for (const char* value : {"long", "inf", "1e39"}) {
    EXPECT_THAT(ReadText(spec, Cat("y,seconds\n1,2\n0,", value, "\n")).status(),
                IsBadInput("data.csv, line 3, column 'seconds'", value));
  }
  EXPECT_THAT(ReadText(spec, "y,seconds\n2,2\n").status(), IsBadInput("column 'y'", "from 0 to 1"));
}

TEST(TaskLabels, TellATitleFromARowAboveTheHeader) {
  const DataSpec spec = {.labels = {BinaryTask("y"), NumberTask("seconds")}};
  EXPECT_EQ(Must(ReadText(spec, "Report,,\nname,y,seconds\na,1,2\n")).size(), 1U);
  EXPECT_THAT(ReadText(spec, "b,,7\nname,y,seconds\na,1,2\n").status(),
              IsBadInput("looks like data"));
}

TEST(TaskLabels, DataToPredictMayLackThemAndTheGroup) {
  DataSpec spec = {.labels = {BinaryTask("y"), NumberTask("seconds")},
                   .group = "user",
                   .numeric = {{"n", NumericTransform::kNone}, {"m", NumericTransform::kNone}},
                   .labelled = false};
  const Sample expected = {.numeric = {3, 4}, .later_labels = {0}};
  EXPECT_THAT(Must(ReadText(spec, "n,m\n3,4\n")), ElementsAre(expected));
  spec.columns = {"y", "n", "seconds", "m"};
  EXPECT_THAT(Must(ReadText(spec, "3,4\n")), ElementsAre(expected));
  EXPECT_THAT(Must(ReadText(spec, "1,3,9,4\n")), ElementsAre(expected));
}

TEST(Groups, AreSpeltAsIdsAre) {
  const DataSpec spec = {.labels = {{"y"}}, .group = "user", .missing = {"?"}};
  std::vector<uint64_t> groups;
  for (const Sample& sample : Must(ReadText(spec, "y,User\n1,42\n1,\" 42\"\n1,42.0\n1,\n1,?\n"))) {
    groups.push_back(sample.group);
  }
  EXPECT_THAT(groups, ElementsAre(kGroup42, kGroup42, kGroup42, kNoGroup, kNoGroup));
}

TEST(Groups, AreNotNeededByAPassThatSkipsThem) {
  const TempDir dir;
  const DataSpec spec = {.labels = {{"y"}}, .group = "user"};
  ReadOptions options = {.files = {dir.Write("a.csv", "y,n\n1,2\n")}, .batch = 4};
  EXPECT_THAT(ReadAll(spec, options).status(), IsBadInput("no column 'user'"));
  options.skips_group = true;
  EXPECT_THAT(Must(ReadAll(spec, options)), ElementsAre(Sample{1}));
}

TEST(TaskLabels, StayWithTheirRowsAndGroupsInWindowsAndConvertedFiles) {
  const DataSpec spec = TwoTaskSpec();
  const TempDir dir;
  const std::string converted = ConvertLog(dir, spec, TwoTaskLog(1000), 300);
  const std::string text = dir.Path("log.csv");
  const auto sorted = [&](const std::string& path, int64_t shuffle) {
    std::vector<Sample> samples = Must(ReadAll(
        spec, {.files = {path}, .batch = 70, .ranks = 3, .shuffle = shuffle, .threads = 2}));
    std::ranges::sort(samples, {}, &Sample::numeric);
    return samples;
  };
  const std::vector<Sample> expected = sorted(text, 0);
  EXPECT_EQ(std::ranges::count(expected, 0.0F, &Sample::weight), 11);
  EXPECT_NEAR(std::ranges::count(expected, kNoLabel, &Sample::label), 250, 50);
  EXPECT_EQ(sorted(text, 400), expected);
  EXPECT_EQ(sorted(converted, 0), expected);
  EXPECT_EQ(sorted(converted, 400), expected);
  Must(ShuffleConvertedFile(spec, converted, {.most_bytes = 10'000}));
  EXPECT_EQ(sorted(converted, 0), expected);
}

TEST(TaskLabels, AConvertedFileServesSomeOfThem) {
  const TempDir dir;
  const std::string converted = ConvertLog(dir, TwoTaskSpec(), TwoTaskLog(5), 4);
  DataSpec spec = TwoTaskSpec();
  const auto read = [&](const std::string& path) {
    return ReadAll(spec, {.files = {path}, .batch = 8});
  };
  spec.group.clear();
  for (const LabelColumn& label : {NumberTask("seconds"), BinaryTask("y"), LabelColumn{"y"}}) {
    spec.labels = {label};
    EXPECT_EQ(Must(read(converted)), Must(read(dir.Path("log.csv"))));
  }
  spec.labels = {NumberTask("y")};
  EXPECT_THAT(read(converted).status(), IsBadInput("{label, may be missing}", "{number, may be"));
}

TEST(TaskLabels, ConvertedUnderOneFormServeTheOtherOnlyIfTheyMeanTheSame) {
  const auto read = [](const LabelColumn& stored, const LabelColumn& wanted) {
    const TempDir dir;
    const DataSpec spec = {.labels = {stored}, .skip_bad_rows = true};
    return ReadAll({.labels = {wanted}},
                   {.files = {ConvertLog(dir, spec, "y,x\n1,a\n,b\n", 4)}, .batch = 4})
        .status();
  };
  const LabelRule positive = {.positive = {"1"}};
  EXPECT_THAT(read(BinaryTask("y"), {"y"}), IsBadInput("row 2, column 'y'", "label is missing"));
  EXPECT_THAT(read({"y"}, BinaryTask("y")), IsBadInput("row 2", "bad when it was converted"));
  EXPECT_THAT(read({"y", positive}, BinaryTask("y", positive)), IsBadInput("was converted with"));
}

TEST(WideTwins, RepeatTheBagsAndChangeNeitherOrderNorFingerprints) {
  const DataSpec own = TwoTaskSpec();
  const DataSpec wide = WithWidePart(own);
  const TempDir dir;
  for (const std::string& path :
       {ConvertLog(dir, own, TwoTaskLog(900), 300), dir.Path("log.csv")}) {
    for (const int64_t shuffle : {0, 1000}) {
      const ReadOptions options = {
          .files = {path}, .batch = 256, .shuffle = shuffle, .window_bytes = 20'000};
      std::vector<Sample> expected = Must(ReadAll(own, options));
      for (Sample& sample : expected) {
        const Sample once = sample;
        for (int twin = 0; twin < 2; ++twin) {
          std::ranges::copy(once.bags, std::back_inserter(sample.bags));
          std::ranges::copy(once.id_weights, std::back_inserter(sample.id_weights));
        }
      }
      EXPECT_EQ(Must(ReadAll(wide, options)), expected);
    }
    EXPECT_EQ(TakeFingerprints(wide, path, 1).all, TakeFingerprints(own, path, 1).all);
  }
}

TEST(TaskLabels, AreDrawnForEachSyntheticTask) {
  DataSpec spec = {
      .format = DataFormat::kSynthetic, .labels = {{"click"}}, .synthetic = {.records = 4000}};
  const std::vector<Sample> alone = Must(ReadAll(spec, {.batch = 512}));
  spec.labels = {BinaryTask("click"), BinaryTask("buy"), NumberTask("watch")};
  const std::vector<Sample> samples = Must(ReadAll(spec, {.batch = 512}));
  ASSERT_EQ(samples.size(), alone.size());
  double both = 0;
  double mean = 0;
  for (size_t i = 0; i < samples.size(); ++i) {
    ASSERT_EQ(samples[i].label, alone[i].label);
    both += samples[i].label * samples[i].later_labels[0] / 4000;
    mean += samples[i].later_labels[1] / 4000;
  }
  EXPECT_NEAR(both, 0.25 * 0.25, 0.015);
  EXPECT_NEAR(mean, 5, 0.2);
}

// The labels rise through the files, so a sample of their starts would be far off.
TEST(TrainingSample, OfLargeDataComesFromAllOverIt) {
  constexpr int kRows = 200'000;
  const TempDir dir;
  std::string texts[2] = {"y,x\n", "y,x\n"};
  for (int row = 0; row < kRows; ++row) texts[row < kRows / 10 ? 0 : 1] += Cat(kRows + row, ",a\n");
  const DataSpec spec = {.labels = {NumberTask("y")}};
  ReadOptions pass = {.files = {dir.Write("a.csv", texts[0]), dir.Write("b.csv", texts[1])}};
  for (const int64_t lanes : {1, 16}) {
    pass.plan = std::make_shared<LanePlan>(Must(PlanLanes(spec, pass.files, {.lanes = lanes})));
    const SampleLimits limits = {.rows = 16'384, .whole_bytes = 0, .least_places = 64};
    const auto quiet = [] {};
    const Moments moments = Must(SampleTrainingRows(spec, pass, quiet, limits)).labels.front();
    EXPECT_NEAR(moments.count, 16'384, 500);
    EXPECT_NEAR(moments.mean, 1.5 * kRows, 0.04 * kRows);
    EXPECT_NEAR(moments.deviation(), kRows / std::sqrt(12), 0.01 * kRows);
  }
}

TEST(TrainingSample, ThinsSmallDataEvenlyAndHoweverItIsCutIntoFiles) {
  constexpr int kRows = 20'000;
  const TempDir dir;
  std::string halves[2];
  for (int row = 0; row < kRows; ++row) {
    halves[row < kRows / 3 ? 0 : 1] += Cat("1,", row % 2 == 0 ? Cat(row) : "", "\n");
  }
  const DataSpec spec = {.labels = {{"y"}}, .numeric = {{"x", NumericTransform::kNone}}};
  const auto sample_of = [&](const std::vector<std::string>& files) {
    const ReadOptions pass = {.files = files,
                              .plan = std::make_shared<LanePlan>(Must(PlanLanes(spec, files, {})))};
    const auto quiet = [] {};
    return Must(SampleTrainingRows(spec, pass, quiet, {.rows = 4000})).numeric.front();
  };
  const std::vector<float> values =
      sample_of({dir.Write("all.csv", Cat("y,x\n", halves[0], halves[1]))});
  EXPECT_EQ(values, sample_of({dir.Write("a.csv", Cat("y,x\n", halves[0])),
                               dir.Write("b.csv", Cat("y,x\n", halves[1]))}));
  ASSERT_NEAR(values.size(), 1250, 150);  // An eighth of the rows, of which half have a value.
  EXPECT_NEAR(values[values.size() / 2], kRows / 2.0, 0.05 * kRows);
}

}  // namespace
}  // namespace shoal
