// Builds the tree from yaml-cpp's events. Its own Node type hides duplicate keys, ignores merges
// and shares aliased values, so it is never used.
#include "io/yaml/parse.h"

#include <yaml-cpp/binary.h>
#include <yaml-cpp/eventhandler.h>
#include <yaml-cpp/exceptions.h>
#include <yaml-cpp/parser.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <cstring>
#include <filesystem>
#include <map>
#include <optional>
#include <sstream>

#include "io/files/address.h"
#include "io/yaml/scalar.h"

namespace shoal {
namespace {

using Kind = YamlNode::Kind;

// The limit on the whole tree, counting every copy made for an anchor or alias.
constexpr size_t kMaxTreeBytes = size_t{32} << 20;

// yaml-cpp reports a missing value as a null too, at the place of whatever comes next.
bool StartsWithNull(std::string_view text) {
  const std::string_view word = text.substr(0, text.find_first_of(" \t\r\n,]}"));
  return word == "null" || word == "Null" || word == "NULL" || word == "~";
}

class TreeBuilder : public YAML::EventHandler {
 public:
  TreeBuilder(const YamlSource& source, std::string_view text)
      : source_(std::make_shared<YamlSource>(source)), text_(text) {
    root_.source = source_;
  }

  YamlNode TakeRoot() { return std::move(root_); }
  int line() const { return line_; }

  void OnDocumentStart(const YAML::Mark& mark) override {
    line_ = mark.line + 1;
    if (started_) Refuse("a second document or stray text starts here; only one document is read");
    started_ = true;
  }
  void OnDocumentEnd() override {}

  void OnNull(const YAML::Mark& mark, YAML::anchor_t anchor) override {
    YamlNode node = NewNode(Kind::kNull, mark, "");
    node.spelt_out = StartsWithNull(text_.substr(std::min<size_t>(mark.pos, text_.size())));
    Add(std::move(node), anchor);
  }
  void OnScalar(const YAML::Mark& mark, const std::string& tag, YAML::anchor_t anchor,
                const std::string& text) override {
    const bool is_binary = tag == "tag:yaml.org,2002:binary";
    YamlNode node = NewNode(Kind::kScalar, mark, is_binary ? "" : tag);
    node.text = text;
    if (is_binary) {
      const std::vector<unsigned char> bytes = YAML::DecodeBase64(text);
      if (bytes.empty()) Refuse("!!binary needs base64 text");
      node.text.assign(bytes.begin(), bytes.end());
    }
    Add(std::move(node), anchor, /*is_merge_key=*/tag == "?" && text == "<<");
  }
  void OnAlias(const YAML::Mark& mark, YAML::anchor_t anchor) override {
    line_ = mark.line + 1;
    // An anchor is recorded when its value ends, and yaml-cpp refuses names it has never seen.
    const auto found = anchors_.find(anchor);
    if (found == anchors_.end()) Refuse("an alias refers to itself, or to a value that holds it");
    Charge(found->second, open_.size());
    YamlNode copy = found->second;
    copy.line = line_;
    Add(std::move(copy), YAML::NullAnchor);
  }

  void OnSequenceStart(const YAML::Mark& mark, const std::string& tag, YAML::anchor_t anchor,
                       YAML::EmitterStyle::value /*style*/) override {
    open_.push_back({.node = NewNode(Kind::kList, mark, tag), .anchor = anchor});
  }
  void OnMapStart(const YAML::Mark& mark, const std::string& tag, YAML::anchor_t anchor,
                  YAML::EmitterStyle::value /*style*/) override {
    open_.push_back({.node = NewNode(Kind::kMap, mark, tag), .anchor = anchor});
  }
  void OnSequenceEnd() override { Close(); }
  void OnMapEnd() override { Close(); }

 private:
  struct Key {
    std::string text;
    int line = 0;
    bool is_merge = false;
  };

  // A list or map whose end has not come yet.
  struct Open {
    YamlNode node;
    YAML::anchor_t anchor = YAML::NullAnchor;
    std::optional<Key> key;  // Waits for its value.
    std::map<std::string, int> key_lines;
    std::vector<YamlNode> merged_maps;
    std::optional<size_t> merge_position;
  };

  // Throwing is the only way to stop yaml-cpp from inside an event.
  template <typename... Parts>
  [[noreturn]] void Refuse(const Parts&... cause) const {
    std::string path;
    for (const Open& open : open_) {
      if (open.key) path = JoinYamlPath(path, open.key->text);
      if (open.node.kind == Kind::kList) path += Cat("[", open.node.children.size(), "]");
    }
    throw BadInput(source_->Where(line_), ": ", path, path.empty() ? "" : ": ", cause...);
  }

  YamlNode NewNode(Kind kind, const YAML::Mark& mark, const std::string& tag) {
    line_ = mark.line + 1;
    // yaml-cpp marks plain scalars "?" and quoted ones "!".
    if (!tag.empty() && tag != "?" && tag != "!") {
      Refuse("tags such as ", tag, " are not supported; quote text that starts with !");
    }
    YamlNode node{.kind = kind, .source = source_, .line = line_};
    Charge(node, open_.size());
    return node;
  }

  // Accounts for a copy of `node` before it is made.
  void Charge(const YamlNode& node, size_t depth) {
    if (depth > kMaxYamlDepth) Refuse("nested more than ", kMaxYamlDepth, " levels deep");
    tree_bytes_ += sizeof(node) + node.key.size() + node.text.size();
    if (tree_bytes_ > kMaxTreeBytes) Refuse("too many values, counting those that aliases repeat");
    for (const YamlNode& child : node.children) Charge(child, depth + 1);
  }

  void Add(YamlNode node, YAML::anchor_t anchor, bool is_merge_key = false) {
    if (anchor != YAML::NullAnchor) {
      Charge(node, open_.size());
      anchors_[anchor] = node;
    }
    if (open_.empty()) {
      root_ = std::move(node);
      return;
    }
    Open& parent = open_.back();
    if (parent.node.kind == Kind::kList) {
      parent.node.children.push_back(std::move(node));
    } else if (!parent.key) {
      AddKey(node, is_merge_key, parent);
    } else {
      node.key = parent.key->text;
      node.line = line_ = parent.key->line;
      if (parent.key->is_merge) {
        AddMerge(std::move(node), parent);
      } else {
        parent.node.children.push_back(std::move(node));
      }
      parent.key.reset();
    }
  }

  void AddKey(const YamlNode& key, bool is_merge, Open& map) {
    if (key.kind != Kind::kScalar) Refuse("a key must be text; quote a name such as \"null\"");
    if (key.text.size() > kMaxYamlKeyBytes) Refuse("a key is over ", kMaxYamlKeyBytes, " bytes");
    map.key = Key{key.text, key.line, is_merge};
    if (is_merge) return;
    const auto [first, is_new] = map.key_lines.emplace(key.text, key.line);
    if (!is_new) Refuse("duplicate key, first given on line ", first->second);
  }

  void AddMerge(YamlNode value, Open& map) {
    if (map.merge_position) Refuse("duplicate key; merge several maps with <<: [*a, *b]");
    map.merge_position = map.node.children.size();
    if (value.kind == Kind::kList) {
      map.merged_maps = std::move(value.children);
    } else {
      map.merged_maps.push_back(std::move(value));
    }
    for (const YamlNode& merged : map.merged_maps) {
      if (merged.kind != Kind::kMap) Refuse("only maps can be merged");
    }
  }

  void Close() {
    Open open = std::move(open_.back());
    open_.pop_back();
    // A map's own keys win over merged ones, and an earlier merged map over a later one.
    std::vector<YamlNode> inherited;
    for (YamlNode& merged : open.merged_maps) {
      for (YamlNode& entry : merged.children) {
        if (open.key_lines.emplace(entry.key, 0).second) inherited.push_back(std::move(entry));
      }
    }
    std::vector<YamlNode>& entries = open.node.children;
    entries.insert(entries.begin() + static_cast<ptrdiff_t>(open.merge_position.value_or(0)),
                   std::move_iterator(inherited.begin()), std::move_iterator(inherited.end()));
    Add(std::move(open.node), open.anchor);
  }

  std::shared_ptr<const YamlSource> source_;
  std::string_view text_;
  YamlNode root_;
  std::vector<Open> open_;
  std::map<YAML::anchor_t, YamlNode> anchors_;
  size_t tree_bytes_ = 0;
  int line_ = 1;
  bool started_ = false;
};

}  // namespace

absl::StatusOr<YamlNode> ParseYaml(std::string_view bytes, const YamlSource& source) {
  if (bytes.size() > kMaxYamlBytes) {
    return BadInput(source.name, ": larger than ", kMaxYamlBytes >> 20,
                    " MiB, too large for a YAML config");
  }
  SHOAL_ASSIGN_OR_RETURN(const std::string text, CleanYamlText(bytes, source));
  // yaml-cpp accepts an unclosed quote if the text ends in a line break, so end it in a comment.
  std::istringstream stream(text + (text.ends_with('\n') ? "#" : "\n#"));
  TreeBuilder builder(source, text);
  try {
    YAML::Parser parser(stream);
    while (parser.HandleNextDocument(builder)) {
    }
  } catch (const absl::Status& refusal) {
    return refusal;
  } catch (const YAML::Exception& error) {
    // What is never closed is noticed at the very end; the last thing read is nearer the cause.
    const bool at_end = error.mark.is_null() || static_cast<size_t>(error.mark.pos) >= text.size();
    const bool open_quote = error.msg == YAML::ErrorMsg::EOF_IN_SCALAR;
    return BadInput(source.Where(at_end ? builder.line() : error.mark.line + 1),
                    ": not valid YAML: ", open_quote ? "a quote is never closed" : error.msg);
  }
  return builder.TakeRoot();
}

absl::StatusOr<YamlNode> ReadYamlFile(const std::string& path) {
  SHOAL_RETURN_IF_ERROR(CheckLocalPath(path));
  std::string bytes(kMaxYamlBytes + 1, '\0');
  std::FILE* file = std::fopen(path.c_str(), "rb");
  if (file == nullptr) return BadInput(path, ": cannot open: ", std::strerror(errno));
  bytes.resize(std::fread(bytes.data(), 1, bytes.size(), file));
  const int read_error = std::ferror(file) != 0 ? errno : 0;
  std::fclose(file);
  if (read_error != 0) return BadInput(path, ": cannot read: ", std::strerror(read_error));

  std::error_code error;
  const std::filesystem::path parent = std::filesystem::path(path).parent_path();
  const std::string folder = std::filesystem::canonical(parent.empty() ? "." : parent, error);
  if (error) return BadInput(path, ": cannot find its folder: ", error.message());
  return ParseYaml(bytes, {.name = path, .folder = folder, .is_file = true});
}

}  // namespace shoal
