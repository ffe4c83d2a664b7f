#include "engine/export/onnx/numeric.h"

#include <map>

#include "engine/dense/numeric_rules.h"

namespace shoal {
namespace {

// ln(max(x + offset, 1)). In fp32 the sum loses the digits of a small x, and the logarithm its last
// bit. Scaling would magnify both, so it asks for `exact`.
OnnxGraph::Value LogOfSum(OnnxGraph& g, const OnnxGraph::Value& x, float offset, bool exact) {
  const auto widened = [&](const OnnxGraph::Value& value) {
    return exact ? g.Cast(value, OnnxType::kDouble) : value;
  };
  const OnnxGraph::Value sum = g.Op("Add", {widened(x), widened(g.Float(offset))});
  OnnxGraph::Value log = g.Op("Log", {g.Op("Max", {sum, widened(g.Float(1))})});
  if (exact) log = g.Cast(log, OnnxType::kFloat);
  if (!exact || offset != 1) return log;
  constexpr float kOwnLogarithm = 0x1p-25F;  // Below this, ln(1 + x) rounds to x.
  return g.Op("Where", {g.Op("Less", {x, g.Float(kOwnLogarithm)}), g.Op("Relu", {x}), log});
}

// As ApplyTransform.
OnnxGraph::Value AddTransform(OnnxGraph& g, const OnnxGraph::Value& x, NumericTransform transform,
                              bool exact) {
  switch (transform) {
    case NumericTransform::kSignedLog1p: {
      const OnnxGraph::Value size = LogOfSum(g, g.Op("Abs", {x}), 1, exact);
      return g.Op("Mul", {g.Op("Sign", {x}), size});
    }
    case NumericTransform::kLogPlus3:
      return LogOfSum(g, x, 3, exact);
    case NumericTransform::kLogClamped:
      return LogOfSum(g, x, 1, exact);
    case NumericTransform::kNone:
    case NumericTransform::kIsMissing:
      break;
  }
  return x;
}

// Each transform is applied to all columns, and each column picks its own result.
OnnxGraph::Value AddTransforms(OnnxGraph& g, const std::vector<NumericColumn>& columns,
                               const OnnxGraph::Value& raw, const OnnxGraph::Value& missing,
                               bool exact) {
  const OnnxGraph::Value x = g.Op("Where", {missing, g.Float(0), raw});
  std::vector<OnnxGraph::Value> results;
  std::map<NumericTransform, int64_t> result_of;
  std::vector<int64_t> picks;
  for (const NumericColumn& column : columns) {
    const auto [entry, is_new] = result_of.emplace(column.transform, std::ssize(results));
    if (is_new) {
      results.push_back(column.transform == NumericTransform::kIsMissing
                            ? g.Op("Where", {missing, g.Float(1), g.Float(0)})
                            : AddTransform(g, x, column.transform, exact));
    }
    picks.push_back(entry->second * std::ssize(columns) + std::ssize(picks));
  }
  if (results.size() == 1) return results.front();
  return g.Op("Gather", {g.Op("Concat", results, {{"axis", 1}}), g.Ints(picks)}, {{"axis", 1}});
}

// As EncodeNumeric.
OnnxGraph::Value AddRules(OnnxGraph& g, const std::vector<NumericRule>& rules,
                          const OnnxGraph::Value& transformed, const OnnxGraph::Value& missing) {
  const auto each = [&](float NumericRule::*member) {
    std::vector<float> values;
    values.reserve(rules.size());
    for (const NumericRule& rule : rules) values.push_back(rule.*member);
    return g.Floats(values);
  };
  std::vector<int64_t> inputs;
  inputs.reserve(rules.size());
  for (const NumericRule& rule : rules) inputs.push_back(rule.input);
  const auto spread = [&](const OnnxGraph::Value& by_input) {
    return g.Op("Gather", {by_input, g.Ints(inputs)}, {{"axis", 1}});
  };
  OnnxGraph::Value y = g.Op("Sub", {spread(transformed), each(&NumericRule::offset)});
  y = g.Op("Div", {y, each(&NumericRule::scale)});
  y = g.Op("Max", {y, each(&NumericRule::least)});
  y = g.Op("Min", {y, each(&NumericRule::most)});
  y = g.Op("Sub", {y, each(&NumericRule::centre)});
  return g.Op("Where", {spread(missing), each(&NumericRule::missing), y});
}

}  // namespace

OnnxGraph::Value AddNumericInput(OnnxGraph& g, const DataConfig& data) {
  g.scope = "numeric";
  const OnnxGraph::Value raw =
      g.Input({.name = "numeric",
               .length = kOnnxBatch,
               .width = std::ssize(data.spec.numeric),
               .description = "Raw values, in the order of `numeric` in the "
                              "metadata shoal.model; NaN for a missing one"});
  const OnnxGraph::Value missing = g.Op("IsNaN", {raw});
  const std::vector<NumericRule> rules = NumericRules(data);
  const OnnxGraph::Value transformed =
      AddTransforms(g, data.spec.numeric, raw, missing, /*exact=*/!rules.empty());
  return rules.empty() ? transformed : AddRules(g, rules, transformed, missing);
}

}  // namespace shoal
