#include <string>
#include <vector>

#include "io/nearest_name.h"
#include "io/yaml/output.h"
#include "io/yaml/parse.h"
#include "io/yaml/scalar.h"
#include "io/yaml/value.h"
#include "tests/support/status_matchers.h"
#include "tests/support/temp_dir.h"
#include "tests/support/utf16.h"

namespace shoal {
namespace {

using Kind = YamlNode::Kind;

absl::StatusOr<YamlNode> Parse(std::string_view text, const std::vector<std::string>& sets = {}) {
  SHOAL_ASSIGN_OR_RETURN(YamlNode root, ParseYaml(text, {.name = "f.yaml", .is_file = true}));
  for (const std::string& set : sets) SHOAL_RETURN_IF_ERROR(ApplyYamlOverride(set, root));
  return root;
}

std::string Show(const YamlNode& node) {
  if (node.kind == Kind::kNull) return "<null>";
  if (node.kind == Kind::kUnset) return "<unset>";
  if (node.kind == Kind::kScalar) return node.text;
  std::string text;
  for (const YamlNode& child : node.children) {
    text += Cat(text.empty() ? "" : " ", child.key, child.key.empty() ? "" : "=", Show(child));
  }
  return node.kind == Kind::kMap ? Cat("{", text, "}") : Cat("[", text, "]");
}

std::string Tree(std::string_view text, const std::vector<std::string>& sets = {}) {
  return Show(Must(Parse(text, sets)));
}

absl::Status Refusal(std::string_view text, const std::vector<std::string>& sets = {}) {
  return Parse(text, sets).status();
}

TEST(NearestNameTest, FindsLikelyMistakesOnly) {
  const std::vector<std::string> names = {"batch", "epochs", "lr", "beta1", "beta2"};
  EXPECT_EQ(NearestName("bacth", names), "batch");
  EXPECT_EQ(NearestName("EPOCH", names), "epochs");
  EXPECT_EQ(NearestName("batch_size", names), "batch");
  EXPECT_EQ(NearestName("rl", names), "lr");
  EXPECT_EQ(NearestName("beta_2", names), "beta2");
  EXPECT_EQ(NearestName("dropout", names), "");
  EXPECT_EQ(NearestName("", names), "");
}

TEST(YamlParseTest, RefusesDuplicateKeys) {
  EXPECT_THAT(Refusal("a:\n  lr: 1\n  \"lr\": 2\n"),
              IsBadInput("f.yaml:3: a.lr: duplicate", "line 2"));
  EXPECT_THAT(Refusal("a: [x, {b: 1, b: 1}]"), IsBadInput("f.yaml:1: a[1].b: duplicate"));
  EXPECT_THAT(Refusal("<<: {a: 1}\n<<: {b: 1}"), IsBadInput("f.yaml:2", "duplicate"));
}

TEST(YamlParseTest, MergesInPlaceAndOwnKeysWin) {
  EXPECT_EQ(Tree("[&a {x: 1, y: 1}, &b {y: 2, z: 2}, {w: 3, <<: [*a, *b], x: 3}]"),
            "[{x=1 y=1} {y=2 z=2} {w=3 y=1 z=2 x=3}]");
  EXPECT_EQ(Tree("\"<<\": {x: 1}"), "{<<={x=1}}");
  EXPECT_THAT(Refusal("a:\n  <<: 3"), IsBadInput("f.yaml:2", "only maps"));
}

TEST(YamlParseTest, NamesTheLineAndCauseOfBadSyntax) {
  EXPECT_THAT(Refusal("a:\n\tb: 1\n"), IsBadInput("f.yaml:2", "tab"));
  EXPECT_THAT(Refusal("a: 1\nb: &x [*x]\n"), IsBadInput("f.yaml:2: b[0]", "itself"));
  EXPECT_THAT(Refusal("a: &x\n  <<: *x\n"), IsBadInput("f.yaml:2", "itself"));
  EXPECT_THAT(Refusal("a: 1\nb: *x\n"), IsBadInput("f.yaml:2", "anchor"));
  EXPECT_THAT(Refusal("a: 1\n---\nb: 2\n"), IsBadInput("f.yaml:2", "second document"));
  EXPECT_THAT(Refusal("a: 1\nb: \"x\nc: 2\n"), IsBadInput("f.yaml:2", "quote is never closed"));
  EXPECT_THAT(Refusal("a: 1\nb: [x, y\n\n\n"), IsBadInput("f.yaml:2", "not valid YAML"));
  EXPECT_THAT(Refusal("a: !!float 1"), IsBadInput("f.yaml:1: a", "tags"));
  EXPECT_THAT(Refusal("a: 1\nnull: 2"), IsBadInput("f.yaml:2", "key must be text"));
  EXPECT_THAT(Refusal("a: 1\n\x04\nb: 2"), IsBadInput("f.yaml:2", "control character 0x04"));
  EXPECT_THAT(Refusal(","), IsBadInput("f.yaml:1", "stray text"));
}

TEST(YamlParseTest, AcceptsDocumentMarkersAndHarmlessTabs) {
  EXPECT_EQ(Tree("%YAML 1.2\n---\na: 1\t# note\nb: \"\t\"\n...\n"), "{a=1 b=\t}");
  EXPECT_EQ(Tree("a: x\n\t\n\t# note\nb: y\n"), "{a=x b=y}");
  EXPECT_EQ(Tree("# nothing\n"), "<null>");
}

TEST(YamlParseTest, RefusesBombs) {
  std::string laughs = "a0: &a0 [x, x]\n";
  std::string chain = laughs;
  for (int i = 1; i < 60; ++i) {
    if (i < 30) laughs += Cat("a", i, ": &a", i, " [*a", i - 1, ", *a", i - 1, "]\n");
    chain += Cat("a", i, ": &a", i, " [*a", i - 1, "]\n");
  }
  EXPECT_THAT(Refusal(laughs), IsBadInput("too many values"));
  EXPECT_THAT(Refusal(chain), IsBadInput("levels deep"));
  EXPECT_THAT(Refusal(std::string(100, '[') + std::string(100, ']')), IsBadInput("levels deep"));
  EXPECT_THAT(Refusal(std::string(kMaxYamlBytes, '{')), IsBadInput("levels deep"));
  EXPECT_THAT(Refusal(std::string(kMaxYamlBytes + 1, '#')), IsBadInput("f.yaml", "4 MiB"));
}

TEST(YamlParseTest, ReadsEveryEncodingAsTheCleanFile) {
  const std::string clean = "{a=Zürich€😀 b=[1]}";
  EXPECT_EQ(Tree("\xEF\xBB\xBF# c\r\na: Zürich€😀\r\nb:\r\n- 1\r\n"), clean);
  EXPECT_EQ(Tree("a: Zürich€😀\rb: [1]\r"), clean);
  for (const bool big_endian : {false, true}) {
    EXPECT_EQ(Tree(Utf16(u"\uFEFFa: Zürich€😀\r\nb: [1]\r\n", big_endian)), clean);
    EXPECT_THAT(Refusal(Utf16(u"a: 1", big_endian)), IsBadInput("f.yaml:1", "UTF-8"));
    EXPECT_THAT(Refusal(Utf16(u"\uFEFFa:\r\n\tb: 1", big_endian)), IsBadInput("f.yaml:2", "tab"));
    EXPECT_THAT(Refusal(Utf16(u"\uFEFFa: 1\nb: 2", big_endian) + "x"),
                IsBadInput("f.yaml:2: broken UTF-16"));
    EXPECT_THAT(Refusal(Utf16(u"\uFEFFa: 1\nb: \xD800\nc: 3", big_endian)),
                IsBadInput("f.yaml:2: broken UTF-16"));
  }
}

TEST(YamlParseTest, SaysWhyAFileCannotBeRead) {
  const TempDir dir;
  EXPECT_THAT(ReadYamlFile(dir.Path("no.yaml")).status(), IsBadInput("no.yaml", "No such file"));
  EXPECT_THAT(ReadYamlFile(dir.Path("")).status(), IsBadInput("directory"));
  const std::string huge = dir.Write("huge.yaml", "");
  std::filesystem::resize_file(huge, int64_t{1} << 32);
  EXPECT_THAT(ReadYamlFile(huge).status(), IsBadInput("huge.yaml", "too large"));
}

TEST(YamlScalarTest, CountsAreExact) {
  const std::pair<const char*, uint64_t> good[] = {{"010", 10},
                                                   {"1e6", 1000000},
                                                   {"0x1F", 31},
                                                   {"0o17", 15},
                                                   {"2.5E+3", 2500},
                                                   {"+1_000", 1000},
                                                   {"100e-2", 1},
                                                   {"0.0", 0},
                                                   {"9.007199254740993e15", 9007199254740993},
                                                   {"18446744073709551615", UINT64_MAX}};
  for (const auto& [text, count] : good) EXPECT_EQ(ParseYamlCount(text), count) << text;
  for (const char* text :
       {"", ".", "e3", "1e", "1.5", "1e-1", "-1", "0x", "0o8", "0x-1", "1,000", "1_", "1e20",
        "1e999", "1.0.0", ".nan", "true", "18446744073709551616"}) {
    EXPECT_EQ(ParseYamlCount(text), std::nullopt) << text;
  }
}

TEST(YamlScalarTest, NumbersAreFinite) {
  EXPECT_EQ(ParseYamlNumber<float>("1e-8"), 1e-8F);
  EXPECT_EQ(ParseYamlNumber<double>("-.5"), -0.5);
  EXPECT_EQ(ParseYamlNumber<double>("+.5"), 0.5);
  EXPECT_EQ(YamlNumber(1e-8F), "1.0e-08");
  for (const char* text : {"", ".nan", "nan", ".inf", "-inf", "1e39", "0x1p3", "0,1", "0.1f"}) {
    EXPECT_EQ(ParseYamlNumber<float>(text), std::nullopt) << text;
  }
}

TEST(YamlOutputTest, AnyTextReadsBackAsKeyAndValue) {
  std::vector<std::string> texts = {"null",
                                    "~",
                                    "<<",
                                    "010",
                                    "a: b # c",
                                    " a ",
                                    "\u0085\u00A0\u2028",
                                    "\uFEFF",
                                    "\uFFFE",
                                    "\xC0\x80",
                                    "caf\xE9 [1]",
                                    std::string(255, '\x01')};
  for (int byte = 1; byte < 256; ++byte) texts.emplace_back(1, static_cast<char>(byte));
  for (const std::string& text : texts) {
    YamlOutput inner = YamlOutput::Map().Add(text, YamlOutput::Map().Add(text, text), text);
    inner.heading = {text};
    const std::string yaml =
        PrintYaml(YamlOutput::Map().Add(text, inner).Add("zz", std::vector{text}));
    EXPECT_EQ(Tree(yaml), Cat("{", text, "={", text, "={", text, "=", text, "}} zz=[", text, "]}"))
        << yaml;
  }
  EXPECT_THAT(Refusal("a: !!binary '*'"), IsBadInput("f.yaml:1: a", "base64"));
}

TEST(YamlOutputTest, TextIsQuotedForReadersThatKnowTypes) {
  EXPECT_EQ(PrintYaml(ToYaml(std::vector{"user", "010", "off", "1e6", "Zürich"})),
            R"([user, "010", "off", "1e6", "Zürich"])");
}

TEST(YamlOutputTest, CommentsStayWithTheirValues) {
  YamlOutput list = YamlOutput::List().Add("", 0.05F, "first").Add("", true);
  list.heading = {"one", "two"};
  YamlOutput root = YamlOutput::Map().Add("a", 1, "why").Add("unset", "").Add("b", list);
  root.heading = {"top", "more"};
  EXPECT_EQ(PrintYaml(root),
            "# top\n# more\n\na: 1  # why\n# one\n# two\nb:\n  - 0.05  # first\n  - true");
}

TEST(YamlOverrideTest, SetsReplacesAndUnsetsInOrder) {
  EXPECT_EQ(Tree("a: {b: 1, c: 2}\nd:", {"a.b=[x, y]", "d.e.f=p=q", "a.c=null", "g=1", "g=2"}),
            "{a={b=[x y] c=<unset>} d={e={f=p=q}} g=2}");
  EXPECT_EQ(Tree("a: {b: 1}", {"a={c: 'null'}"}), "{a={c=null}}");
}

TEST(YamlOverrideTest, NeverCutsTextAtAHash) {
  EXPECT_THAT(Refusal("a: 1", {"a=try #2"}), IsBadInput("comment", "quote"));
  EXPECT_EQ(Tree("a: 1", {"a=try#2", "b='try #2'"}), "{a=try#2 b=try #2}");
}

TEST(YamlOverrideTest, NeverWritesThroughAliases) {
  EXPECT_EQ(Tree("a: &x {k: 1}\nb: *x\nc: *x\nd: {<<: *x}", {"a.k=2", "b.k=3"}),
            "{a={k=2} b={k=3} c={k=1} d={k=1}}");
}

TEST(YamlOverrideTest, ReachesKeysWithDots) {
  EXPECT_EQ(Tree("t: {a: {}, a.b: {}}", {"t.a.b.k=1", "t.\"a\".b=2", "t.\"x.=y\".k=3"}),
            "{t={a={b=2} a.b={k=1} x.=y={k=3}}}");
}

TEST(YamlOverrideTest, ErrorsNameTheArgument) {
  const std::pair<const char*, const char*> cases[] = {
      {"a", "KEY=VALUE"},       {"a=", "no value"},   {"a=#1", "no value"},
      {"=1", "expected a key"}, {"b..c=1", "a key"},  {"b.=1", "a key"},
      {"a.0=1", "not a map"},   {"b=*.csv", "quote"}, {"b={c: 1, c: 2}", "duplicate"}};
  for (const auto& [set, cause] : cases) {
    EXPECT_THAT(Refusal("a: [1]", {set}), IsBadInput(Cat("--set ", set, ": "), cause));
  }
}

TEST(YamlValueTest, KeepsTheFirstErrorWithItsPlace) {
  const YamlNode tree = Must(Parse("a:\n  list:\n  - 1\n  - x\n  empty:\n"));
  absl::Status status;
  const YamlValue a = YamlValue(tree, status)["a"];
  EXPECT_EQ(a["list"].Items()[0].Count(0, 5), 1);
  EXPECT_TRUE(status.ok());
  a["list"].Items()[1].Count(0, 5);
  a["empty"].Text();
  EXPECT_EQ(status.message(), "f.yaml:4: a.list[1]: expected a whole number from 0 to 5, got 'x'");

  status = absl::OkStatus();
  a["empty"].Text();
  EXPECT_EQ(status.message(), "f.yaml:5: a.empty: expected text, got an empty value");

  status = absl::OkStatus();
  a["b"]["c"].Text();
  EXPECT_THAT(status, IsBadInput("f.yaml:1: a.b.c: required"));
}

}  // namespace
}  // namespace shoal
