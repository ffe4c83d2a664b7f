// What the text of a cell means: ids, bags, numbers, labels and weights.
#include <cmath>

#include "io/formats/id_hash.h"
#include "io/formats/limits.h"
#include "tests/io/data/read_helpers.h"

namespace shoal {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;

constexpr int64_t kTableRows = 1'000'003;

int64_t Row(std::string_view id) { return HashedRow(id, kTableRows); }

absl::StatusOr<std::vector<int64_t>> ReadBag(std::string_view cell,
                                             IdMapping mapping = IdMapping::kHash,
                                             int64_t rows = kTableRows,
                                             std::string separator = "|") {
  const DataSpec spec{.labels = {{"y"}},
                      .features = {{"item", "", "items", rows, mapping}},
                      .list_separator = separator};
  SHOAL_ASSIGN_OR_RETURN(const auto samples, ReadText(spec, Cat("y,item\n1,", cell, "\n")));
  return samples.at(0).bags.at(0);
}

absl::StatusOr<float> ReadNumber(std::string_view cell,
                                 NumericTransform transform = NumericTransform::kNone) {
  const DataSpec spec{.labels = {{"y"}}, .numeric = {{"x", transform}}};
  SHOAL_ASSIGN_OR_RETURN(const auto samples, ReadText(spec, Cat("y,x\n1,", cell, "\n")));
  return samples.at(0).numeric.at(0);
}

TEST(Ids, HashAsDocumented) {
  EXPECT_EQ(HashText("42"), 0x1217cb28c0ef2191U);
  EXPECT_EQ(HashText("623049e6"), 0xe9e83963c1f9213cU);
  EXPECT_EQ(HashText("Zürich"), 0x0ba44fcc12cca74eU);
  for (const char* cell : {"42", " 42 ", "42.0", "\"42\"", " \" 42.0 \" "}) {
    EXPECT_THAT(Must(ReadBag(cell)), ElementsAre(829917)) << cell;
  }
  EXPECT_THAT(Must(ReadBag("623049e6")), ElementsAre(530926));
  EXPECT_THAT(Must(ReadBag("Zürich")), ElementsAre(124041));
}

TEST(Ids, AreHashedAsWritten) {
  for (const char* id : {"NA", "null", "042", "42.00", "4.2", "v1.0", "1e3", "ABC", "[deleted]",
                         "[18-25]", "5\" disk", "\"Heroes\" (live)", "9007199254740993"}) {
    EXPECT_THAT(Must(ReadBag(id)), ElementsAre(Row(id))) << id;
  }
  EXPECT_THAT(Must(ReadBag("-7.0")), ElementsAre(Row("-7")));
  EXPECT_THAT(Must(ReadBag("\"a,\"\"b\"\"\r\nc\"")), ElementsAre(Row("a,\"b\"\nc")));
}

TEST(Ids, IndexMustBeInTheTable) {
  EXPECT_THAT(Must(ReadBag("0|9|3.0", IdMapping::kIndex, 10)), ElementsAre(0, 9, 3));
  for (const std::string id : {"10", "-1", "1.5", "abc", "18446744073709551616"}) {
    EXPECT_THAT(ReadBag(id, IdMapping::kIndex, 10).status(),
                IsBadInput("data.csv, line 2, column 'item'", "table 'items'", "'" + id + "'"));
  }
}

TEST(Ids, LargeIntegersAreExact) {
  EXPECT_THAT(Must(ReadBag("9007199254740993", IdMapping::kIndex, int64_t{1} << 60)),
              ElementsAre((int64_t{1} << 53) + 1));
  EXPECT_THAT(Must(ReadBag("9007199254740993|18446744073709551615", IdMapping::kModulo, 1000)),
              ElementsAre(993, 615));
}

TEST(Ids, ModuloWrapsNegatives) {
  EXPECT_THAT(Must(ReadBag("-1|-10|-13|-0|-9223372036854775808", IdMapping::kModulo, 10)),
              ElementsAre(9, 0, 7, 0, 2));
}

TEST(Bags, HaveManySpellings) {
  for (const char* cell :
       {"1|2", " 1 | 2 |", "1.0||2.0", "\"[1, 2]\"", "[1 2]", "\"[1.0,2.0]\"", "\"['1', '2']\"",
        "['1' '2']", "[ 1. nan  2.]", "\"[1, None, 2]\"", R"("[""1"", ""2""]")"}) {
    EXPECT_THAT(Must(ReadBag(cell)), ElementsAre(Row("1"), Row("2"))) << cell;
  }
  EXPECT_THAT(Must(ReadBag(R"("['a, b', 'it\'s', 'Z\u00fcrich']")")),
              ElementsAre(Row("a, b"), Row("it's"), Row("Zürich")));
  for (const char* cell : {"", " ", "\"\"", "[]"}) EXPECT_THAT(Must(ReadBag(cell)), IsEmpty());
  EXPECT_THAT(Must(ReadBag("a|b::c", IdMapping::kHash, kTableRows, "::")),
              ElementsAre(Row("a|b"), Row("c")));
  EXPECT_THAT(Must(ReadBag("a  b", IdMapping::kHash, kTableRows, " ")),
              ElementsAre(Row("a"), Row("b")));
}

TEST(Bags, ThatAreUnclearOrTooLongAreRefused) {
  EXPECT_THAT(ReadBag("\"[a, b]\"").status(), IsBadInput("line 2", "one id or a list"));
  EXPECT_THAT(ReadBag("[1 2 ... 9]").status(), IsBadInput("line 2", "shortened"));
  EXPECT_EQ(std::ssize(Must(ReadBag(Repeat("7|", kMaxBagLength)))), kMaxBagLength);
  EXPECT_THAT(ReadBag(Repeat("7|", kMaxBagLength + 1)).status(), IsBadInput("'item'", "limit"));
}

TEST(Numbers, FollowTheirTransform) {
  using enum NumericTransform;
  for (const double x : {-1e30, -3.0, -2.0, -0.5, 0.0, 1.0, 37.0, 9999.0, 10000.0, 0.125, 1e30}) {
    const std::string cell = Cat(x);
    EXPECT_FLOAT_EQ(Must(ReadNumber(cell, kNone)), x);
    EXPECT_FLOAT_EQ(Must(ReadNumber(cell, kSignedLog1p)), x < 0 ? -log(1 - x) : log(1 + x));
    EXPECT_FLOAT_EQ(Must(ReadNumber(cell, kLogClamped)), x < 0 ? 0 : log(1 + x));
    EXPECT_FLOAT_EQ(Must(ReadNumber(cell, kLogPlus3)), x < -2 ? 0 : log(x + 3));
  }
  for (const char* missing : {"", " ", "NA", "N/A", "NaN", "nan", "null", "None"}) {
    EXPECT_FLOAT_EQ(Must(ReadNumber(missing, kLogPlus3)), log(3)) << missing;
  }
  EXPECT_EQ(Must(ReadNumber("+2.5E1")), 25);
  EXPECT_EQ(Must(ReadNumber("True")), 1);
  EXPECT_FLOAT_EQ(Must(ReadNumber("1e300", kSignedLog1p)), 300 * log(10));
}

TEST(Numbers, ThatAreNotFiniteAreRefused) {
  for (const std::string cell : {"inf", "-Infinity", "1e999", "1e39", "-nan", "12kg", "+-1"}) {
    EXPECT_THAT(ReadNumber(cell).status(), IsBadInput("data.csv, line 2, column 'x'", cell));
  }
}

// Counts are read 8 bytes at a time, in another way near the end of a row.
TEST(Numbers, OfEveryLengthAreReadAnywhereInARow) {
  const DataSpec spec{.labels = {{"y"}}, .numeric = {{"a", NumericTransform::kNone}, {"b"}}};
  for (const std::string digits : {"9876543210", "0010000000", "9999999999"}) {
    for (size_t length = 1; length <= digits.size(); ++length) {
      const std::string cell = digits.substr(0, length);
      const auto value = static_cast<float>(std::stod(cell));
      const auto samples = Must(ReadText(spec, Cat("a,y,z,b\n", cell, ",1,12345678,", cell)));
      EXPECT_THAT(samples.at(0).numeric,
                  ElementsAre(value, static_cast<float>(std::log1p(double{value}))));
      for (const char* no_digit : {"/", ":", "\u00b0"}) {
        EXPECT_THAT(ReadText(spec, Cat("a,y,z,b\n", cell, no_digit, ",1,12345678,1")).status(),
                    IsBadInput("is not a number"));
      }
    }
  }
}

TEST(Numbers, ThatMayHaveThousandsSeparatorsAreRefused) {
  EXPECT_EQ(Must(ReadNumber("\"0,125\"")), 0.125);
  EXPECT_THAT(ReadNumber("\"1,125\"").status(), IsBadInput("line 2", "thousands"));
  EXPECT_THAT(ReadNumber("\"1,125.5\"").status(), IsBadInput("line 2", "thousands"));
  const DataSpec spec{.labels = {{"y"}}, .numeric = {{"x", NumericTransform::kNone}}};
  EXPECT_THAT(Must(ReadText(spec, "y;x\n1;1,125\n")).at(0).numeric, ElementsAre(1.125));
  EXPECT_THAT(Must(ReadText(spec, "y;x\n1;1.125\n")).at(0).numeric, ElementsAre(1.125));
  EXPECT_THAT(ReadText(spec, "y;x\n1;147\n0;1.125\n").status(), IsBadInput("line 3", "thousands"));
  EXPECT_EQ(Must(ReadText(spec, "y;x\n1;147\n0;1.125\n0;0.5\n")).size(), 3);
  EXPECT_THAT(ReadText(spec, "y;x\n1;1.125\n0;2,5\n").status(), IsBadInput("line 2", "thousands"));
}

TEST(Labels, AreFromZeroToOne) {
  const DataSpec spec{.labels = {{"y"}}, .numeric = {{"x"}}};
  std::vector<float> labels;
  for (const Sample& sample : Must(ReadText(spec, "y,x\n0,1\n1.0,1\n.25,1\nTRUE,1\nfalse,1\n"))) {
    labels.push_back(sample.label);
  }
  EXPECT_THAT(labels, ElementsAre(0, 1, 0.25, 1, 0));
  for (const char* label : {"2", "-1", "", "NaN", "click"}) {
    EXPECT_THAT(ReadText(spec, Cat("y,x\n1,1\n", label, ",1\n")).status(),
                IsBadInput("data.csv, line 3, column 'y'", "from 0 to 1"));
  }
}

TEST(Weights, BelongToSamplesAndToIds) {
  const DataSpec spec{
      .labels = {{"y"}},
      .weight = "w",
      .features = {{"a", "", "a", 10, IdMapping::kIndex}, {"b", "bw", "b", 10, IdMapping::kIndex}}};
  EXPECT_THAT(Must(ReadText(spec, "y,w,a,b,bw\n1,2.5,1,2|3,0.5|-2\n0,0,4|5,,\n")),
              ElementsAre(Sample{1, {}, {{1}, {2, 3}}, 2.5, {1, 0.5, -2}},
                          Sample{0, {}, {{4, 5}, {}}, 0, {1, 1}}));
  EXPECT_THAT(ReadText(spec, "y,w,a,b,bw\n1,1,1,2|3,0.5\n").status(),
              IsBadInput("line 2, column 'bw'", "number of weights"));
  EXPECT_THAT(ReadText(spec, "y,w,a,b,bw\n1,1,1,2,nan\n").status(), IsBadInput("'bw'", "finite"));
  EXPECT_THAT(ReadText(spec, "y,w,a,b,bw\n1,-1,1,,\n").status(), IsBadInput("'w'", "negative"));
  EXPECT_THAT(ReadText(spec, "y,w,a,b,bw\n1,,1,,\n").status(), IsBadInput("'w'", "empty"));
}

}  // namespace
}  // namespace shoal
