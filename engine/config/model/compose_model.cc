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
      config.features.push_back({first + own.table, own.pooling});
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
    return task.in.empty() && !blocks.empty() ? std::vector{blocks.back().name} : task.in;
  }

  std::vector<ValueId> FeatureRange(ValueId first) const {
    std::vector<ValueId> features(config_.own_features());
    for (ValueId& feature : features) feature = first++;
    return features;
  }

  std::vector<ValueId> FindInputs(const std::string& name) const {
    if (name == "numeric" && graph_.numeric()) return {*graph_.numeric()};
    for (const auto field : {&IdColumn::column, &IdColumn::table}) {
      std::vector<ValueId> features = FeatureRange(0);
      std::erase_if(features, [&](ValueId i) { return columns_[i].*field != name; });
      if (!features.empty()) return features;
    }
    return {};
  }

  std::string WhyUnknown(const std::string& name) const {
    if (name == "numeric") return "data.numeric has no columns";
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
               const YamlValue& in) const {
    Members members;
    for (size_t i = 0; i < names.size(); ++i) {
      const std::string& name = names[i];
      std::vector<ValueId> found;
      if (const auto block = outputs_.find(name); block != outputs_.end()) {
        found = {block->second.at(block->second.contains(reader) ? reader : "")};
      } else {
        found = name == kAllFeatures ? FeatureRange(0) : FindInputs(name);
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
      if (piece == kAll) piece = Join(FeatureRange(0), kAllFeatures, place);
    }
    return pieces;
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
      if (std::ranges::count(later->in, block.name) > 0) readers.push_back(later->name);
    }
    for (const TaskConfig& task : config_.tasks) {
      if (std::ranges::count(InputsOf(task), block.name) > 0) readers.push_back(task.name);
    }
    return readers;
  }

  void AddToGraph(const BlockSpec& block) {
    using enum BlockOp;
    const YamlValue keys = KeysOf(block);
    const Members members = Find(block.in, block.name, keys["in"]);
    const bool elementwise = block.op == kAdd || block.op == kMultiply;
    if (root_.ok() && (elementwise || block.op == kDot || block.op == kFm)) {
      CheckEqualWidths(block, members);
    }
    if (!root_.ok()) return;
    std::vector<ValueId> inputs = elementwise ? members.each : Pieces(members, keys);
    if (!elementwise && block.op != kConcat) inputs = {Join(inputs, Cat(block.name, ".in"), keys)};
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
    ValueId x = last_;
    if (const std::vector<std::string> in = InputsOf(task); !in.empty()) {
      x = Join(Pieces(Find(in, task.name, keys["in"]), keys), Cat(name, ".in"), keys);
    }
    x = Take(AddMlp(graph_, name, x, task.tower), keys);
    std::optional<ValueId> wide_ids;
    if (task.wide) wide_ids = Join(FeatureRange(first_twin), Cat(name, ".wide_ids"), keys);
    graph_.AddTask(name, x, wide_ids);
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
    if (std::ranges::any_of(config_.tasks, &TaskConfig::wide)) return;  // That reads all inputs.
    if (graph_.numeric() && readers[*graph_.numeric()] == 0) {
      root_["data"]["numeric"].Fail("nothing reads these columns; add numeric to an `in`");
    }
    for (const ValueId feature : FeatureRange(0)) {
      if (readers[feature] > 0) continue;
      root_["tables"][columns_[feature].table].Fail(
          "nothing reads the feature ", columns_[feature].column, "; add it to an `in`");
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

}  // namespace

void BuildModelGraph(const YamlValue& root, Config& config) {
  AddWideTwins(root, config);
  if (!root.ok()) return;
  std::vector<int64_t> dims;
  dims.reserve(config.features.size());
  for (const FeatureSpec& feature : config.features)
    dims.push_back(config.tables[feature.table].dim);
  config.model.graph = ModelGraph(dims, EncodedWidth(config.data.spec));
  Composer(root, config).Run();
}

}  // namespace shoal
