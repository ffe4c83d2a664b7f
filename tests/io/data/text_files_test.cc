// Files as different programs save them, and files that are damaged.
#include <random>

#include "io/batches/lanes/lane_plan.h"
#include "io/formats/id_hash.h"
#include "io/formats/limits.h"
#include "tests/io/data/read_helpers.h"
#include "tests/support/utf16.h"

namespace shoal {
namespace {

using namespace std::string_literals;
using testing::ElementsAre;

constexpr int64_t kRows = 1'000'003;
constexpr char kClean[] = "label,unit_price,city\n1,1.5,Zürich\n0,-2,42\n";

DataSpec Spec() {
  return {.labels = {{"label"}},
          .numeric = {{"unit_price", NumericTransform::kNone}},
          .features = {{"city", "", "cities", kRows}}};
}

std::vector<Sample> CleanSamples() { return {{1, {1.5}, {{124041}}}, {0, {-2}, {{829917}}}}; }

absl::Status CheckFiles(const std::vector<std::string>& files) {
  return PlanLanes(Spec(), files, {}).status();
}

TEST(TextFiles, ReadTheSameHoweverTheyWereSaved) {
  const std::u16string wide = u"label\tunit_price\tcity\r\n1\t1.5\tZürich\r\n0\t-2\t42\r\n";
  const std::string variants[] = {
      kClean,
      "\xef\xbb\xbf"s + kClean,
      Gzip(kClean),
      Gzip("label,unit_price,city\n1,1.") + Gzip("") + Gzip("5,Zürich\n0,-2,42\n"),
      Utf16(u"\ufeff" + wide, false),
      Utf16(u"\ufeff" + wide, true),
      Gzip(Utf16(u"\ufeff" + wide, false)),
      "label,unit_price,city\r1,1.5,Zürich\r0,-2,42",
      "\n\nlabel,unit_price,city\r\n\r\n1,1.5,Zürich\n , ,\n\"\",\"\",\"\"\n0,-2,42\n,,\n\x1a",
      " Label , \"Unit Price\" ,CITY\n1, 1.5, Zürich\n0, -2, 42\n",
      "city|note|unit_price|label\nZürich|a,b;c|1.5|1\n42|\"x|\ny\"|-2|0\n",
      "sep=;\r\nlabel;unit_price;city\r\n1;1,5;Zürich\r\n0;-2,0;42,0\r\n",
      "Clicks; by city,,\n# label: 0 or 1\n\n"s + kClean,
      ",label,unit_price,city\n0,True,1.5,Zürich\n1,False,-2.0,42.0\n",
      "label,unit_price,city,\n1,1.5,Zürich\n0,-2,42,\n",
      "label,unit_price,city\n1,1.5,Zürich,\n0,-2,42,\n",
  };
  for (const std::string& bytes : variants) {
    SCOPED_TRACE(testing::PrintToString(bytes));
    EXPECT_EQ(Must(ReadText(Spec(), bytes)), CleanSamples());
  }
}

TEST(TextFiles, TakeGivenNamesAndDelimiter) {
  DataSpec spec = Spec();
  spec.columns = {"city", "label", "unit_price"};
  EXPECT_EQ(Must(ReadText(spec, "Zürich;1;1,5\n42;0;-2\n")), CleanSamples());
  EXPECT_EQ(Must(ReadText(spec, kClean)), CleanSamples());
  EXPECT_THAT(ReadText(spec, "a|b|c,1,2\n").status(), IsBadInput("set data.delimiter"));
  spec.delimiter = ":";
  EXPECT_EQ(Must(ReadText(spec, "Zürich:1:1.5\n42:0:-2\n")), CleanSamples());
}

TEST(TextFiles, TakeTheGivenEncodingUnlessTheyHaveAMark) {
  DataSpec spec = Spec();
  spec.encoding = "windows-1252";
  const std::string start = "label,unit_price,city\n1,1.5,";
  EXPECT_EQ(Must(ReadText(spec, start + "Z\xfcrich\n0,-2,42\n")), CleanSamples());
  EXPECT_EQ(Must(ReadText(spec, "\xef\xbb\xbf"s + kClean)), CleanSamples());
  EXPECT_THAT(ReadText(spec, start + "\x81\n").status(), IsBadInput("line 2", "windows-1252"));
  // The text is three times as long as its bytes.
  EXPECT_THAT(Must(ReadText(spec, start + Repeat("\x80", 100'000))),
              ElementsAre(Sample{1, {1.5}, {{HashedRow(Repeat("€", 100'000), kRows)}}}));
  // This converter holds each letter back, in case an accent follows.
  spec.encoding = "windows-1258";
  EXPECT_THAT(Must(ReadText(spec, start + "Z\xfcrich")), ElementsAre(CleanSamples().front()));
}

TEST(TextFiles, KeepCharactersThatFallAcrossBlocks) {
  for (const char* shift : {"", "a", "aa", "aaa"}) {
    const std::string id = shift + Repeat("😀", 150'000);
    EXPECT_THAT(Must(ReadText(Spec(), "label,unit_price,city\n1,2," + id)),
                ElementsAre(Sample{1, {2}, {{HashedRow(id, kRows)}}}));
  }
}

TEST(TextFiles, EachHaveTheirOwnLayout) {
  const TempDir dir;
  const std::vector<std::string> files = {
      dir.Write("a", "label,unit_price,city\n1,1.5,Zürich"), dir.Write("empty", ""),
      dir.Write("header", "label,unit_price,city\n"),
      dir.Write("b", Gzip("city\tlabel\tunit_price\n42\t0\t-2\n"))};
  Must(CheckFiles(files));
  EXPECT_EQ(Must(ReadAll(Spec(), {.files = files, .batch = 2})), CleanSamples());
}

TEST(TextFiles, CriteoIsRecognised) {
  const std::string features = "\t5" + Repeat("\t", 12) + "-1\t623049e6" + Repeat("\t", 25);
  DataSpec spec{.labels = {{"label"}},
                .numeric = {{"I13", NumericTransform::kNone}, {"I1", NumericTransform::kNone}},
                .features = {{"C26", "", "C26", kRows}, {"C1", "", "C1", kRows}}};
  for (const DataFormat format : {DataFormat::kAuto, DataFormat::kCriteo}) {
    spec.format = format;
    EXPECT_THAT(
        Must(ReadText(spec, Gzip("1" + features + "\n0" + features + "42\n"))),
        ElementsAre(Sample{1, {-1, 5}, {{}, {530926}}}, Sample{0, {-1, 5}, {{829917}, {530926}}}));
    EXPECT_THAT(Must(ReadText(spec, "1" + features + "\t\n")),
                ElementsAre(Sample{1, {-1, 5}, {{}, {530926}}}));
    EXPECT_THAT(ReadText(spec, "1" + features + "\n0\t3\n").status(),
                IsBadInput("line 2", "2 cells", "40 columns"));
    EXPECT_THAT(ReadText(spec, features.substr(1)).status(), IsBadInput("no column 'label'"));
  }
  spec.labels[0].column = "";
  EXPECT_THAT(Must(ReadText(spec, features.substr(1))),
              ElementsAre(Sample{0, {-1, 5}, {{}, {530926}}}));
}

// Long enough that quotes, line ends and characters fall across the reader's blocks.
TEST(TextFiles, RandomCellsSurviveQuoting) {
  const std::u16string wide_pieces[] = {u"a", u"7", u",", u";", u"\t", u"\"", u"\n", u" ", u"😀"};
  const std::string pieces[] = {"a", "7", ",", ";", "\t", "\"", "\n", " ", "😀"};
  const DataSpec spec{.labels = {{"y"}}, .features = {{"id", "", "id", kRows}}};
  std::mt19937 random(1);
  for (int round = 0; round < 6; ++round) {
    const char delimiter = ",;\t"[round % 3];
    const std::u16string line_end = round % 2 ? u"\r\n" : round == 0 ? u"\n" : u"\r";
    std::u16string wide = u"\ufeffid"s + char16_t(delimiter) + u"y" + line_end;
    std::vector<Sample> expected;
    int lines = 1;
    for (int row = 0; row < 20'000; ++row, ++lines) {
      std::string id = "<";
      std::u16string cell = u"<";
      for (int left = random() % 20; left > 0; --left) {
        const size_t i = random() % std::size(pieces);
        id += pieces[i];
        cell += pieces[i] == "\"" ? u"\"\"" : pieces[i] == "\n" ? line_end : wide_pieces[i];
        lines += pieces[i] == "\n";
      }
      const bool quoted = id.find_first_of({delimiter, '"', '\n'}) != std::string::npos;
      wide += (quoted ? u'"' + cell + u">\"" : cell + u">") + char16_t(delimiter) + u"1" + line_end;
      expected.push_back({1, {}, {{HashedRow(id + ">", kRows)}}});
    }
    ASSERT_TRUE(Must(ReadText(spec, Utf16(wide, round < 3))) == expected) << round;
    EXPECT_THAT(ReadText(spec, Utf16(wide + u"short", false)).status(),
                IsBadInput(Cat("line ", lines + 1, ":")));
  }
}

TEST(TextFiles, ThatAreBadNameTheCause) {
  const std::string many = kClean + Repeat("1,2,c\n", 100'000);
  const std::string packed = Gzip(many);
  std::string flipped = packed;
  flipped[flipped.size() - 6] ^= 1;
  const struct {
    std::string bytes, place, cause;
  } cases[] = {
      {"", "", "no rows"},
      {"label,unit_price,city\n,,\n", "", "no rows"},
      {"label,unit_prise,city\n1,2,c\n", ", line 1", "did you mean 'unit_prise'"},
      {"1,2,c\n", ", line 1", "data.columns"},
      {"label,city,unit_price,city\n1,a,2,b\n", ", line 1", "columns 2 and 4"},
      {"1,2,c\n"s + kClean, ", line 2", "looks like data"},
      {"\"label,unit_price,city\n", ", line 1", "never closed"},
      {kClean + "1,2\n"s, ", line 4", "2 cells"},
      {kClean + "1,2,Paris, TX\n"s, ", line 4", "needs quotes"},
      {kClean + "1,2,\"a\n1,2,b\n"s, ", line 4", "never closed"},
      {kClean + "1,2,\"a\n1,2,\"b\"\n"s, ", line 4", "closing quote is missing"},
      {kClean + "2,2,c\n1,2,\"a\n"s, ", line 4", "label"},
      {many + "1,2,\0\n"s, ", line 100004", "zero byte"},
      {packed.substr(0, packed.size() / 2), ", line ", "cut off"},
      {packed.substr(0, packed.size() - 1), ", line 100004", "cut off"},
      {packed.substr(0, 5), ", line 1", "cut off"},
      {flipped, ", line ", "damaged"},
      {Utf16(u"\ufefflabel,unit_price,city\n1,2,c\n", false) + "1", ", line 3", "cut off"},
      {many + "1,2,Z\xfcrich\n", ", line 100004: byte 0xfc", "data.encoding"},
      {kClean + "1,2,caf\xe9"s, ", line 4", "data.encoding"},
      {Utf16(u"label,unit_price,city\n1,2,c\n", false), "", "data.encoding"},
      {"PAR1\x15\x04", "", "Parquet"},
      {"\x28\xb5\x2f\xfd....", "", "zstd"},
      {"\x93NUMPY\x01", "", "NumPy"},
      {"\1\0\0\0\7\0\0\0"s, "", "binary"},
  };
  for (const auto& [bytes, place, cause] : cases) {
    EXPECT_THAT(ReadText(Spec(), bytes).status(), IsBadInput("data.csv" + place, cause));
  }
}

TEST(TextFiles, PastTheLimitsAreRefused) {
  const std::string filler(kMaxLineBytes - 4, 'x');
  const std::string start = kClean + Repeat("1,2,c\n", 96);
  EXPECT_EQ(Must(ReadText(Spec(), start + "1,2," + filler + "\r\n1,2,c")).size(), 100U);
  EXPECT_THAT(ReadText(Spec(), start + "1,2,xxx" + filler).status(),
              IsBadInput("line 100:", "longer than"));
  EXPECT_THAT(ReadText(Spec(), start + "1,2,\"\n" + filler + "\n\"\n").status(),
              IsBadInput("line 100:", "not closed within"));
  EXPECT_THAT(ReadText(Spec(), "label,unit_price,city" + Repeat(",c", kMaxColumns)).status(),
              IsBadInput("line 1:", "100000 columns"));
}

TEST(Survey, FindsTheFileAtFault) {
  const TempDir dir;
  const std::string good = dir.Write("good.csv", kClean);
  EXPECT_THAT(CheckFiles({good, dir.Write("b.csv", "label,city\n1,a\n")}),
              IsBadInput("b.csv", "'unit_price'"));
  EXPECT_THAT(CheckFiles({good, dir.Path("gone")}), IsBadInput("gone", "is missing"));
  EXPECT_THAT(CheckFiles({dir.Write("c", ""), dir.Write("d", "\n")}), IsBadInput("no rows"));
}

TEST(ListDataFiles, ExpandsFoldersAndGlobs) {
  const TempDir dir;
  for (const char* name : {"_SUCCESS", ".hidden", "_temporary/day_1"}) {
    dir.Write(Cat("my [data]/", name), "");
  }
  const std::string day10 = dir.Write("my [data]/day_10", "");
  const std::string day2 = dir.Write("my [data]/day_2", "");
  const std::string nested = dir.Write("my [data]/more/part*", "");
  const std::string sibling = dir.Write("my [data]/more/part1", "");
  for (const char* pattern : {"my [data]", "my [data]/", "my [data]/*", "my*"}) {
    EXPECT_THAT(Must(ListDataFiles({dir.Path(pattern)})),
                ElementsAre(day2, day10, nested, sibling));
  }
  EXPECT_THAT(Must(ListDataFiles({nested, dir.Path("my [data]/day_?")})),
              ElementsAre(nested, day2));

  dir.Write("side/_SUCCESS", "");
  EXPECT_THAT(ListDataFiles({dir.Path("side")}).status(), IsBadInput("side", "no data files"));
  EXPECT_THAT(ListDataFiles({day2, dir.Path("*.csv")}).status(), IsBadInput("*.csv", "no file"));
  EXPECT_THAT(ListDataFiles({dir.Path("gone")}).status(), IsBadInput("gone", "No such file"));
}

}  // namespace
}  // namespace shoal
