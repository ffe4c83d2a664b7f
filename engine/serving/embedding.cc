#include "engine/serving/embedding.h"

#include <algorithm>
#include <map>
#include <utility>

#include "absl/strings/str_join.h"
#include "io/characters.h"
#include "io/nearest_name.h"

namespace shoal {
namespace {

// The names that --block takes. Where a name has several meanings, the first counts.
class VectorNames {
 public:
  explicit VectorNames(const Config& config) : graph_(config.model.graph) {
    for (const BlockSpec& block : config.model.blocks) {
      if (block.op == BlockOp::kExperts) {
        AddMixes(block);
      } else {
        AddLastNodeOf(block.name);
      }
    }
    AddInputs(config);
    for (const GraphTask& task : graph_.tasks()) {
      if (!task.match) continue;
      Add({Cat(task.name, ".query"), {task.match->query}});
      Add({Cat(task.name, ".candidate"), {task.match->candidate}});
    }
    // That leaves the parts of the short form, and the tasks' towers.
    for (const BlockSummary& block : SummarizeBlocks(graph_)) AddLastNodeOf(block.name);
  }

  absl::StatusOr<std::vector<ValueId>> Find(const std::string& name) const {
    const auto entry = std::ranges::find(entries_, name, &Entry::name);
    if (entry != entries_.end() && !entry->values.empty()) return entry->values;
    if (entry != entries_.end()) {
      return BadInput("--block ", name, ": these experts have a mix for each reader; choose from ",
                      absl::StrJoin(entry->mixes, ", "));
    }
    for (const GraphNode& node : graph_.nodes()) {  // A single layer.
      if (NameOf(node) == name) return std::vector{node.output};
    }
    std::vector<std::string> names;
    names.reserve(entries_.size());
    for (const Entry& each : entries_) names.push_back(each.name);
    const std::string nearest = NearestName(name, names);
    return BadInput("--block: the model has no block or feature ", Excerpt(name), "; ",
                    nearest.empty() ? "" : Cat("did you mean ", nearest, "? "), "it has ",
                    absl::StrJoin(names, ", "));
  }

 private:
  struct Entry {
    std::string name;
    std::vector<ValueId> values;     // Side by side, as in a block's `in`.
    std::vector<std::string> mixes;  // In their place, for experts with several readers.
  };

  const std::string& NameOf(const GraphNode& node) const {
    return graph_.values()[node.output].name;
  }

  void Add(Entry entry) {
    if (std::ranges::count(entries_, entry.name, &Entry::name) == 0) {
      entries_.push_back(std::move(entry));
    }
  }

  // A concat with a dot in its name only gathers inputs.
  void AddLastNodeOf(const std::string& block) {
    for (auto node = graph_.nodes().rbegin(); node != graph_.nodes().rend(); ++node) {
      const bool is_layer = NameOf(*node).starts_with(block + ".") &&
                            !std::holds_alternative<Concat>(node->primitive);
      if (is_layer || NameOf(*node) == block) return Add({block, {node->output}});
    }
  }

  void AddMixes(const BlockSpec& block) {
    const std::string start = Cat(block.name, ".", block.levels - 1, ".for.");
    Entry whole = {block.name};
    for (const GraphNode& node : graph_.nodes()) {
      const std::string& name = NameOf(node);
      if (!name.starts_with(start) || !std::holds_alternative<Mixture>(node.primitive)) continue;
      const std::string reader = name.substr(start.size(), name.rfind('.') - start.size());
      whole.values = {node.output};
      Add({whole.mixes.emplace_back(Cat(block.name, ".", reader)), whole.values});
    }
    if (whole.mixes.size() > 1) whole.values.clear();
    Add(std::move(whole));
  }

  void AddInputs(const Config& config) {
    const std::vector<IdColumn>& columns = config.data.spec.features;
    const auto is_sequence = [&](ValueId id) { return graph_.values()[id].sequence.has_value(); };
    // As in a block's `in`, a name of both sequences and pooled features means the pooled ones.
    const auto features = [&](const auto& is_wanted) {
      std::vector<ValueId> values;
      for (ValueId i = 0; std::cmp_less(i, config.own_features()); ++i) {
        if (is_wanted(columns[i])) values.push_back(i);
      }
      if (!std::ranges::all_of(values, is_sequence)) std::erase_if(values, is_sequence);
      return values;
    };
    if (graph_.numeric()) Add({"numeric", {*graph_.numeric()}});
    for (const auto field : {&IdColumn::column, &IdColumn::table}) {
      for (size_t i = 0; i < config.own_features(); ++i) {
        const std::string& name = columns[i].*field;
        Add({name, features([&](const IdColumn& column) { return column.*field == name; })});
      }
    }
    const std::vector<ValueId> all = features([](const IdColumn& /*column*/) { return true; });
    if (!std::ranges::all_of(all, is_sequence)) Add({kAllFeatures, all});
  }

  const ModelGraph& graph_;
  std::vector<Entry> entries_;
};

// A whole row is the history. Only sequences that are read need agree in their lengths, since the
// others' columns may be absent.
void ReshapeSequences(const ModelGraph& graph, const std::vector<bool>& in_use,
                      std::vector<IdColumn>& columns) {
  std::map<ValueId, ValueId> first_in_use;  // By the first of the sequences that are joined.
  for (ValueId feature = 0; feature < graph.feature_count(); ++feature) {
    columns[feature].keeps_target = false;
    columns[feature].as_long_as.reset();
    if (!in_use[feature]) continue;
    const auto [first, is_new] = first_in_use.emplace(graph.FirstJoinedWith(feature), feature);
    if (!is_new) columns[feature].as_long_as = first->second;
  }
}

}  // namespace

absl::Status ChooseEmbedding(const std::string& name, Config& config) {
  SHOAL_ASSIGN_OR_RETURN(config.model.embedded, VectorNames(config).Find(name));
  std::vector<bool> in_use = ValuesInUse(config.model);
  DataSpec& spec = config.data.spec;
  ReshapeSequences(config.model.graph, in_use, spec.features);
  // A feature and its twins must go on reading their column alike.
  for (size_t i = config.own_features(); i < spec.features.size(); ++i) {
    if (in_use[i]) in_use[i % config.own_features()] = true;
  }
  for (size_t i = 0; i < spec.features.size(); ++i) {
    spec.features[i].optional |= !in_use[i % config.own_features()];
  }
  for (NumericColumn& column : spec.numeric) {
    column.optional |= !in_use[*config.model.graph.numeric()];
  }
  return absl::OkStatus();
}

int64_t EmbeddingWidth(const ModelConfig& model) {
  int64_t width = 0;
  for (const ValueId value : model.embedded) width += model.graph.values()[value].width;
  return width;
}

std::vector<bool> ValuesInUse(const ModelConfig& model) {
  std::vector<bool> in_use(model.graph.values().size(), model.embedded.empty());
  for (const ValueId value : model.embedded) in_use[value] = true;
  for (auto node = model.graph.nodes().rbegin(); node != model.graph.nodes().rend(); ++node) {
    if (!in_use[node->output]) continue;
    for (const ValueId input : node->inputs) in_use[input] = true;
  }
  return in_use;
}

}  // namespace shoal
