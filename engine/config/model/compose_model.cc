// Turns a config's blocks and tasks into a graph: finds what each name in an `in` stands for, and
// gives each mistake its line.
#include <algorithm>
#include <map>

#include "engine/config/limits.h"
#include "engine/config/names.h"
#include "engine/config/numeric_inputs.h"
#include "engine/config/sections.h"
#include "io/formats/spec_views.h"

namespace shoal {
namespace {

// The weight of each id in a task's wide part is the row of a table of dim 1.
void AddWideTwins(const YamlValue& root, Config& config) {
  const size_t tables = config.tables.size();
  const size_t features = config.features.size();
  for (const TaskConfig& task : config.tasks) {
    if (!task.wide) continue;
    const auto first = static_cast<int>(config.tables.size());
    for (size_t i = 0; i < tables; ++i) {
      const TableSpec own = config.tables[i];
      const std::string name = TwinName(task.name, own.name);
      if (root["tables"][name].is_mentioned()) {
        root["tables"][name].Fail("the wide part of the task ", task.name, " needs this name");
      }
      config.tables.push_back({.name = name,
                               .rows = own.rows,
                               .dim = 1,
                               .optimizer = config.wide_optimizer.value_or(
                                   own.trainable ? own.optimizer : config.sparse_optimizer),
                               .placement = own.placement,
                               .cache_fraction = own.cache_fraction,
                               .keyed = own.keyed,
                               .min_count = own.min_count,
                               .ttl_steps = own.ttl_steps});
      const ShardingPin pin = config.pins[i];
      config.pins.push_back(pin == Sharding::kColumn ? ShardingPin() : pin);
    }
    for (size_t i = 0; i < features; ++i) {
      const FeatureSpec own = config.features[i];
      IdColumn column = config.data.spec.features[i];
      column.table = config.tables[first + own.table].name;
      const bool pooled = own.pooling != Pooling::kNone;
      if (!pooled) column.max_length = 0;  // Only pooled ids have a weight.
      config.features.push_back({first + own.table, pooled ? own.pooling : Pooling::kSum});
      config.data.spec.features.push_back(std::move(column));
    }
    if (std::ssize(config.features) > kMaxFeatures) {
      return root["tasks"][task.name]["wide"].Fail("with its wide parts, the model has more than ",
                                                   kMaxFeatures, " features");
    }
  }
  if (tables == config.tables.size()) root["optimizer"]["wide"].NeverRead("without a wide task");
}

class Composer {
 public:
  Composer(const YamlValue& root, Config& config) : root_(root), config_(config) {}

  // The first mistake is reported through the root, and ends the work.
  void Run() && {
    const std::vector<BlockSpec>& blocks = config_.model.blocks;
    if (blocks.empty()) {
      last_ = Take(AddShortForm(root_, config_, graph_), root_["model"]["interaction"]);
    }
    for (size_t i = 0; i < blocks.size() && root_.ok(); ++i) AddToGraph(blocks[i]);
    auto first_twin = static_cast<ValueId>(config_.own_features());
    for (const TaskConfig& task : config_.tasks) {
      if (root_.ok()) AddToGraph(task, first_twin);
      if (task.wide) first_twin += static_cast<ValueId>(config_.own_features());
    }
    if (root_.ok()) RefuseUnreadParts();
    if (root_.ok()) root_["model"].Check(graph_.Check());
  }

 private:
  // What a list of names stands for.
  struct Members {
    std::vector<ValueId> each;    // With `features` as one for each feature,
    std::vector<ValueId> pieces;  // and as one for all, which is made only if this is asked for.
  };
  static constexpr ValueId kAll = -1;

  ValueId Take(const absl::StatusOr<ValueId>& value, const YamlValue& place) const {
    place.Check(value.status());
    return value.value_or(0);
  }

  YamlValue KeysOf(const BlockSpec& block) const { return root_["model"]["blocks"][block.name]; }
  std::vector<std::string> InputsOf(const TaskConfig& task) const {
    const std::vector<BlockSpec>& blocks = config_.model.blocks;
    if (task.loss == LossKind::kRetrieval) {
      std::vector<std::string> names = task.query;
      names.insert(names.end(), task.candidate.begin(), task.candidate.end());
      return names;
    }
    return task.in.empty() && !blocks.empty() ? std::vector{blocks.back().name} : task.in;
  }

  std::vector<ValueId> FeatureRange(ValueId first) const {
    std::vector<ValueId> features(config_.own_features());
    for (ValueId& feature : features) feature = first++;
    return features;
  }

  bool IsSequence(ValueId id) const { return graph_.values()[id].sequence.has_value(); }
  // The pooled features, or their twins from `first` on.
  std::vector<ValueId> PooledRange(ValueId first) const {
    std::vector<ValueId> features = FeatureRange(first);
    std::erase_if(features, [&](ValueId id) { return IsSequence(id - first); });
    return features;
  }

  // A name that stands for both sequences and pooled features means the kind that is wanted.
  std::vector<ValueId> FindInputs(const std::string& name, bool wants_sequence) const {
    if (name == "numeric" && graph_.numeric()) return {*graph_.numeric()};
    for (const auto field : {&IdColumn::column, &IdColumn::table}) {
      std::vector<ValueId> features = FeatureRange(0);
      std::erase_if(features, [&](ValueId i) { return columns_[i].*field != name; });
      const auto unwanted = [&](ValueId id) { return IsSequence(id) != wants_sequence; };
      if (!std::ranges::all_of(features, unwanted)) std::erase_if(features, unwanted);
      if (!features.empty()) return features;
    }
    return {};
  }

  std::string WhyUnknown(const std::string& name) const {
    if (name == "numeric") return "data.numeric has no columns";
    if (name == kAllFeatures) return "features stands for the pooled features, and there are none";
    if (std::ranges::count(config_.model.blocks, name, &BlockSpec::name) > 0) {
      return Cat("the block ", name, " must come before the blocks that read it");
    }
    if (std::ranges::count(config_.data.spec.numeric, name, &NumericColumn::column) > 0) {
      return Cat(name, " is a numeric column, and those are read together, as numeric");
    }
    std::vector<std::string> known = {kAllFeatures, "numeric"};
    for (const auto& block : outputs_) known.push_back(block.first);
    for (const ValueId feature : FeatureRange(0)) known.push_back(columns_[feature].column);
    return Cat("there is no feature or earlier block named ", name, "; ", SuggestName(name, known));
  }

  Members Find(const std::vector<std::string>& names, const std::string& reader,
               const YamlValue& in, bool wants_sequence = false) const {
    Members members;
    for (size_t i = 0; i < names.size(); ++i) {
      const std::string& name = names[i];
      std::vector<ValueId> found;
      if (const auto block = outputs_.find(name); block != outputs_.end()) {
        found = {block->second.at(block->second.contains(reader) ? reader : "")};
      } else {
        found = name == kAllFeatures ? PooledRange(0) : FindInputs(name, wants_sequence);
      }
      if (found.empty()) {
        (in.is_list() ? in.Items()[i] : in).Fail(WhyUnknown(name));
        return {{0}, {0}};
      }
      members.each.insert(members.each.end(), found.begin(), found.end());
      if (name == kAllFeatures) found = {kAll};
      members.pieces.insert(members.pieces.end(), found.begin(), found.end());
    }
    return members;
  }

  // Equal lists are joined once, and all features first, so that few values need a copy.
  ValueId Join(const std::vector<ValueId>& values, const std::string& name,
               const YamlValue& place) {
    if (values.size() == 1) return values[0];
    const auto [joined, is_new] = joins_.try_emplace(values);
    if (is_new) joined->second = Take(graph_.Add(name, Concat{}, values), place);
    return joined->second;
  }
  std::vector<ValueId> Pieces(const Members& members, const YamlValue& place) {
    std::vector<ValueId> pieces = members.pieces;
    for (ValueId& piece : pieces) {
      if (piece == kAll) piece = Join(PooledRange(0), kAllFeatures, place);
    }
    return pieces;
  }

  ValueId FindJoined(const std::vector<std::string>& names, const std::string& reader,
                     const YamlValue& keys, const std::string& key, bool wants_sequence = false) {
    const YamlValue place = keys[key].present() ? keys[key] : keys;
    return Join(Pieces(Find(names, reader, place, wants_sequence), place), Cat(reader, ".", key),
                place);
  }

  void CheckEqualWidths(const BlockSpec& block, const Members& members) const {
    const bool spreads = block.op == BlockOp::kAdd || block.op == BlockOp::kMultiply;
    const std::string_view op = NameOf(block.op, kBlockOpNames);
    const YamlValue in = KeysOf(block)["in"];
    if (members.each.size() < 2) in.Fail(op, " needs two or more members");
    const auto width = [&](ValueId id) { return graph_.values()[id].width; };
    const auto describe = [&](ValueId id) {
      const std::string& value = graph_.values()[id].name;
      return Cat(
          id < graph_.feature_count() ? columns_[id].column : value.substr(0, value.find('.')),
          " is ", width(id), " wide");
    };
    const ValueId widest = std::ranges::max(members.each, {}, width);
    for (const ValueId id : members.each) {
      if (width(id) == width(widest) || (spreads && width(id) == 1)) continue;
      in.Fail(op, " needs members of one width", spreads ? ", or of width 1" : "", ", but ",
              describe(widest), " and ", describe(id));
    }
  }

  std::vector<std::string> ReadersOf(const BlockSpec& block) const {
    std::vector<std::string> readers;
    const std::vector<BlockSpec>& blocks = config_.model.blocks;
    for (const BlockSpec* later = &block + 1; later != blocks.data() + blocks.size(); ++later) {
      if (std::ranges::count(later->in, block.name) +
              std::ranges::count(later->target, block.name) >
          0) {
        readers.push_back(later->name);
      }
    }
    for (const TaskConfig& task : config_.tasks) {
      if (std::ranges::count(InputsOf(task), block.name) > 0) readers.push_back(task.name);
    }
    return readers;
  }

  void AddToGraph(const BlockSpec& block) {
    using enum BlockOp;
    const YamlValue keys = KeysOf(block);
    const bool on_sequence = block.op == kTargetAttention || block.op == kHstu || block.op == kLast;
    const Members members = Find(block.in, block.name, keys["in"], on_sequence);
    const bool adds_tokens = block.op == kHstu && members.each.size() > 1;
    const bool elementwise = block.op == kAdd || block.op == kMultiply || adds_tokens;
    if (root_.ok() && (elementwise || block.op == kDot || block.op == kFm)) {
      CheckEqualWidths(block, members);
    }
    if (!root_.ok()) return;
    std::vector<ValueId> inputs = elementwise ? members.each : Pieces(members, keys);
    if (!elementwise && block.op != kConcat) inputs = {Join(inputs, Cat(block.name, ".in"), keys)};
    if (adds_tokens) inputs = {Take(graph_.Add(Cat(block.name, ".in"), AddValues{}, inputs), keys)};
    if (!block.target.empty()) {
      inputs.push_back(
          FindJoined(block.target, block.name, keys, block.op == kHstu ? "candidate" : "query"));
    }
    if (!root_.ok()) return;
    if (block.op != kExperts) {
      const int64_t member_width = graph_.values()[members.each[0]].width;
      outputs_[block.name][""] = Take(AddBlock(graph_, block, inputs, member_width), keys);
      return;
    }
    const std::vector<std::string> readers = ReadersOf(block);
    const absl::StatusOr<std::vector<ValueId>> mixes =
        AddExperts(graph_, block, inputs[0], readers);
    keys.Check(mixes.status());
    std::map<std::string, ValueId>& by_reader = outputs_[block.name];
    for (size_t i = 0; mixes.ok() && i < readers.size(); ++i) by_reader[readers[i]] = (*mixes)[i];
  }

  void AddToGraph(const TaskConfig& task, ValueId first_twin) {
    const YamlValue keys = config_.has_named_tasks ? root_["tasks"][task.name] : root_["model"];
    const std::string name = config_.has_named_tasks ? task.name : kLoneTask;
    if (task.loss == LossKind::kRetrieval) return AddRetrieval(task, keys);
    const bool next_item = task.loss == LossKind::kNextItem;
    ValueId x = last_;
    if (const std::vector<std::string> in = InputsOf(task); !in.empty()) {
      x = Join(Pieces(Find(in, task.name, keys["in"], next_item), keys), Cat(name, ".in"), keys);
    }
    if (next_item) return AddNextItem(task, x, keys);
    x = Take(AddMlp(graph_, name, x, task.tower), keys);
    std::optional<ValueId> wide_ids;
    if (task.wide) {
      if (PooledRange(0).empty()) return keys["wide"].Fail("a wide part needs a pooled feature");
      wide_ids = Join(PooledRange(first_twin), Cat(name, ".wide_ids"), keys);
    }
    keys.Check(graph_.AddTask(name, x, wide_ids));
  }

  void AddRetrieval(const TaskConfig& task, const YamlValue& keys) {
    const TaskMatch match = {FindJoined(task.query, task.name, keys, "query"),
                             FindJoined(task.candidate, task.name, keys, "candidate")};
    if (!root_.ok()) return;
    if (IsSequence(match.query) || IsSequence(match.candidate)) {
      keys[IsSequence(match.query) ? "query" : "candidate"].Fail(
          "this is a sequence, but retrieval needs one vector for each sample; last makes one");
    }
    const std::vector<ValueId> of_query = graph_.SourcesOf(match.query);
    const std::vector<ValueId> of_candidate = graph_.SourcesOf(match.candidate);
    for (const ValueId own : of_candidate) {
      const auto same_column = [&](ValueId other) {
        return std::max(own, other) < graph_.feature_count() &&
               columns_[own].column == columns_[other].column;
      };
      if (std::ranges::none_of(of_query, same_column)) continue;
      keys["query"].Fail("the query reads the column ", columns_[own].column,
                         " of its candidate, so it knows the answer; leave it to one of them");
    }
    if (std::ranges::includes(of_query, of_candidate)) {
      keys["query"].Fail("the query reads every input of its candidate, so it knows the answer");
    }
    keys.Check(graph_.AddTask(task.name, match));
  }

  void AddNextItem(const TaskConfig& task, ValueId query, const YamlValue& keys) {
    const std::vector<ValueId> items = FindInputs(task.items, /*wants_sequence=*/true);
    if (items.size() != 1 || !IsSequence(items[0])) {
      return keys["items"].Fail("expected the column of one feature with `pooling: none`");
    }
    if (!IsSequence(query)) {
      return keys.Fail(
          "next_item needs an output for each token, as hstu gives without a candidate");
    }
    keys.Check(graph_.AddTask(task.name, TaskMatch{query, items[0]}));
  }

  void RefuseUnreadParts() const {
    const std::vector<int> readers = graph_.CountReaders();
    for (const BlockSpec& block : config_.model.blocks) {
      if (ReadersOf(block).empty()) {
        KeysOf(block).Fail(
            "nothing reads this block; name it in the `in` of a later block or a task");
      }
    }
    if (config_.model.blocks.empty() && readers[last_] == 0) {
      root_["model"].Fail("no task reads this model, since each has an `in` of its own");
    }
    // A wide part reads all inputs but the sequences.
    const bool wide = std::ranges::any_of(config_.tasks, &TaskConfig::wide);
    if (!wide && graph_.numeric() && readers[*graph_.numeric()] == 0) {
      root_["data"]["numeric"].Fail("nothing reads these columns; add numeric to an `in`");
    }
    for (const ValueId feature : FeatureRange(0)) {
      if (readers[feature] > 0 || (wide && !IsSequence(feature))) continue;
      root_["tables"][columns_[feature].table].Fail(
          "nothing reads the feature ", columns_[feature].column,
          IsSequence(feature) ? "; a sequence needs a block such as target_attention or hstu"
                              : "; add it to an `in`");
    }
  }

  const YamlValue& root_;
  Config& config_;
  ModelGraph& graph_ = config_.model.graph;
  const std::vector<IdColumn>& columns_ = config_.data.spec.features;
  ValueId last_ = 0;  // The short form's output.
  // By block, and then by reader for experts, or else under the empty name.
  std::map<std::string, std::map<std::string, ValueId>> outputs_;
  std::map<std::vector<ValueId>, ValueId> joins_;
};

// Tells the readers what the graph asks of its sequences.
void ShapeSequences(const ModelGraph& graph, std::vector<IdColumn>& columns) {
  for (ValueId feature = 0; feature < graph.feature_count(); ++feature) {
    const ValueId first = graph.FirstJoinedWith(feature);
    if (first != feature) columns[feature].as_long_as = first;
    columns[feature].keeps_target = std::ranges::any_of(graph.tasks(), [&](const GraphTask& task) {
      return task.match && graph.values()[task.match->candidate].sequence &&
             graph.FirstJoinedWith(task.match->candidate) == first;
    });
  }
}

}  // namespace

void BuildModelGraph(const YamlValue& root, Config& config) {
  AddWideTwins(root, config);
  if (!root.ok()) return;
  std::vector<int64_t> dims;
  std::vector<int64_t> max_lengths;
  std::vector<IdColumn>& columns = config.data.spec.features;
  for (size_t i = 0; i < config.features.size(); ++i) {
    const FeatureSpec& feature = config.features[i];
    dims.push_back(config.tables[feature.table].dim);
    max_lengths.push_back(feature.pooling == Pooling::kNone ? columns[i].max_length.value() : 0);
  }
  config.model.graph = ModelGraph(dims, EncodedWidth(config.data.spec), max_lengths);
  Composer(root, config).Run();
  ShapeSequences(config.model.graph, columns);
}

}  // namespace shoal
