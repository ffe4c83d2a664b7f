// Text in which rows could get lost without a word: joined files, stray quotes and damage.
#include <random>

#include "absl/strings/str_replace.h"
#include "io/formats/id_hash.h"
#include "tests/io/data/read_helpers.h"

namespace shoal {
namespace {

constexpr char kLogHeader[] = "user,title,price,clicked\n";

DataSpec LogSpec(bool skips = false) {
  return {.labels = {{"clicked"}},
          .numeric = {{"price", NumericTransform::kNone}},
          .features = {{"user", "", "user", 1009}},
          .skip_bad_rows = skips};
}

std::string LogRows(int count) {
  std::string text;
  for (int i = 0; i < count; ++i) {
    text += Cat("u", i % 17, ",Film ", i % 29, ",", i, ".5,", i % 2, "\n");
  }
  return text;
}

std::string WithTabs(const std::string& text) { return absl::StrReplaceAll(text, {{",", "\t"}}); }

TEST(GzipMembers, OnlyZerosMayFollowTheLast) {
  const std::string first = Gzip(kLogHeader + LogRows(100));
  const std::string second = Gzip(LogRows(50));
  for (const size_t zeros : {1, 512, 300'000}) {
    const std::string padding(zeros, '\0');
    EXPECT_EQ(Must(ReadText(LogSpec(), first + second + padding)).size(), 150U);
    EXPECT_THAT(
        ReadText(LogSpec(true), first + padding + second).status(),
        IsBadInput("data.csv, line 102", Cat("first ", first.size(), " bytes is not gzip")));
  }
  for (const std::string& rest :
       {'\0' + second.substr(1), LogRows(50), std::string("\n"), second.substr(0, 1)}) {
    EXPECT_THAT(ReadText(LogSpec(true), first + rest).status(), IsBadInput("line 102", "gzip"));
  }
}

TEST(PlainText, DamageThatHidesRowsIsNeverSkipped) {
  std::string text = kLogHeader + LogRows(2000);
  EXPECT_THAT(ReadText(LogSpec(true), text + Gzip(LogRows(50))).status(),
              IsBadInput("line 2002", "compressed data"));
  text[5000] = '\0';
  EXPECT_EQ(Must(ReadText(LogSpec(true), text)).size(), 2000U);
  text.replace(8192, 512, 512, '\0');
  EXPECT_THAT(ReadText(LogSpec(true), text).status(), IsBadInput("zero bytes stand where rows"));
}

TEST(StrayQuotes, ThatSwallowRowsAreRefusedAndReadWithoutQuotes) {
  const char* const closers[] = {
      "u2,Monitor 24\",2,0\n",  // In the same column, so that the row is as wide as any.
      "u2\",Monitor,2,0\n", "u2,The \"Big\" One,2,0\n"};
  for (const char* closer : closers) {
    for (const int between : {0, 1, 150, 20'000}) {
      for (const char* line_end : {"\n", "\r\n", "\r"}) {
        if (between > 150 && line_end[0] != '\n') continue;
        const std::string commas =
            absl::StrReplaceAll(Cat(kLogHeader, LogRows(3), "u1,\"Night of the,1,1\n",
                                    LogRows(between), closer, LogRows(3)),
                                {{"\n", line_end}});
        for (const std::string& text : {commas, WithTabs(commas)}) {
          SCOPED_TRACE(Cat(between, " rows before ", closer));
          DataSpec spec = LogSpec(/*skips=*/true);
          EXPECT_THAT(ReadText(spec, text).status(),
                      IsBadInput("line 5:", Cat("line ", 6 + between), "data.quote"));
          spec = LogSpec();
          spec.quoted = false;
          EXPECT_EQ(std::ssize(Must(ReadText(spec, text))), 8 + between);
        }
      }
    }
  }
}

TEST(StrayQuotes, AreFoundInTheFirstAndLastColumnAndInTheHeader) {
  const DataSpec spec = {.labels = {{"y", {.positive = {"yes"}}}}};
  for (const char* text :
       {"y\ttext\nyes\t\"so good\nno\tsaid he\"\n", "text\ty\n\"so good\tyes\nsaid he\"\tno\n",
        "y,text\nyes,\"so good\nno,bad\nno,said he\"\n",
        "y\t\"text\nyes\tgood\nno\t5\"\nno\tbad\n"}) {
    EXPECT_THAT(ReadText(spec, text).status(), IsBadInput("look like rows", "data.quote")) << text;
  }
}

TEST(StrayQuotes, AreFoundAmongCellsThatStartWithASpace) {
  for (const int between : {1, 150}) {
    const std::string rows = absl::StrReplaceAll(LogRows(between), {{",Film", ", Film"}});
    const std::string text = Cat(kLogHeader, "u1,\"Night of,1.5,1\n", rows, "u2, Size 24\",2,0\n");
    EXPECT_THAT(ReadText(LogSpec(), text).status(), IsBadInput("line 2:", "look like rows"));
  }
  const std::string first = "title,clicked\n\"Night,1\n" + Repeat(" Film,0\n", 20) + " 24\",1\n";
  EXPECT_THAT(ReadText({.labels = {{"clicked"}}}, first).status(), IsBadInput("look like rows"));
}

TEST(StrayQuotes, AreTextWithoutQuotes) {
  DataSpec spec = LogSpec();
  spec.quoted = false;
  EXPECT_EQ(Must(ReadText(spec, Cat(kLogHeader, "\"a\"\"b\",\",1,1\n"))),
            (std::vector<Sample>{{1, {1}, {{HashedRow("\"a\"\"b\"", 1009)}}}}));
}

// Narrow files, where a line of prose is often as wide as a row.
TEST(CellsOfSeveralLines, AreNotTakenForRows) {
  const char* const words[] = {"good", "film", "I", "saw", "it", "in", "2019", "5", "twice"};
  const char* const gaps[] = {" ", " ", " ", ", ", ", ", ",\n", ".\n", "\n\n"};
  std::mt19937 random(1);
  for (const char* shape : {"$c,$t", "$t,$c", "$u,$t,$c", "$c,$u,$t"}) {
    const auto row = [&](const std::string& user, const std::string& text, const char* label) {
      return absl::StrReplaceAll(shape, {{"$u", user}, {"$t", text}, {"$c", label}}) + "\n";
    };
    std::string file = row("user", "text", "clicked");
    for (int i = 0; i < 10'000; ++i) {
      std::string text = "Well";
      for (int left = random() % 12; left > 0; --left) {
        text += gaps[random() % std::size(gaps)];
        text += words[random() % std::size(words)];
      }
      file += row(Cat("u", i), Cat("\"", text, "\""), "1");
    }
    file += row("u", Cat("\"", Repeat("Row your boat,\n", 30), "\""), "0");
    file += row("u", Cat("\"[\n", Repeat("  17,\n", 30), "]\""), "0");
    EXPECT_EQ(Must(ReadText({.labels = {{"clicked"}}}, file)).size(), 10'002U) << shape;
  }
  const std::string bad_label = Cat(kLogHeader, "u1,\"two\nlines\",1,7\nu1,\"too\nshort\"\n");
  EXPECT_EQ(Must(ReadText(LogSpec(true), bad_label + LogRows(3))).size(), 5U);
}

TEST(JoinedFiles, ReadAsOne) {
  const std::string rows = LogRows(40);
  const std::vector<Sample> clean = Must(ReadText(LogSpec(), kLogHeader + rows + rows));
  const std::string mark = "\xef\xbb\xbf";
  const std::string part = kLogHeader + rows;
  const std::string crlf = absl::StrReplaceAll(part, {{"\n", "\r\n"}});
  const std::string titled = "sep=,\nClicks by film\n" + part;
  for (const std::string& joined :
       {part + part, part + kLogHeader + part, kLogHeader + part + part + kLogHeader,
        mark + part + mark + mark + part + mark, part + crlf, Gzip(mark + crlf) + Gzip(mark + crlf),
        part + mark + rows, titled + titled, WithTabs(part + part),
        part + mark + "\"user\",\"title\",\"price\",\"clicked\"\n" + rows,
        part + " User , TITLE,Price,clicked,\n" + rows}) {
    EXPECT_EQ(Must(ReadText(LogSpec(), joined)), clean) << joined;
  }
  EXPECT_THAT(ReadText(LogSpec(), part + part + "u1\n").status(), IsBadInput("line 83:"));
}

TEST(JoinedFiles, WithOtherColumnsAreRefused) {
  for (const char* header :
       {"title,user,price,clicked", "Clicked,Price,Title,User", "user,price,clicked",
        ",user,title,price,clicked", "user,price,name,clicked"}) {
    EXPECT_THAT(ReadText(LogSpec(true), Cat(kLogHeader, LogRows(40), header, "\n")).status(),
                IsBadInput("line 42:", "another header", header));
  }
}

TEST(JoinedFiles, AreNotSeenInRowsThatHoldNames) {
  EXPECT_EQ(Must(ReadText(LogSpec(), Cat(kLogHeader, "user,title,1,1\ntitle,user,1,0\n"))).size(),
            2U);
  const DataSpec numbered = {.labels = {{"1"}}, .numeric = {{"0"}}};
  EXPECT_EQ(Must(ReadText(numbered, "0,1\n0,1\n1,0\n")).size(), 2U);
}

}  // namespace
}  // namespace shoal
