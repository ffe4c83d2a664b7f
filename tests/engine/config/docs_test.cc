// docs/reference/config.md and the declarations name the same keys, with the same defaults.
#include <fstream>
#include <map>
#include <regex>
#include <string>
#include <vector>

#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "engine/config/key.h"
#include "io/yaml/parse.h"
#include "tests/support/status_matchers.h"

namespace shoal {
namespace {

std::vector<std::string> CodeSpans(const std::string& text) {
  const std::vector<std::string> parts = absl::StrSplit(text, '`');
  std::vector<std::string> spans;
  for (size_t i = 1; i < parts.size(); i += 2) spans.push_back(parts[i]);
  return spans;
}

// The Default cell of each key. A table's keys lie in the section that its heading names first.
std::map<std::string, std::string> DocumentedDefaults() {
  std::ifstream page(SHOAL_SOURCE_DIR "/docs/reference/config.md");
  const std::regex row(R"(\| (`.*?) \| (.*?) \| .*)");
  std::map<std::string, std::string> defaults;
  std::string section;
  bool in_table = false;
  for (std::string line; std::getline(page, line);) {
    if (line.starts_with("##")) section = CodeSpans(line).empty() ? "" : CodeSpans(line)[0] + ".";
    in_table = line.starts_with("| Key | Default |") || (in_table && line.starts_with('|'));
    std::smatch cells;
    if (!in_table || !std::regex_match(line, cells, row)) continue;
    for (const std::string& key : CodeSpans(cells[1])) {
      const std::string cell = absl::StrReplaceAll(cells.str(2), {{"\\|", "|"}});
      EXPECT_TRUE(defaults.emplace(section + key, cell).second) << key << " has two rows";
    }
  }
  return defaults;
}

// The page describes the keys of a table, a sparse optimizer and a label once.
std::string DocumentedPath(std::string path) {
  absl::StrReplaceAll({{"table_defaults.", "tables.NAME."}}, &path);
  absl::StrReplaceAll({{"tables.NAME.optimizer.", "optimizer.sparse."},
                       {"optimizer.wide.", "optimizer.sparse."},
                       {"tasks.NAME.label.", "data.label."}},
                      &path);
  absl::StrReplaceAll({{".NAME.", "."}}, &path);
  return path;
}

// Quotes make no difference to a value.
std::string Unquoted(const std::string& yaml) {
  const YamlNode node = Must(ParseYaml(yaml, {}));
  return node.kind == YamlNode::Kind::kScalar ? node.text : yaml;
}

TEST(ConfigDocsTest, EveryDeclaredKeyIsDocumentedWithItsDefault) {
  const std::map<std::string, std::string> documented = DocumentedDefaults();
  for (const schema::KeyInfo& key : schema::DeclaredKeys()) {
    SCOPED_TRACE(key.path);
    const auto row = documented.find(DocumentedPath(key.path));
    if (row == documented.end()) {
      EXPECT_TRUE(key.has_keys) << "docs/reference/config.md has no row for this key";
    } else if (!key.path.starts_with("table_defaults.")) {  // There nothing is required.
      // A cell that opens with code gives the default itself. Any other describes it.
      const std::string& cell = row->second;
      EXPECT_EQ(cell.starts_with("required"), (key.flags & schema::kRequired) != 0) << cell;
      EXPECT_EQ(cell.starts_with('`') ? Unquoted(CodeSpans(cell)[0]) : "",
                Unquoted(key.default_yaml));
    }
  }
}

TEST(ConfigDocsTest, EveryDocumentedKeyIsDeclared) {
  std::map<std::string, std::string> undeclared = DocumentedDefaults();
  ASSERT_FALSE(undeclared.empty());
  for (const schema::KeyInfo& key : schema::DeclaredKeys())
    undeclared.erase(DocumentedPath(key.path));
  EXPECT_THAT(undeclared, testing::IsEmpty());
}

}  // namespace
}  // namespace shoal
