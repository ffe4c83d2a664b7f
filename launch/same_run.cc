#include "launch/same_run.h"

#include <algorithm>
#include <vector>

#include "absl/strings/str_join.h"
#include "io/yaml/parse.h"
#include "launch/build_id.h"

namespace shoal {
namespace {

constexpr size_t kMostDifferences = 3;
constexpr size_t kLongestValue = 300;

using Kind = YamlNode::Kind;

std::string FlowText(const YamlNode& node) {
  if (node.kind == Kind::kScalar) return node.text;
  const bool map = node.kind == Kind::kMap;
  std::vector<std::string> items;
  for (const YamlNode& child : node.children) {
    items.push_back(Cat(child.key, map ? ": " : "", FlowText(child)));
  }
  return Cat(map ? "{" : "[", absl::StrJoin(items, ", "), map ? "}" : "]");
}

std::string Show(const YamlNode* node) {
  if (node == nullptr) return "unset";
  const std::string text = FlowText(*node);
  return text.size() > kLongestValue ? text.substr(0, kLongestValue) + "..." : text;
}

const YamlNode* Find(const YamlNode& map, const std::string& key) {
  const auto found = std::ranges::find(map.children, key, &YamlNode::key);
  return found == map.children.end() ? nullptr : &*found;
}

std::string Difference(const std::string& what, const std::string& mine, const std::string& first) {
  return Cat(what, " is ", mine, " here but ", first, " on rank 0");
}

void Compare(const std::string& path, const YamlNode* mine, const YamlNode* first,
             std::vector<std::string>& differences) {
  if (differences.size() == kMostDifferences) return;
  const auto both_are = [&](Kind kind) {
    return mine != nullptr && first != nullptr && mine->kind == kind && first->kind == kind;
  };
  if (both_are(Kind::kMap)) {
    const size_t before = differences.size();
    const auto inside = [&](const YamlNode& child) {
      return path.empty() ? child.key : Cat(path, ".", child.key);
    };
    for (const YamlNode& child : mine->children) {
      Compare(inside(child), &child, Find(*first, child.key), differences);
    }
    for (const YamlNode& child : first->children) {
      if (Find(*mine, child.key) == nullptr) Compare(inside(child), nullptr, &child, differences);
    }
    if (differences.size() > before) return;
    const auto [a, b] =
        std::ranges::mismatch(mine->children, first->children, {}, &YamlNode::key, &YamlNode::key);
    if (a == mine->children.end()) return;
    differences.push_back(
        Difference(Cat("entry ", a - mine->children.begin() + 1, " of ", path), a->key, b->key));
  } else if (both_are(Kind::kList) && mine->children.size() == first->children.size()) {
    for (size_t i = 0; i < mine->children.size(); ++i) {
      Compare(Cat(path, "[", i, "]"), &mine->children[i], &first->children[i], differences);
    }
  } else if (mine == nullptr || first == nullptr || FlowText(*mine) != FlowText(*first)) {
    differences.push_back(Difference(path, Show(mine), Show(first)));
  }
}

absl::Status CompareConfigs(const std::string& mine, const std::string& first) {
  if (mine == first) return absl::OkStatus();
  const YamlSource source = {.name = "the configs of the ranks differ"};
  SHOAL_ASSIGN_OR_RETURN(const YamlNode my_tree, ParseYaml(mine, source));
  SHOAL_ASSIGN_OR_RETURN(const YamlNode first_tree, ParseYaml(first, source));
  std::vector<std::string> differences;
  Compare("", &my_tree, &first_tree, differences);
  return BadInput(absl::StrJoin(differences, "; "), "; all ranks need the same config");
}

std::string OfFirstRank(const World& world, std::string text) {
  world.Broadcast(text, 0);
  return text;
}

absl::Status CheckSame(const World& world, const std::string& what, const std::string& mine,
                       const char* remedy) {
  const std::string first = OfFirstRank(world, mine);
  return world.Agree(mine == first ? absl::OkStatus()
                                   : BadInput(Difference(what, mine, first), "; ", remedy));
}

}  // namespace

absl::Status CheckSameRun(const World& world, const std::string& command, Config config) {
  if (world.size() == 1) return absl::OkStatus();
  SHOAL_RETURN_IF_ERROR(CheckSame(world, "the build", BuildId(),
                                  "copy one program to all hosts (shoal version shows its build)"));
  SHOAL_RETURN_IF_ERROR(
      CheckSame(world, "the command", Cat("'", command, "'"), "all ranks need the same"));
  // These may differ: only rank 0 writes the output, and each rank keeps its own deadline.
  config.output.clear();
  config.cluster.timeout_s = ClusterConfig().timeout_s;
  const std::string mine = ResolvedYaml(config);
  return world.Agree(CompareConfigs(mine, OfFirstRank(world, mine)));
}

}  // namespace shoal
