// The --set option.
#include <algorithm>
#include <filesystem>
#include <optional>

#include "io/files/address.h"
#include "io/yaml/parse.h"
#include "io/yaml/scalar.h"

namespace shoal {
namespace {

using Kind = YamlNode::Kind;
constexpr size_t kNowhere = std::string_view::npos;

// The first = outside double quotes.
size_t FindEquals(std::string_view assignment) {
  bool quoted = false;
  for (size_t i = 0; i < assignment.size(); ++i) {
    if (assignment[i] == '"') quoted = !quoted;
    if (assignment[i] == '=' && !quoted) return i;
  }
  return kNowhere;
}

// Takes the first key off `path`, leaving nothing or a dot and the rest.
std::optional<std::string> TakeKey(std::string_view& path, const YamlNode& map) {
  const auto ends_key = [&](size_t at) { return at == path.size() || path[at] == '.'; };
  std::string_view key;
  size_t length = 0;
  if (path.starts_with('"')) {
    const size_t close = path.find('"', 1);
    if (close == kNowhere || !ends_key(close + 1)) return std::nullopt;
    key = path.substr(1, close - 1);
    length = close + 1;
  } else {
    length = std::min(path.find('.'), path.size());
    for (const YamlNode& entry : map.children) {
      if (path.starts_with(entry.key) && ends_key(entry.key.size())) {
        length = std::max(length, entry.key.size());
      }
    }
    key = path.substr(0, length);
  }
  if (key.empty() || key.size() > kMaxYamlKeyBytes) return std::nullopt;
  path.remove_prefix(length);
  return std::string(key);
}

absl::StatusOr<YamlNode> ParseValue(std::string_view text, const YamlSource& source) {
  constexpr std::string_view kHint = " (the value is YAML: quote text, as in --set 'KEY=\"TEXT\"')";
  absl::StatusOr<YamlNode> value = ParseYaml(text, source);
  if (!value.ok()) return BadInput(value.status().message(), kHint);
  // `output=try #2` must not become `try`.
  if (value->kind == Kind::kScalar && text.starts_with(value->text) &&
      text.find('#', value->text.size()) != kNowhere) {
    return BadInput(source.name, ": # would start a comment", kHint);
  }
  if (value->kind != Kind::kNull) return value;
  // An empty shell variable, or text that YAML takes for a comment, must not unset the key.
  if (!value->spelt_out) {
    return BadInput(source.name, ": no value; write null to unset the key", kHint);
  }
  value->kind = Kind::kUnset;
  return value;
}

}  // namespace

absl::Status ApplyYamlOverride(std::string_view assignment, YamlNode& root) {
  std::error_code error;
  const YamlSource source{.name = Cat("--set ", WithoutSecrets(assignment)),
                          .folder = std::filesystem::current_path(error),
                          .is_override = true};
  if (error) return BadInput(source.name, ": cannot find the working folder: ", error.message());
  const size_t equals = FindEquals(assignment);
  if (equals == kNowhere)
    return BadInput(source.name, ": expected KEY=VALUE, such as train.batch=64");
  SHOAL_ASSIGN_OR_RETURN(YamlNode value, ParseValue(assignment.substr(equals + 1), source));
  const bool unsets = value.kind == Kind::kUnset;

  YamlNode* node = &root;
  std::string walked;
  std::string_view rest = assignment.substr(0, equals);
  for (size_t depth = 0;; ++depth) {
    if (node->kind == Kind::kScalar || node->kind == Kind::kList) {
      return BadInput(source.name, ": ", walked.empty() ? "the document" : walked,
                      " is not a map and has no keys; set its whole value");
    }
    if (node->kind == Kind::kUnset) node->only_to_unset = true;
    node->only_to_unset = node->only_to_unset && unsets;
    node->kind = Kind::kMap;

    const std::optional<std::string> key = TakeKey(rest, *node);
    if (!key || depth == kMaxYamlDepth) {
      return BadInput(source.name, ": expected a key such as train.batch before the =");
    }
    walked = JoinYamlPath(walked, *key);
    const YamlNode absent = {.key = *key, .source = value.source, .only_to_unset = true};
    YamlNode* found = FindEntry(*node, *key);
    node = found != nullptr ? found : &node->children.emplace_back(absent);
    if (rest.empty()) break;
    rest.remove_prefix(1);
  }
  value.key = node->key;
  value.only_to_unset = node->only_to_unset && unsets;
  *node = std::move(value);
  return absl::OkStatus();
}

}  // namespace shoal
