#include <algorithm>

#include "engine/config/fields.h"
#include "engine/config/sections.h"

namespace shoal::schema {
namespace {

constexpr NumberRange kRates = {.max = 1, .excludes_max = true};

int ReadInt4Group(const YamlValue& value) { return ReadChoice(value, kInt4GroupNames); }

Field CrossSection(ModelConfig& model) {
  return Section({
      {"layers", Count(model.cross_layers, 1, kMaxLayers), "the number of cross layers", kRequired},
      {"rank", Count(model.cross_rank, 1, kMaxLayerWidth), "the rank of a cross layer", kRequired},
  });
}

Field ActivationName(Nonlinearity& activation) {
  const auto read = [&activation](const YamlValue& value) {
    const std::vector<std::string> names(std::begin(kNonlinearityNames),
                                         std::end(kNonlinearityNames));
    activation = static_cast<Nonlinearity>(value.OneOf(names));
  };
  return {read, [&activation](KeyFlags /*left_out*/) {
            return ToYaml(kNonlinearityNames[static_cast<int>(activation)]);
          }};
}

Field BlockSection(BlockSpec& block) {
  using enum BlockOp;
  const auto of = [&block](const std::vector<BlockOp>& ops) -> WhyUnread {
    return [&block, ops] {
      return std::ranges::count(ops, block.op) > 0
                 ? ""
                 : Cat("by the op ", NameOf(block.op, kBlockOpNames));
    };
  };
  const auto relu_unless_linear = [&block] {
    if (block.op != kLinear) block.after.activation = Nonlinearity::kRelu;
  };
  const auto read_widths = [](const YamlValue& list) {
    if (!list.present()) list.Text();  // Says that it is required.
    std::vector<int> widths = ReadWidths(list);
    if (widths.empty()) list.Fail("expected at least one width");
    return widths;
  };
  const Field keys = Section({
      {"op", OneOf(block.op, kBlockOpNames), "what the block computes", kRequired},
      {"in", Value(block.in, ReadNames), "the features and earlier blocks that it reads",
       kRequired},
      {"widths", Value(block.widths, read_widths), "the widths of its layers", kRequired,
       of({kMlp, kExperts, kTargetAttention})},
      {"width", Count(block.width, 1, kMaxLayerWidth), "the width of its layer", kRequired,
       of({kLinear})},
      Key{"activation", ActivationName(block.after.activation), "the function after each layer", 0,
          of({kMlp, kExperts, kLinear})}
          .DefaultBy(relu_unless_linear),
      {"norm", OneOf(block.after.norm, kNormNames), "the norm before each activation", 0,
       of({kMlp, kExperts})},
      {"dropout", Number(block.after.dropout, kRates), "the share of each layer's outputs to drop",
       0, of({kMlp, kExperts, kHstu})},
      {"rate", Number(block.after.dropout, kRates), "the share of values to drop", kRequired,
       of({kDropout})},
      {"layers", Count(block.layers, 1, kMaxLayers), "the number of layers", kRequired,
       of({kCross, kHstu})},
      {"heads", Count(block.heads, 1, kMaxLayerWidth), "the number of attention heads", 0,
       of({kHstu})},
      {"query", Value(block.target, ReadNames), "what the history is compared with", kRequired,
       of({kTargetAttention})},
      Key{"candidate", Value(block.target, ReadNames), "the item to rank after the history", 0,
          of({kHstu})}
          .DefaultBy([] {})
          .UnprintedIf(block.target.empty()),
      Key{"rank", Count(block.rank, 1, kMaxLayerWidth), "the rank of a cross layer", 0,
          of({kCross})}
          .DefaultBy([] {})
          .UnprintedIf(block.rank == 0),
      {"count", Count(block.count, 1, kMaxExperts), "the number of shared experts", kRequired,
       of({kExperts})},
      {"per_task", Count(block.per_task, 0, kMaxExperts), "each task's own experts", 0,
       of({kExperts})},
      {"levels", Count(block.levels, 1, kMaxLayers),
       "how many levels of experts follow one another", 0, of({kExperts})},
  });
  return Checked(keys, CheckPartName);
}

Field BlockList(std::vector<BlockSpec>& blocks) {
  return Checked(Repeated(blocks, BlockSection), [&blocks](const YamlValue& value) {
    if (blocks.empty()) value.Fail("expected at least one block");
  });
}

}  // namespace

std::vector<int> ReadWidths(const YamlValue& list) {
  std::vector<int> widths;
  for (const YamlValue& item : list.Items()) widths.push_back(item.Count(1, kMaxLayerWidth));
  if (std::ssize(widths) > kMaxLayers) list.Fail("more than ", kMaxLayers, " layers");
  return widths;
}

std::vector<std::string> ReadNames(const YamlValue& value) {
  std::vector<std::string> names;
  for (const YamlValue& item : value.is_list() ? value.Items() : std::vector{value}) {
    names.push_back(item.Text());
  }
  if (names.empty()) value.Fail("expected at least one name");
  return names;
}

void CheckPartName(const YamlValue& entry) {
  const std::string& name = entry.key();
  if (name.empty() || name.find('.') != std::string::npos) {
    entry.Fail("a name must not be empty or hold a dot, which parts the names of keys and tensors");
  }
  if (name == "numeric" || name == "feature" || name == kAllFeatures) {
    entry.Fail("this name stands for the model's inputs; choose another");
  }
  if (name == kLoneTask) entry.Fail("this is the name of a task's last layer; choose another");
}

Field ModelSection(Config& config) {
  ModelConfig& model = config.model;
  const WhyUnread short_form =
      ReadOnlyIf([&model] { return model.blocks.empty(); }, "with model.blocks");
  const WhyUnread only_for_cross = [&model, short_form] {
    if (!model.blocks.empty()) return short_form();
    if (model.interaction == Interaction::kCross) return std::string();
    return Cat("with model.interaction ", NameOf(model.interaction, kInteractionNames));
  };
  const WhyUnread only_for_int4 = ReadOnlyIf(
      [&model] { return model.precision == Precision::kInt4; }, "unless model.precision is int4");
  return Section({
      Key{"blocks", BlockList(model.blocks), "the model's parts, in place of the short form"}
          .UnprintedIf(model.blocks.empty()),
      {"bottom", Value(model.bottom, ReadWidths), "the layer widths of the MLP on numeric columns",
       0, short_form},
      {"interaction", OneOf(model.interaction, kInteractionNames), "how the features are combined",
       kRequired, short_form},
      {"cross", CrossSection(model), "the cross layers", kRequired, only_for_cross},
      {"top", Value(model.top, ReadWidths), "the layer widths after the interaction", 0,
       short_form},
      Key{"input_dropout", Number(model.input_dropout, kRates),
          "the share of the interaction's inputs to drop", 0, short_form}
          .UnprintedIf(model.input_dropout == 0),
      Key{"dropout", Number(model.dropout, kRates), "the share of each top layer's outputs to drop",
          0, short_form}
          .UnprintedIf(model.dropout == 0),
      {"precision", OneOf(model.precision, kPrecisionNames), "the number type of the dense layers",
       kWarnsOnResume | kFreeWhenScoring},
      {"int4_group", Value(model.int4_group, ReadInt4Group),
       "how many inputs share a scale and an offset", kWarnsOnResume, only_for_int4},
  });
}

}  // namespace shoal::schema
